// SPDX-License-Identifier: GPL-2.0

#include <linux/cpuhotplug.h>
#include <linux/hrtimer.h>
#include <linux/percpu.h>
#include <linux/sched.h>
#include <linux/sched/isolation.h>
#include <linux/smp.h>
#include <linux/suspend.h>
#include <linux/topology.h>
#include <linux/workqueue.h>

bool shim_cpu_possible(unsigned int cpu)
{
	return cpu_possible(cpu);
}

bool shim_cpu_online(unsigned int cpu)
{
	return cpu_online(cpu);
}

bool shim_cpu_is_isolated(unsigned int cpu)
{
	return !housekeeping_cpu(cpu, HK_TYPE_DOMAIN) || !housekeeping_cpu(cpu, HK_TYPE_KERNEL_NOISE);
}

int shim_cpu_to_node(unsigned int cpu)
{
	return cpu_to_node(cpu);
}

void *shim_alloc_percpu(size_t size, size_t align)
{
	return (void *)(unsigned long __force)__alloc_percpu(size, align);
}

void *shim_per_cpu_ptr(void *base, unsigned int cpu)
{
	return per_cpu_ptr((void __percpu __force *)(unsigned long)base, cpu);
}

void *shim_this_cpu_ptr(void *base)
{
	return this_cpu_ptr((void __percpu __force *)(unsigned long)base);
}

bool shim_cpu_runs_idle_task(unsigned int cpu)
{
	return is_idle_task(READ_ONCE(per_cpu(current_task, cpu)));
}

void shim_init_csd(call_single_data_t *csd, void (*run)(void *), void *data)
{
	INIT_CSD(csd, run, data);
}

int shim_cpuhp_setup_online_multi(const char *name,
				  int (*online)(unsigned int, struct hlist_node *),
				  int (*offline)(unsigned int, struct hlist_node *))
{
	return cpuhp_setup_state_multi(CPUHP_AP_ONLINE_DYN, name, online, offline);
}

int shim_cpuhp_state_add_instance(int state, struct hlist_node *node)
{
	return cpuhp_state_add_instance(state, node);
}

void shim_cpuhp_state_remove_instance_nocalls(int state, struct hlist_node *node)
{
	cpuhp_state_remove_instance_nocalls(state, node);
}

void shim_cpuhp_remove_multi_state(int state)
{
	cpuhp_remove_multi_state(state);
}

int shim_register_pm_notifier(struct notifier_block *block)
{
	return register_pm_notifier(block);
}

void shim_unregister_pm_notifier(struct notifier_block *block)
{
	unregister_pm_notifier(block);
}

void shim_init_work(struct work_struct *work, void (*run)(struct work_struct *))
{
	INIT_WORK(work, run);
}

void shim_queue_work(struct work_struct *work)
{
	queue_work(system_dfl_wq, work);
}

void shim_hrtimer_start_pinned(struct hrtimer *timer, s64 nanoseconds)
{
	hrtimer_start(timer, nanoseconds, HRTIMER_MODE_REL_PINNED_HARD);
}

u64 shim_hrtimer_forward_now(struct hrtimer *timer, s64 nanoseconds)
{
	return hrtimer_forward_now(timer, nanoseconds);
}

void shim_hrtimer_set_expires(struct hrtimer *timer, s64 nanoseconds)
{
	hrtimer_set_expires(timer, nanoseconds);
}
