# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Clears away a test's processes, files, flows and resctrl groups, and brings back every
# CPU, perf's sampling limits and the variant that the guest booted with.

for process in /proc/[0-9]*; do
	process=${process#/proc/}
	# Everything older than the agent belongs to the kernel or to init.
	((process > AGENT && process != $$)) || continue
	[[ ! /proc/$process/exe -ef /usr/bin/uncore ]] || has_killed_uncore=true
	kill -KILL "$process" 2>/dev/null || true
done
# Its BPF maps keep its events for an RCU grace period.
[[ ! -v has_killed_uncore ]] || sleep 0.3
# Only a file that is mounted over it has a size.
[[ ! -s /proc/kallsyms ]] || umount /proc/kallsyms
[[ ! -d /sys/fs/resctrl/info ]] || umount -l /sys/fs/resctrl
rm -rf /tmp/* /dev/shm/* /var/lib/uncore
model flow stop
model set
echo 25 >/proc/sys/kernel/perf_cpu_time_max_percent
echo 100000 >/proc/sys/kernel/perf_event_max_sample_rate
for cpu in /sys/devices/system/cpu/cpu*/online; do
	read -r online <"$cpu"
	((online)) || echo 1 >"$cpu"
done
