#!/bin/sh
# dpkg passes "configure" and the former version, if any. rpm passes how many versions are installed.
set -e

case "$1:${2:-}" in
abort-remove:*) exit 0 ;; # the removal has stopped, and changed nothing
configure: | 1:) fresh=true ;;
*) fresh=false ;;
esac

if command -v systemd-sysusers >/dev/null; then
	systemd-sysusers readdress.conf
elif ! getent passwd readdress >/dev/null; then
	useradd --system --user-group --home-dir /var/lib/readdress --shell /usr/sbin/nologin readdress
fi
[ -d /var/lib/readdress ] || install -d -o readdress -g readdress -m 0700 /var/lib/readdress

# Earlier releases had a unit that let a hook restart Consul.
link=/etc/systemd/system/paths.target.wants/readdress-restart-consul.path
if [ -L $link ]; then
	[ ! -d /run/systemd/system ] || systemctl stop readdress-restart-consul.path || true
	rm $link
	echo "readdress now restarts Consul by itself. Delete the hook /etc/readdress.d/restart-consul.hcl, and run: readdress status"
fi

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# Only the service: readdress.socket keeps the proxy's port open meanwhile.
	if command -v deb-systemd-invoke >/dev/null; then
		deb-systemd-invoke try-restart readdress.service || true # obeys the host's policy-rc.d
	else
		systemctl try-restart readdress.service || true
	fi
fi

if $fresh; then
	echo "To make this host ready, run: readdress setup"
	echo "Or by hand: set client_interface in /etc/readdress.d/readdress.hcl, and run: systemctl enable --now readdress"
fi
