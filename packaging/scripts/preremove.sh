#!/bin/sh
# Stopping readdress leaves every registration as it is.
set -e

# Not on an upgrade. dpkg passes "remove"; rpm passes how many versions will be left.
case "$1" in
remove | 0) ;;
*) exit 0 ;;
esac

# Exit 2 stops the removal, and says why. No other failure may keep the package installed.
readdress prepare-removal || [ $? != 2 ] || exit 1

for file in /etc/readdress.d/setup.hcl /etc/readdress/setup-*.token /etc/systemd/system/readdress.service.d/setup.conf \
	/etc/systemd/networkd.conf.d/readdress.conf; do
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
