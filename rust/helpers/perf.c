// SPDX-License-Identifier: GPL-2.0

#include <linux/perf_event.h>
#include <linux/sched/clock.h>

void shim_local64_add(u64 value, local64_t *counter)
{
	local64_add(value, counter);
}

u64 shim_local64_read(local64_t *counter)
{
	return local64_read(counter);
}

u64 shim_perf_context_now(struct perf_event *event)
{
	return local_clock() + READ_ONCE(event->ctx->time.offset);
}

struct hrtimer *shim_perf_event_timer(struct perf_event *event)
{
	return &event->hw.hrtimer;
}

struct perf_event *shim_perf_timer_event(struct hrtimer *timer)
{
	return container_of(timer, struct perf_event, hw.hrtimer);
}

bool shim_perf_attr_freq(const struct perf_event_attr *attr)
{
	return attr->freq;
}

void shim_perf_attr_init(struct perf_event_attr *attr, u32 type, u64 config, u64 period,
			 bool pinned)
{
	*attr = (struct perf_event_attr) { .size = sizeof(*attr), .type = type, .config = config,
		.sample_period = period, .pinned = pinned, .disabled = 1 };
}
