// SPDX-License-Identifier: GPL-2.0

#include <linux/topology.h>
#include <asm/cpufeature.h>
#include <asm/cpuid/api.h>
#include <asm/extable_fixup_types.h>
#include <asm/processor.h>

void shim_cpuid(u32 leaf, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx)
{
	cpuid(leaf, eax, ebx, ecx, edx);
}

bool shim_boot_cpu_has(unsigned int feature)
{
	return boot_cpu_has(feature);
}

u8 shim_boot_cpu_vendor(void)
{
	return boot_cpu_data.x86_vendor;
}

u8 shim_boot_cpu_family(void)
{
	return boot_cpu_data.x86;
}

u8 shim_boot_cpu_model(void)
{
	return boot_cpu_data.x86_model;
}

u32 shim_llc_id(unsigned int cpu)
{
	return per_cpu_llc_id(cpu);
}

u32 shim_amd_node_id(unsigned int cpu)
{
	return topology_amd_node_id(cpu);
}

u32 shim_package_id(unsigned int cpu)
{
	return topology_physical_package_id(cpu);
}
