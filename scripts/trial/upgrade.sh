# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The upgrade from the packages in released/ to those in build/, inside the system under trial.
# It follows checks.sh.

dkms_tree=/var/lib/dkms/amd-uncore-rs
packages=(amd-uncore-rs-dkms uncore)
build_id=/sys/module/amd_uncore_rs/notes/.note.gnu.build-id

# Compiling takes too long under emulation, so the upgrade gets what DKMS has built natively.
keep_the_builds() {
	local link
	rm -rf built
	mkdir built
	for link in "$dkms_tree"/kernel-*; do
		cp -a "$link/client" "built/${link##*/}"
		xz -dc "$link/module/amd_uncore_rs.ko.xz" >"built/${link##*/}/amd_uncore_rs.ko"
	done
}

# Removing the packages first would undo the handover.
install_the_release() {
	apt-get install --allow-downgrades ./released/*.deb
}

series_names() {
	scrape | sed -n 's/^\(uncore_[a-z0-9_]*\).*/\1/p' | sort -u
}

# A real calibration needs an idle host, so this is a plausible one in the release's format.
store_a_calibration() {
	local curve='{"points": [{"bandwidth": 0, "latency": 110}, {"bandwidth": 321e9, "latency": 300}], "die_ceiling": 50e9}'
	install -D -m 644 /dev/stdin /var/lib/uncore/calibration.json <<-END
		{"machine": "family 0x19, model 0x11, 8 CPUs, about 0 GiB", "sockets": {"0": $curve, "1": $curve}}
	END
}

# The exporter is enabled, and the flight recorder is only started.
use_the_release() {
	says "uncore $(dpkg-deb --field released/uncore_*.deb Version)" uncore --version
	store_a_calibration
	records_exactly
	example service
	start_the_flight_recorder
	catches_a_burst
	series_names >released-series
	says uncore_memory_read_bytes_total cat released-series
	dpkg-query --listfiles "${packages[@]}" | grep uncore | sort -u >released-files
	cat $build_id >released-build-id
}

upgrade() {
	local override=/etc/dkms/amd-uncore-rs.conf
	# shellcheck disable=SC2016  # DKMS expands these.
	echo 'MAKE[0]="cp -a /trial/built/kernel-$kernelver-$arch build"' >$override
	says 'the old module is still loaded' example packages
	rm $override
	version=$(dpkg-deb --field build/uncore_*.deb Version)
}

# runs_the_installed_program UNIT ARGUMENTS
runs_the_installed_program() {
	local process
	process=/proc/$(systemctl show --value -p MainPID "$1")
	[[ $process/exe -ef /usr/bin/uncore ]]
	says "$2" xargs -0 -a "$process/cmdline" echo
}

# The old module is still the one that they use.
services_are_upgraded() {
	says "version=\"$version\"" scrape
	runs_the_installed_program uncore-export '--listen :9857'
	runs_the_installed_program uncore-flight '--last 2s'
	says enabled systemctl is-enabled uncore-export
	refuses disabled systemctl is-enabled uncore-flight
	series_names | comm -13 - released-series >lost-series
	diff /dev/null lost-series
	exports_exactly
	catches_a_burst
}

files_are_upgraded() {
	local path
	dpkg-query --listfiles "${packages[@]}" | sort -u | comm -13 - released-files >dropped-files
	while IFS= read -r path; do
		[[ ! -e $path ]]
	done <dropped-files
	[[ $(find $dkms_tree -mindepth 1 -maxdepth 1 -type d) == "$dkms_tree/$version" ]]
	[[ $(dkms status | grep -c ': installed$') == $(find built -name '*.ko' | wc -l) ]]
	says 'Handed over:  yes' uncore-handover --status

	recording_is_exact
	says 'system memory_read_bytes was' uncore report -v /var/lib/uncore/flight-0001.data
	# That is twice the calibration's die_ceiling, and half of what is assumed without one.
	says 'can read about 100 of' uncore doctor
}

# As the upgrade has advised.
module_can_be_reloaded() {
	systemctl stop uncore-export uncore-flight
	rmmod amd_uncore_rs
	modprobe amd_uncore_rs
	systemctl start uncore-export uncore-flight
	refuses differ cmp $build_id released-build-id
	exports_exactly
}

purge_while_in_use() {
	example purge
	refuses inactive systemctl is-active uncore-export
	refuses inactive systemctl is-active uncore-flight
	# These are the administrator's own.
	rm -r /etc/default/uncore-{export,flight} /etc/sysctl.d/60-perf.conf /var/lib/uncore
}
