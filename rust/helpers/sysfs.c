// SPDX-License-Identifier: GPL-2.0

#include <linux/cpumask.h>
#include <linux/device.h>
#include <linux/sysfs.h>

void shim_sysfs_attr_init(struct attribute *attribute)
{
	sysfs_attr_init(attribute);
}

int shim_sysfs_emit_cpumask(char *page, const struct cpumask *mask)
{
	return sysfs_emit(page, "%*pbl\n", cpumask_pr_args(mask));
}

struct device *shim_bus_find_device_by_name(const struct bus_type *bus, const char *name)
{
	return bus_find_device_by_name(bus, NULL, name);
}
