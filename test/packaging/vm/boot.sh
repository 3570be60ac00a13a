#!/bin/sh
# Runs each story as root in a throwaway Debian under QEMU, with no network beyond namespaces of its own.
# The other tests run no systemd, because it would take over cgroups of the machine.
#
# usage: boot.sh DEB LAST_RELEASE_DEB [STORY...]
# It takes root, and Debian's mmdebstrap, e2fsprogs and qemu-system-x86. CONSUL_BINARY picks the Consul.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
tools=$here/../../../.tools
root=$("$here/image.sh")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/media"
cp -r "$here/common.sh" "$here/stories" "$here/docker" "$work/media"
cp "${CONSUL_BINARY:-$tools/bin/consul}" "$work/media/consul"
cp "$tools/bin/nomad-1.6.3" "$work/media/nomad"
cp "$1" "$work/media/readdress.deb"
cp "$2" "$work/media/last-release.deb"

# inside STORY runs one that has all its hosts in the virtual machine.
inside() {
	[ -e "$work/media.disk" ] || mkfs.ext4 -q -d "$work/media" "$work/media.disk" 1G >/dev/null
	# With -icount the guest's clock goes by its instructions, so a slow or busy machine trips none of its time limits.
	timeout 60m qemu-system-x86_64 -icount shift=0 -m 2G -nic none -display none -monitor none -no-reboot \
		-drive "file=$root.disk,format=raw,if=virtio,snapshot=on" \
		-drive "file=$work/media.disk,format=raw,if=virtio,readonly=on" \
		-kernel "$root/vmlinuz" -initrd "$root/initrd.img" -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 \
			mitigations=off systemd.getty_auto=no systemd.wants=story@$1.service" \
		-serial stdio </dev/null | tee "$work/console"
	grep -q '^PASS' "$work/console"
}

# outside runs the story with Docker. Its servers and client are outside the virtual machine, and end with the story.
outside() {
	mkdir "$work/docker"
	cp -r "$work/media" "$work/docker"
	chmod 0755 "$work"
	# The newer Nomad refuses Consul 1.7.
	"$work/media/consul" version | grep -q '^Consul v1\.7\.' || cp "$tools/bin/nomad-1.11.3" "$work/docker/media/nomad"
	go build -C "$here/docker/caller" -o "$work/docker/caller"
	env -i -C "$work/docker" PATH="$PATH:/usr/sbin:/sbin" IMAGE="$root" LOGS="$tools/vm-logs" \
		timeout --foreground --signal KILL 90m unshare --net --pid --mount-proc --kill-child sh media/docker/story.sh
}

shift 2
[ $# -gt 0 ] || set -- "$here"/stories/* docker
for story; do
	story=$(basename "$story" .sh)
	echo "=== $story"
	if [ "$story" = docker ]; then outside; else inside "$story"; fi
done
