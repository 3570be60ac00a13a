#!/bin/sh
# Prints the folder of a Debian for the stories, whose disk is FOLDER.disk. It is built once, and kept in .tools.
set -eu

suite=${SUITE:-bookworm}
packages=linux-image-amd64,systemd-sysv,udev,dbus,iproute2,nftables,curl,jq,busybox
packages=$packages,docker.io,apparmor,containernetworking-plugins,iptables
tools=$(cd "$(dirname "$0")/../../../.tools" && pwd)
root=$tools/debian-$suite-$(echo "$packages" | cksum | cut -d ' ' -f 1)

if [ ! -d "$root" ]; then
	rm -rf "$root.part"
	mmdebstrap --variant=apt --include="$packages" "$suite" "$root.part" >&2
	mv "$root.part" "$root"
fi
if [ ! -e "$root.disk" ]; then
	rm -f "$root/etc/resolv.conf"
	echo box >"$root/etc/hostname"
	echo "127.0.0.1 localhost box" >"$root/etc/hosts"
	echo "/dev/vdb /media ext4 ro" >"$root/etc/fstab"
	# Docker is for the story that asks for it, and the timers would only take time.
	find "$root/etc/systemd/system" -type l \( -name 'docker.*' -o -name 'containerd.*' -o -name '*.timer' \) -delete
	cat >"$root/etc/systemd/system/story@.service" <<-END
		[Unit]
		SuccessAction=poweroff-immediate
		FailureAction=poweroff-immediate
		[Service]
		ExecStart=/bin/sh -euc '. /media/common.sh; . /media/stories/%i.sh; trap - EXIT; echo PASS'
		StandardOutput=tty
	END
	printf '[Service]\nExecStart=/bin/sh /media/docker/control.sh\n' >"$root/etc/systemd/system/control.service"
	mkfs.ext4 -q -F -d "$root" "$root.disk.part" 4G >&2
	mv "$root.disk.part" "$root.disk"
fi
echo "$root"
