#!/bin/sh
# Stopping readdress leaves every registration as it is.
set -e

# Not on an upgrade. dpkg passes "remove"; rpm passes how many versions will be left.
case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac

if readdress status --json 2>/dev/null | grep -Eq '"kind": *"proxied"|"topic": *"nomad"'; then
	cat >&2 <<-END
		warning: readdress's Consul proxy is in use, and is about to stop.
		Point Nomad, and whatever else calls the proxy, back at the Consul agent now:
		Nomad kills tasks whose templates can't reach Consul.
	END
fi

units="readdress-restart-consul.path readdress.socket readdress.service"
for unit in $units; do
	if [ -d /run/systemd/system ]; then
		systemctl stop "$unit" || true
	fi
	if command -v systemctl >/dev/null; then
		systemctl --no-reload --quiet disable "$unit" || true
	fi
done
