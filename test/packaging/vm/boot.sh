#!/bin/sh
# Runs each story as root in a throwaway Debian under QEMU, with no network beyond the machine's own namespaces.
# The other tests run no systemd, because it would take over cgroups of the machine.
#
# usage: boot.sh DEB LAST_RELEASE_DEB [STORY...]
# It takes root, and Debian's mmdebstrap, e2fsprogs and qemu-system-x86. CONSUL_BINARY picks the Consul.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
tools=$here/../../../.tools
suite=${SUITE:-bookworm}
root=$tools/debian-$suite

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [ ! -d "$root" ]; then
	rm -rf "$root.part"
	mmdebstrap --variant=apt --include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,iproute2,nftables,curl,jq,busybox \
		"$suite" "$root.part"
	mv "$root.part" "$root"
fi
if [ ! -e "$root.disk" ]; then
	rm -f "$root/etc/resolv.conf"
	echo box >"$root/etc/hostname"
	echo "127.0.0.1 localhost box" >"$root/etc/hosts"
	echo "/dev/vdb /media ext4 ro" >"$root/etc/fstab"
	cat >"$root/etc/systemd/system/story@.service" <<-END
		[Unit]
		SuccessAction=poweroff-immediate
		FailureAction=poweroff-immediate
		[Service]
		ExecStart=/bin/sh -euc '. /media/common.sh; . /media/stories/%i.sh; trap - EXIT; echo PASS'
		StandardOutput=tty
	END
	mkfs.ext4 -q -F -d "$root" "$work/disk" 2G >/dev/null
	mv "$work/disk" "$root.disk"
fi

mkdir "$work/media"
cp -r "$here/common.sh" "$here/stories" "$work/media"
cp "${CONSUL_BINARY:-$tools/bin/consul}" "$work/media/consul"
cp "$tools/bin/nomad-1.6.3" "$work/media/nomad"
cp "$1" "$work/media/readdress.deb"
cp "$2" "$work/media/last-release.deb"
mkfs.ext4 -q -d "$work/media" "$work/media.disk" 1G >/dev/null

shift 2
[ $# -gt 0 ] || set -- "$here"/stories/*
for story; do
	story=$(basename "$story" .sh)
	echo "=== $story"
	# With -icount the guest's clock goes by its instructions, so a slow or busy machine trips none of its time limits.
	timeout 60m qemu-system-x86_64 -icount shift=0 -m 2G -nic none -display none -monitor none -no-reboot -serial stdio \
		-drive "file=$root.disk,format=raw,if=virtio,snapshot=on" -drive "file=$work/media.disk,format=raw,if=virtio,readonly=on" \
		-kernel "$root/vmlinuz" -initrd "$root/initrd.img" \
		-append "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off systemd.getty_auto=no systemd.wants=story@$story.service" \
		</dev/null | tee "$work/console"
	grep -q '^PASS' "$work/console"
done
