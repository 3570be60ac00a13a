#!/bin/sh
# The user stays, so that its ID is never given to another while files of its own may remain.
set -e

case "$1" in
purge)
	rm -rf /var/lib/readdress /run/readdress /run/readdress-names
	# What "readdress setup" has written.
	rm -f /etc/readdress.d/setup.hcl /etc/readdress/setup-*.token /etc/systemd/system/readdress.service.d/setup.conf
	rm -f /etc/systemd/networkd.conf.d/readdress.conf
	rmdir /etc/readdress.d /etc/readdress /etc/systemd/system/readdress.service.d /etc/systemd/networkd.conf.d 2>/dev/null || true
	;;
remove) rm -rf /var/lib/readdress-agent ;;
0)
	rm -rf /var/lib/readdress-agent
	echo "/var/lib/readdress is kept, and may hold Consul tokens. Delete it unless readdress is coming back."
	;;
esac

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
