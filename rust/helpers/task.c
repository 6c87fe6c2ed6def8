// SPDX-License-Identifier: GPL-2.0

#include <linux/memcontrol.h>
#include <linux/sched/mm.h>

struct mem_cgroup *shim_get_current_memcg(void)
{
	return get_mem_cgroup_from_mm(current->mm);
}

void shim_mem_cgroup_put(struct mem_cgroup *memcg)
{
	mem_cgroup_put(memcg);
}

struct mem_cgroup *shim_set_active_memcg(struct mem_cgroup *memcg)
{
	return set_active_memcg(memcg);
}

void shim_current_comm(char *name, size_t size)
{
	strscpy_pad(name, current->comm, size);
}
