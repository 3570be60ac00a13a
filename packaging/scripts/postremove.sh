#!/bin/sh
# The user stays, so that its ID is never given to another while files of its own may remain.
set -e

case "$1" in
purge) rm -rf /var/lib/readdress /run/readdress /run/readdress-names ;;
0) echo "/var/lib/readdress is kept, and may hold Consul tokens. Delete it unless readdress is coming back." ;;
esac

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
