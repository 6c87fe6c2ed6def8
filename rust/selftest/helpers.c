// SPDX-License-Identifier: GPL-2.0
/* The shims behind contexts.rs, which defines the three handlers. */

#include <linux/interrupt.h>
#include <linux/irq_work.h>
#include <asm/apic.h>
#include <asm/nmi.h>

void selftest_softirq(struct tasklet_struct *tasklet);
void selftest_hardirq(struct irq_work *work);
int selftest_nmi(unsigned int kind, struct pt_regs *regs);

static DECLARE_TASKLET(tasklet, selftest_softirq);
static struct irq_work work = IRQ_WORK_INIT_HARD(selftest_hardirq);

void shim_raise_softirq(void)
{
	tasklet_schedule(&tasklet);
}

void shim_finish_softirq(void)
{
	tasklet_kill(&tasklet);
}

void shim_raise_hardirq(void)
{
	irq_work_queue(&work);
}

void shim_finish_hardirq(void)
{
	irq_work_sync(&work);
}

void shim_raise_nmi(void)
{
	__apic_send_IPI_mask(cpumask_of(smp_processor_id()), NMI_VECTOR);
}

void shim_send_nmi(unsigned int cpu)
{
	/* Without preemption, a CPU that is online stays so. */
	guard(preempt)();
	if (cpu_online(cpu))
		__apic_send_IPI_mask(cpumask_of(cpu), NMI_VECTOR);
}

int shim_register_nmi(void)
{
	return register_nmi_handler(NMI_LOCAL, selftest_nmi, 0, KBUILD_MODNAME);
}

void shim_unregister_nmi(void)
{
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}
