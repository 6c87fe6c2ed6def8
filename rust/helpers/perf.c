// SPDX-License-Identifier: GPL-2.0

#include <linux/perf_event.h>

void shim_local64_add(u64 value, local64_t *counter)
{
	local64_add(value, counter);
}
