// SPDX-License-Identifier: GPL-2.0

#include <linux/mutex.h>
#include <linux/perf_event.h>
#include <linux/preempt.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/unwind.h>

static DEFINE_MUTEX(callchain_mutex);

struct mutex *shim_callchain_mutex(void)
{
	return &callchain_mutex;
}

void shim_preempt_disable(void)
{
	preempt_disable();
}

void shim_preempt_enable(void)
{
	preempt_enable();
}

u8 shim_interrupt_context_level(void)
{
	return interrupt_context_level();
}

void shim_fetch_caller_regs(struct pt_regs *regs)
{
	perf_fetch_caller_regs(regs);
}

struct pt_regs *shim_current_user_regs(void)
{
	return is_user_task(current) ? task_pt_regs(current) : NULL;
}

bool shim_user_mode(struct pt_regs *regs)
{
	return user_mode(regs);
}

bool shim_user_64bit_mode(struct pt_regs *regs)
{
	return user_64bit_mode(regs);
}

void shim_unwind_start(struct unwind_state *state, struct pt_regs *regs)
{
	unwind_start(state, current, regs, NULL);
}

bool shim_unwind_done(struct unwind_state *state)
{
	return unwind_done(state);
}

struct pt_regs *shim_unwind_get_entry_regs(struct unwind_state *state, bool *partial)
{
	return unwind_get_entry_regs(state, partial);
}
