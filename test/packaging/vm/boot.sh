#!/bin/sh
# Boots a throwaway Debian under QEMU, with no network, and runs story.sh in it as root.
# The other tests run no systemd, because it would take over cgroups of the machine.
#
# usage: boot.sh DEB
# It takes root, and Debian's mmdebstrap, e2fsprogs and qemu-system-x86.
set -eu

deb=$1
here=$(cd "$(dirname "$0")" && pwd)
tools=$here/../../../.tools
suite=${SUITE:-bookworm}
root=$tools/debian-$suite

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [ ! -d "$root" ]; then
	rm -rf "$root.part"
	mmdebstrap --variant=apt --include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,iproute2,curl,jq,busybox \
		"$suite" "$root.part"
	mv "$root.part" "$root"
fi

cp -a "$root" "$work/root"
rm -f "$work/root/etc/resolv.conf"
echo "127.0.0.1 localhost" >"$work/root/etc/hosts"
cp "$here/story.sh" "$tools/bin/consul" "$work/root/media"
cp "$deb" "$work/root/media/readdress.deb"
cat >"$work/root/etc/systemd/system/story.service" <<-END
	[Unit]
	SuccessAction=poweroff-immediate
	FailureAction=poweroff-immediate
	[Service]
	ExecStart=/media/story.sh
	StandardOutput=tty
END
mkfs.ext4 -q -d "$work/root" "$work/disk" 2G >/dev/null

timeout 30m qemu-system-x86_64 -m 1G -nic none -display none -monitor none -no-reboot -serial stdio \
	-drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" -kernel "$root/vmlinuz" -initrd "$root/initrd.img" \
	-append "root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.getty_auto=no systemd.wants=story.service" \
	</dev/null | tee "$work/console"
grep -q '^PASS' "$work/console"
