#!/bin/sh
# Stopping readdress leaves every registration as it is.
set -e

# Not on an upgrade. dpkg passes "remove"; rpm passes how many versions will be left.
case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac

# This stops the removal, once, if Nomad must be restarted by hand first.
released=$(readdress release-nomad) || [ $? != 2 ] || exit 1
[ -z "$released" ] || echo "$released"

status=$(readdress status --json 2>/dev/null) || true

if [ -z "$released" ] && printf '%s\n' "$status" | grep -Eq '"kind": *"proxied"|"topic": *"nomad"'; then
	cat >&2 <<-END
		warning: readdress's Consul proxy is in use, and is about to stop.
		Point Nomad, and whatever else calls the proxy, back at the Consul agent now:
		Nomad kills tasks whose templates can't reach Consul.
	END
fi

if printf '%s\n' "$status" | grep -Eq '"kind": *"file"'; then
	cat >&2 <<-END
		warning: the Consul agent may hold readdress's copies of services from its own files.
		A copy outlives its file. Correct the addresses in those files and run "consul reload",
		which drops the copies. For a file that is already gone: consul services deregister -id=ID
	END
fi

if printf '%s\n' "$status" | grep -q '"forwards"'; then
	cat >&2 <<-END
		warning: readdress's forwards are about to be removed, and their services will stop answering.
		Restart those workloads, so that they listen on the host's present address.
	END
fi

for file in /etc/readdress.d/setup.hcl /etc/readdress/setup-*.token /etc/systemd/system/readdress.service.d/setup.conf; do
	[ ! -e "$file" ] || echo "To undo the rest of \"readdress setup\", delete $file. A purge does that."
done

units="readdress.socket readdress.service readdress-agent.socket"
for unit in $units; do
	if [ -d /run/systemd/system ]; then
		systemctl stop "$unit" || true
	fi
	if command -v systemctl >/dev/null; then
		systemctl --no-reload --quiet disable "$unit" || true
	fi
done

# Nothing would keep these true any more.
readdress remove-address-file || true
readdress unforward >/dev/null || true
