# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the jobs of scripts/test-install check, inside the system under trial.

set -euxo pipefail
cd /trial
PATH+=:/trial

# example NAME: runs that example of the manual.
example() {
	bash -euxo pipefail "examples/$1"
}

# says TEXT COMMAND...: it succeeds, and prints TEXT.
says() {
	"${@:2}" 2>&1 | tee said
	grep -qF -e "$1" said
}

# refuses TEXT COMMAND...
refuses() {
	if "${@:2}" >said 2>&1; then return 1; fi
	says "$1" printf '%s\n' "$(<said)"
}

boot_configuration() {
	{ grep -rs '' /etc/{default/grub*,modprobe.d,modules*} /boot/grub/grub.cfg || true; } | grep -v dkms.conf
}

# runs SERIES DRIVER: under Secure Boot, with the module loaded by itself and DRIVER counting.
runs() {
	[[ $(uname -r) == "$1".* ]]
	says 'SecureBoot enabled' mokutil --sb-state
	says '[integrity]' cat /sys/kernel/security/lockdown
	udevadm settle
	says 'DKMS module signing key' modinfo -F signer amd_uncore_rs
	[[ $(</sys/bus/event_source/devices/amd_uncore_trace/counting_driver) == "$2" ]]
}

counts_exactly() {
	says 1000003, perf stat -a -x, -e amd_umc/event=0xa,rdwrmask=1/ -- model inject dram-read 1000003 --cpu 5
}

# On a memory controller, the C driver's count includes whatever its register held.
counts_misses_exactly() {
	says 1000003, perf stat -a -x, -e amd_l3/event=4,umask=1/ -- model inject l3-miss 1000003 --cpu 5
}

records_exactly() {
	uncore record -f -I 20ms -o exact.data -- model inject dram-read 1000 --cpu 5
	recording_is_exact
}

recording_is_exact() {
	uncore report --csv exact.data |
		awk -F, '$2 == "system" && $3 == "memory_read_bytes" { sum += $4 } END { exit sum != 64000 }'
}

# These boots run on the host's clock, so the host's load decides whether the self-test can
# conclude. The example vm-selftest counts instructions instead, and must pass.
no_check_of_the_selftest_fails() {
	example first-count 2>&1 | tee said || grep '^INCONCLUSIVE: ' said
	grep 'memory_read_bytes .* ok$' said
}

scrape() {
	curl -fsS --retry 30 --retry-delay 2 --retry-connrefused 127.0.0.1:9857/metrics
}

exported_reads() {
	scrape | awk '/^uncore_memory_read_bytes_total/ { sum += $NF } END { printf "%.0f\n", sum }'
}

exports_exactly() {
	local before after
	before=$(exported_reads)
	model inject dram-read 1000003 --cpu 5
	# Scrapes that are close together share a reading.
	sleep 1
	after=$(exported_reads)
	((after - before == 64 * 1000003))
}

serves_metrics() {
	example service
	exports_exactly
	# The peak needs the memory slots, which the unit saves as root.
	says 'uncore_memory_peak_bandwidth{' scrape
	says AmbientCapabilities=cap_perfmon systemctl show -p AmbientCapabilities uncore-export
	example drop-in
	says cap_sys_admin systemctl show -p AmbientCapabilities uncore-export
	systemctl disable --now uncore-export
	# These are the administrator's own.
	rm -r /etc/systemd/system/uncore-export.service.d /etc/default/uncore-export /etc/sysctl.d/60-perf.conf
}

start_the_flight_recorder() {
	# The emulator is too slow for the unit's own period.
	echo "ARGS=\"--last 2s -I 50ms --trigger 'memory_read_bytes > 1 GB'\"" >/etc/default/uncore-flight
	systemctl start uncore-flight
}

next_flight_file() {
	printf /var/lib/uncore/flight-%04d.data $(($(find /var/lib/uncore -name 'flight-*.data' | wc -l) + 1))
}

catches_a_burst() {
	timeout 120 sh -c "until [ -e $(next_flight_file) ]; do model inject dram-read 20000000 --cpu 5; sleep 5; done"
}

keeps_a_flight_recording() {
	local file
	refuses disabled systemctl is-enabled uncore-flight
	start_the_flight_recorder
	catches_a_burst
	says 'system memory_read_bytes was' uncore report -v /var/lib/uncore/flight-0001.data
	file=$(next_flight_file)
	systemctl kill --kill-who=main -s USR2 uncore-flight
	timeout 120 sh -c "until [ -e $file ]; do sleep 1; done"
	systemctl stop uncore-flight
	says Result=success systemctl show -p Result uncore-flight
	# These are the administrator's own.
	rm -r /etc/default/uncore-flight /var/lib/uncore
}

# The headers are root's, and a compiler that is not the kernel's comes first on the path.
builds_as_an_ordinary_user() {
	local home=/var/tmp/user
	install -d -o nobody $home $home/bin
	printf '#!/bin/sh\necho rustc 1.99.0\n' | install /dev/stdin $home/bin/rustc
	sudo -u nobody tar -xf build/amd-uncore-rs_*.tar.xz -C $home --strip-components=1
	sudo -u nobody --preserve-env HOME=$home PATH="$home/bin:$PATH" make -C $home module KDIR="$1"
	[[ -s $home/build/amd_uncore_rs.ko ]]
	rm -r $home
}

# Debian 13's own kernel has no Rust support.
survives_a_kernel_that_it_cannot_serve() {
	local headers
	headers=$(apt-cache pkgnames linux-headers-6.12. | grep 'deb13-amd64$' | sort -V | tail -n 1)
	says 'without CONFIG_RUST=y' apt-get install "$headers"
	apt-get purge "$headers"
}

a_retry_keeps_what_works() {
	dpkg-reconfigure amd-uncore-rs-dkms 2>&1 | tee said
	if grep 'building for' said; then return 1; fi
	says installed dkms status
}

nothing_is_left() {
	local path
	find / -xdev -path /trial -prune -o -iname '*uncore*' -print | while IFS= read -r path; do
		dpkg-query -S "$path" >/dev/null
	done
	if grep -r 'amd.uncore.\(rs\|init\)' /etc /boot/grub /lib/modules/*/modules.{alias,dep} /proc/{cmdline,modules}; then
		return 1
	fi
}
