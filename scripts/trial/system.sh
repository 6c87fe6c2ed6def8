# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A Debian 13 system on a disk image, which can be entered natively or booted on
# the model through Secure Boot firmware, shim and GRUB.

# shellcheck source=scripts/kernel.sh
. "$(dirname "${BASH_SOURCE[0]}")/../kernel.sh"

work=$objects/trial logs=$top/build/trial
disk=$work/disk system=$work/system

in_root() {
	"$top/scripts/in-root" "$@"
}

# The system sees no device of the host's but its own disk, and no /sys.
attach() {
	mount -o loop "$disk" "$system"
	mkdir -p "$system"/{dev,proc}
	mount -t tmpfs dev "$system/dev"
	cp -a /dev/{full,null,random,urandom,zero} "$(findmnt -no SOURCE "$system")" "$system/dev/"
	ln -s /proc/self/fd "$system/dev/fd"
	ln -s fd/0 "$system/dev/stdin"
	ln -s fd/1 "$system/dev/stdout"
	ln -s fd/2 "$system/dev/stderr"
	mount -t proc -o ro proc "$system/proc"
}

detach() {
	umount -R "$system"
}

# job NAME TEXT: writes the script that natively or booted runs next.
job() {
	say "$1"
	printf '%s\n' '. /trial/checks.sh' "$2" >"$system/trial/job"
}

# natively NAME TEXT: runs TEXT in the system, on the host's processor and kernel.
natively() {
	local proxies
	attach
	job "$@"
	mapfile -t proxies < <(env | grep -iE '^(https?|no)_proxy=')
	quietly "$logs/$1.log" env -i PATH=/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 \
		DEBIAN_FRONTEND=noninteractive "${proxies[@]}" "$(command -v chroot)" "$system" bash /trial/job
	detach
}

# booted NAME TRAFFIC TEXT: boots the system, runs TEXT and powers off.
booted() {
	local run=$logs/$1 model=$objects/target/release machine
	attach
	job "$1" "$3"
	detach
	mkdir -p "$run"
	: >"$run/violations"
	mapfile -t machine < <(in_root "$model/model-qemu" --machine genoa --memory 2048 --traffic "$2" \
		--plugin "$model/libmodel.so" --violations "$run/violations")
	in_root timeout --foreground 1200 qemu-system-x86_64 "${machine[@]}" -accel tcg,thread=single \
		-machine q35,smm=on -global driver=cfi.pflash01,property=secure,value=on \
		-nodefaults -display none -no-reboot -serial "file:$run/console" -serial "file:$run/output" \
		-drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.secboot.fd \
		-drive "if=pflash,format=raw,file=$work/variables" \
		-drive "if=virtio,format=raw,readonly=on,file=fat:$work/esp" \
		-drive "if=virtio,format=raw,cache=unsafe,file=$disk" </dev/null || true
	"$top/scripts/guest/check-logs" "$run" >&2
	grep -q '^job passed' "$run/output" && return
	tail -n 40 "$run/console" "$run/output" >&2
	die "'$1' failed; the logs are in $run"
}

# What 'mokutil --import' and the firmware's dialogue would do.
enrol_key() {
	attach
	in_root openssl x509 -inform der -out "$work/key.pem" <"$system/var/lib/dkms/mok.pub"
	detach
	quietly "$logs/enrol.log" in_root virt-fw-vars --inplace "$work/variables" \
		--add-mok 605dab50-e046-4300-abb6-3dd810dd8b23 "$work/key.pem"
}

create_system() {
	say "installing a clean Debian 13"
	rm -rf "$work" "$logs"
	mkdir -p "$system" "$logs" "$work"/esp/EFI/{BOOT,debian}
	in_root cp /usr/share/OVMF/OVMF_VARS_4M.ms.fd "$work/variables"
	in_root mkfs.ext4 -q -L system "$disk" 12G >/dev/null
	mount -o loop "$disk" "$system"
	quietly "$logs/bootstrap.log" "$cache/host/usr/bin/mmdebstrap" --mode=root --variant=apt \
		--keyring="$cache/host/usr/share/keyrings" --skip=chroot/mount \
		--dpkgopt=force-unsafe-io --aptopt='APT::Get::Assume-Yes "true"' \
		--aptopt='APT::Install-Recommends "false"' trixie "$system"
	cp "$(in_root printenv UNCORE_ROOT)"/etc/apt/sources.list.d/backports.list "$system/etc/apt/sources.list.d/"
	sed -i 's/\[signed-by=[^]]*\] //' "$system/etc/apt/sources.list"
	cp /etc/{hosts,resolv.conf} "$system/etc/"
	install -D -t "$system/trial" "$top"/scripts/trial/{checks.sh,set-up} "$objects/target/release/model"
	detach

	natively set-up "/trial/set-up ${supported_series[1]}"
	attach
	cp "$system/usr/lib/shim/shimx64.efi.signed" "$work/esp/EFI/BOOT/BOOTX64.EFI"
	cp "$system/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed" "$work/esp/EFI/BOOT/grubx64.efi"
	detach
	# shellcheck disable=SC2016  # GRUB expands it.
	printf '%s\n' 'search.fs_label system root' 'set prefix=($root)/boot/grub' \
		'configfile $prefix/grub.cfg' >"$work/esp/EFI/debian/grub.cfg"
}
