# shellcheck shell=sh
# The daemon's own units: its sandbox, reloads, restarts and the proxy's socket.

step "The unit gets ready with no Consul and no address"
install -d -o consul -g consul -m 0750 /etc/consul.d /opt/consul
dpkg --install /media/readdress.deb >/dev/null
systemctl --quiet enable --now readdress
eventually says 'no address' property readdress StatusText
echo 'client_interface = "lan0"' >/etc/readdress.d/readdress.hcl
start_far -retry-join 10.0.0.10 -retry-interval 1s
start_consul consul.service /etc/consul.d /opt/consul 'server = true' 'bootstrap_expect = 1'

step "The sandbox shows a hook the token, the data_dir and a drop-in's paths, and hides other secrets"
mkdir /srv/consul /home/consul /etc/systemd/system/readdress.service.d
printf '[Service]\nBindReadOnlyPaths=/srv/consul /home/consul\n' >/etc/systemd/system/readdress.service.d/override.conf
for secret in /etc/readdress/token /srv/consul/token /home/consul/token /root/secret /home/secret /srv/secret /var/lib/secret /var/log/secret /tmp/secret; do
	(umask 077 && echo secret >$secret)
done
cat >/etc/readdress.d/look.sh <<-'END'
	for file in /*/*/token /opt/consul/node-id /opt/consul/raft/raft.db /etc/shadow /*/secret /var/*/secret /var/lib/readdress-agent/*; do
		if head -c 1 "$file" >/dev/null 2>&1; then printf '%s ' "$file"; fi
	done >/run/readdress/draft
	if touch /opt/consul/new 2>/dev/null; then echo wrote >>/run/readdress/draft; fi
	mv /run/readdress/draft /run/readdress/seen
END
systemctl daemon-reload
systemctl restart readdress
eventually readdress status
echo 'on_change { command = ["/bin/sh", "/etc/readdress.d/look.sh"] }' >/etc/readdress.d/look.hcl
systemctl reload readdress
survives 10.0.0.10 10.0.0.20 web
eventually equals '/etc/readdress/token /home/consul/token /srv/consul/token /opt/consul/node-id ' cat /run/readdress/seen

step "The sandbox has no file as a mount point, and sees hosts and resolv.conf after they have been replaced"
sandboxed() { nsenter --mount --target "$(property readdress MainPID)" "$@"; }
for path in $(sandboxed findmnt --list --noheadings --output TARGET | grep -E '^/(etc|mnt|opt|srv|var/lib)/'); do
	sandboxed test -d "$path"
done
for address in 10.0.0.53 10.0.0.54; do
	echo "nameserver $address" >/etc/draft
	mv /etc/draft /etc/resolv.conf
	eventually says $address sandboxed cat /etc/resolv.conf
	eventually equals inactive property readdress-names ActiveState
	printf '127.0.0.1 localhost box\n%s servers.test\n' $address >/etc/draft
	mv /etc/draft /etc/hosts
	eventually says $address sandboxed getent -s files hosts servers.test
done
# As systemd-resolved and NetworkManager have it.
for address in 10.0.0.55 10.0.0.56; do
	echo "nameserver $address" >/run/draft
	mv /run/draft /run/resolv.conf
	[ -L /etc/resolv.conf ] || ln -sf /run/resolv.conf /etc
	eventually says $address sandboxed cat /etc/resolv.conf
done
rm /etc/resolv.conf

step "A reload fails on a bad config, and the daemon runs on"
pid=$(property readdress MainPID)
echo 'sync_interval = 30' >/etc/readdress.d/look.hcl
not systemctl reload readdress
eventually says 'look\.hcl:1' journalctl -u readdress
rm /etc/readdress.d/look.*
systemctl reload readdress
equals "$pid" property readdress MainPID

step "A crash is followed by a restart, and so is a hang"
kill -KILL "$pid"
eventually equals 1 property readdress NRestarts
eventually readdress status
kill -STOP "$(property readdress MainPID)"
eventually says 'Watchdog timeout' journalctl -u readdress
eventually equals 2 property readdress NRestarts
eventually readdress status

step "With the socket unit, an upgrade refuses no connection"
echo 'proxy { listen = "127.0.0.1:8550" }' >/etc/readdress.d/proxy.hcl
systemctl stop readdress
systemctl --quiet enable --now readdress.socket
systemctl start readdress
pid=$(property readdress MainPID)
dpkg --force-confold --install /media/readdress.deb >/dev/null &
upgrade=$!
calls=0
while kill -0 $upgrade 2>/dev/null; do
	curl -fsS -o /dev/null 127.0.0.1:8550/v1/status/leader
	calls=$((calls + 1))
done
wait $upgrade
not equals "$pid" property readdress MainPID
echo "$calls calls, none refused"

step "The socket unit can hold a unix socket instead"
systemctl stop readdress.socket readdress.service
mkdir /etc/systemd/system/readdress.socket.d
printf '[Socket]\nListenStream=\nListenStream=/run/readdress/consul.sock\n' >/etc/systemd/system/readdress.socket.d/override.conf
echo 'proxy { listen = "unix:///run/readdress/consul.sock" }' >/etc/readdress.d/proxy.hcl
systemctl daemon-reload
systemctl start readdress.socket
curl -fsS --unix-socket /run/readdress/consul.sock -X PUT localhost/v1/agent/service/register -d '{"Name": "api", "Address": "10.0.0.20"}'
eventually readdress status

step "Removal stops while Consul's own config names the lost address"
says 'bind_addr .* is 10.0.0.10' dpkg --remove readdress
systemctl is-active readdress.service

step "It can go ahead all the same, and warns that the proxy is in use"
says 'proxy is in use' env READDRESS_REMOVE_ANYWAY=1 dpkg --remove readdress
not systemctl is-active readdress.service readdress.socket readdress-agent.socket
