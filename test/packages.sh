#!/bin/sh
# Makes sure that the system has the programs that the tests run. As root, with
# apt-get, it installs the missing ones. Otherwise it names them and fails.
#
#   test/packages.sh           all of them
#   test/packages.sh cluster   only those of the lab's networks
set -eu

PATH=$PATH:/usr/sbin:/sbin

missing=
need() { command -v "$1" >/dev/null || missing="$missing $2"; }

#    program Debian's package
need ip      iproute2
need dnsmasq dnsmasq-base
need udhcpc  udhcpc
need nft     nftables
need curl    curl

# To publish ports as Docker and Nomad do.
need iptables             iptables
need /usr/lib/cni/portmap containernetworking-plugins

# For the firewalls below. None of these is a service.
need dbus-daemon dbus-daemon
/usr/bin/python3 -c 'import dbus, gi' 2>/dev/null || missing="$missing python3-dbus python3-gi"

if [ "${1:-}" != cluster ]; then
	need gcc             gcc # for the race detector
	need systemd-analyze systemd
	need mandb           man-db
	need git             git
	need lintian         lintian
	need rpm             rpm
	need rpmlint         rpmlint
	need shellcheck      shellcheck
fi

if [ -n "$missing" ]; then
	if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
		echo "$0: the tests need more programs. On Debian or Ubuntu:" >&2
		echo "  sudo apt-get install$missing" >&2
		exit 1
	fi
	echo "Installing$missing" >&2
	apt-get update -qq
	# shellcheck disable=SC2086 # one argument for each package
	DEBIAN_FRONTEND=noninteractive apt-get install -qq $missing >/dev/null
fi

# Installed, these would filter this machine's traffic. So they are only unpacked, and the tests run them in their own namespaces.
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
if [ ! -d "$tools/firewalls" ]; then
	echo "Unpacking ufw and firewalld" >&2
	mkdir -p "$tools"
	work=$(mktemp -d "$tools/unpacking.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work"
	download() { apt-get download -qq -o APT::Sandbox::User=root ufw firewalld python3-firewall python3-nftables; }
	download 2>/dev/null || { apt-get update -qq && download; }
	for package in ./*.deb; do
		dpkg-deb --extract "$package" firewalls
	done
	mv firewalls "$tools/"
fi
