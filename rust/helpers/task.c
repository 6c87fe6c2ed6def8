// SPDX-License-Identifier: GPL-2.0

#include <linux/memcontrol.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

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

void *shim_kmalloc_optional(size_t size, unsigned int cpu)
{
	return kmalloc_node(size, GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN,
			    cpu_to_node(cpu));
}

void shim_current_comm(char *name, size_t size)
{
	strscpy_pad(name, current->comm, size);
}
