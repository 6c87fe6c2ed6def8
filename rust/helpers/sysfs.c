// SPDX-License-Identifier: GPL-2.0

#include <linux/cpumask.h>
#include <linux/debugfs.h>
#include <linux/device.h>
#include <linux/module.h>
#include <linux/seq_file.h>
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

void shim_device_lock(struct device *device)
{
	device_lock(device);
}

void shim_device_unlock(struct device *device)
{
	device_unlock(device);
}

struct dentry *shim_debugfs_create_dir(const char *name)
{
	return debugfs_create_dir(name, NULL);
}

struct dentry *shim_debugfs_create_file(const char *name, struct dentry *parent, void *data,
					const struct file_operations *operations)
{
	return debugfs_create_file(name, 0600, parent, data, operations);
}

void shim_debugfs_remove(struct dentry *directory)
{
	debugfs_remove(directory);
}

bool shim_module_is_loading(struct module *module)
{
	return module && module_is_coming(module);
}
