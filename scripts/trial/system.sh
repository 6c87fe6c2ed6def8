# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A Debian 13 system, which can be entered natively as a directory, or made into a
# disk and booted on the model through Secure Boot firmware, shim and GRUB.

# shellcheck source=scripts/kernel.sh
. "$(dirname "${BASH_SOURCE[0]}")/../kernel.sh"

work=$objects/trial logs=$top/build/trial
disk=$work/disk system=$work/system uuid=6a7e1c52-90d3-4b1f-8c66-2f0b5d4e9a10

in_root() {
	"$top/scripts/in-root" "$@"
}

# The system sees no real device of the host's, and no /sys.
attach() {
	mount -t tmpfs dev "$system/dev"
	cp -a /dev/{full,null,random,urandom,zero} "$system/dev/"
	ln -s /proc/self/fd "$system/dev/fd"
	ln -s fd/0 "$system/dev/stdin"
	ln -s fd/1 "$system/dev/stdout"
	ln -s fd/2 "$system/dev/stderr"
	mount -t proc -o ro proc "$system/proc"
}

# Until the upgrade, a boot changes only the configuration.
discard_disk_but_keep_configuration() {
	local path
	for path in /etc /boot/grub; do
		rm -r "${system:?}$path"
		quietly "$logs/disk.log" in_root debugfs -R "rdump $path \"$system${path%/*}\"" "$disk"
	done
	rm "$disk"
}

# job NAME TEXT: writes the script that natively or booted runs next.
job() {
	say "$1"
	printf '%s\n' '. /trial/checks.sh' "$2" >"$system/trial/job"
}

# natively NAME TEXT: runs TEXT in the system, on the host's processor and kernel.
natively() {
	local proxies
	job "$@"
	attach
	mapfile -t proxies < <(env | grep -iE '^(https?|no)_proxy=')
	quietly "$logs/$1.log" env -i PATH=/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 \
		DEBIAN_FRONTEND=noninteractive "${proxies[@]}" "$(command -v chroot)" "$system" bash /trial/job
	umount "$system"/{dev,proc}
}

put_job_on_disk() {
	if [[ -e $disk ]]; then
		printf '%s\n' 'cd trial' 'rm job' "write \"$system/trial/job\" job" >"$work/orders"
		quietly "$logs/disk.log" in_root debugfs -w -f "$work/orders" "$disk"
	else
		quietly "$logs/disk.log" in_root mkfs.ext4 -L system -U "$uuid" -d "$system" "$disk" 8G
	fi
}

# booted NAME TRAFFIC TEXT: boots the system, runs TEXT and powers off.
booted() {
	local run=$logs/$1 model=$objects/target/release machine
	job "$1" "$3"
	put_job_on_disk
	mkdir -p "$run"
	: >"$run/violations"
	mapfile -t machine < <(in_root "$model/model-qemu" --machine genoa --memory 2048 --traffic "$2" \
		--set firmware=1 --plugin "$model/libmodel.so" --violations "$run/violations" --firmware "$run/smbios-")
	# The firmware may reset the machine once, so a reboot cannot end the run.
	in_root timeout --foreground 2400 qemu-system-x86_64 "${machine[@]}" -accel tcg,thread=single \
		-machine q35,smm=on -global driver=cfi.pflash01,property=secure,value=on \
		-nodefaults -display none -serial "file:$run/console" -serial "file:$run/output" \
		-drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.secboot.fd \
		-drive "if=pflash,format=raw,file=$work/variables" \
		-drive "if=virtio,format=raw,readonly=on,file=fat:$work/esp" \
		-drive "if=virtio,format=raw,cache=unsafe,file=$disk" </dev/null || true
	"$top/scripts/guest/check-logs" "$run" >&2
	grep -q '^job passed' "$run/output" && return
	tail -n 40 "$run/console" "$run/output" >&2
	die "'$1' failed; the logs are in $run"
}

reset_firmware() {
	in_root cp /usr/share/OVMF/OVMF_VARS_4M.ms.fd "$work/variables"
}

# What 'mokutil --import' and the firmware's dialogue would do.
enrol_key() {
	in_root openssl x509 -inform der -out "$work/key.pem" <"$system/var/lib/dkms/mok.pub"
	quietly "$logs/enrol.log" in_root virt-fw-vars --inplace "$work/variables" \
		--add-mok 605dab50-e046-4300-abb6-3dd810dd8b23 "$work/key.pem"
}

copy_checks() {
	install -D -t "$system/trial" "$top"/scripts/trial/{checks.sh,set-up,upgrade.sh} "$objects/target/release/model"
}

create_system() {
	say "installing a clean Debian 13"
	rm -rf "$work" "$logs"
	mkdir -p "$system" "$logs" "$work"/esp/EFI/{BOOT,debian}
	quietly "$logs/bootstrap.log" "$cache/host/usr/bin/mmdebstrap" --mode=root --variant=apt \
		--keyring="$cache/host/usr/share/keyrings" --skip=chroot/mount \
		--dpkgopt=force-unsafe-io --aptopt='APT::Get::Assume-Yes "true"' \
		--aptopt='APT::Install-Recommends "false"' trixie "$system"
	cp "$(in_root printenv UNCORE_ROOT)"/etc/apt/sources.list.d/backports.list "$system/etc/apt/sources.list.d/"
	sed -i 's/\[signed-by=[^]]*\] //' "$system/etc/apt/sources.list"
	cp /etc/{hosts,resolv.conf} "$system/etc/"
	copy_checks

	natively set-up "/trial/set-up ${supported_series[1]} $uuid"
	cp "$system/usr/lib/shim/shimx64.efi.signed" "$work/esp/EFI/BOOT/BOOTX64.EFI"
	cp "$system/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed" "$work/esp/EFI/BOOT/grubx64.efi"
	# shellcheck disable=SC2016  # GRUB expands it.
	printf '%s\n' 'search.fs_label system root' 'set prefix=($root)/boot/grub' \
		'configfile $prefix/grub.cfg' >"$work/esp/EFI/debian/grub.cfg"
}
