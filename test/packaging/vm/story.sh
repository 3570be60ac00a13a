#!/bin/sh
# The life of the deb under a real systemd. boot.sh runs this in a virtual machine.
set -eu

[ "$0" = /media/story.sh ] || {
	echo "This changes the whole machine. Run it with: make test-systemd" >&2
	exit 2
}
export SYSTEMD_PAGER='' SYSTEMD_COLORS=0 NO_COLOR=1
trap 'journalctl -n 20 -u consul; journalctl -n 40 -u "readdress*"; echo FAIL' EXIT

step() { echo "--- $*"; }

eventually() {
	deadline=$(($(date +%s) + 180))
	until "$@" >/dev/null 2>&1; do
		if [ "$(date +%s)" -gt $deadline ]; then
			echo "gave up waiting for: $*"
			readdress status
			exit 1
		fi
		sleep 1
	done
}

# says PATTERN COMMAND... succeeds if the command prints a match.
says() {
	pattern=$1
	shift
	"$@" 2>&1 | grep -E "$pattern"
}

agent() { curl -fsS "127.0.0.1:8500/v1/agent/$1"; }
unit() { systemctl show --value -p "$1" readdress.service; }
renumber() { ip address del "$1/24" dev eth0 && ip address add "$2/24" dev eth0; }
far() { ip netns exec far "$@"; }
healthy() { far curl -fsS "127.0.0.1:8500/v1/health/service/$1?passing" | jq -r '.[] | .Node.Address + " " + .Service.Address'; }

# Consul, as HashiCorp's package lays it out. GetInterfaceIP would pass over 192.0.2.0/24.
install_consul() {
	install /media/consul /usr/bin
	useradd --system consul
	install -d -o consul -g consul -m 0750 /opt/consul /etc/consul.d
	cat >/etc/consul.d/consul.hcl <<-'END'
		data_dir             = "/opt/consul"
		bind_addr            = "{{ GetAllInterfaces | include `name` `eth0` | include `type` `IPv4` | attr `address` }}"
		server               = true
		bootstrap_expect     = 1
		disable_update_check = true
	END
	cat >/etc/systemd/system/consul.service <<-END
		[Service]
		User=consul
		ExecStart=/usr/bin/consul agent -config-dir /etc/consul.d
	END
	systemctl daemon-reload
}

systemctl --version | head -n 1
install_consul

step "The unit gets ready with no Consul and no address"
dpkg --install /media/readdress.deb | tail -n 1
systemctl enable --now readdress
eventually says 'no address' unit StatusText
unit StatusText

step "A service and its check move, from inside the sandbox"
ip link add eth0 up type dummy
ip address add 192.0.2.10/24 dev eth0
systemctl start consul
busybox httpd -p 8080 -h /etc/consul.d
eventually agent self
curl -fsS -X PUT 127.0.0.1:8500/v1/agent/service/register \
	-d '{"Name": "web", "Address": "192.0.2.10", "Port": 8080, "Check": {"TCP": "192.0.2.10:8080", "Interval": "1s"}}'
eventually readdress status
renumber 192.0.2.10 192.0.2.20
eventually says '192.0.2.20:8080: Success' agent checks
eventually says "own address" readdress status

step "The recipe restarts Consul when its own address goes"
systemctl restart consul
eventually readdress status
cp /usr/share/readdress/restart-consul.hcl /etc/readdress.d/
systemctl enable --now readdress-restart-consul.path
systemctl reload readdress
renumber 192.0.2.20 192.0.2.30
eventually says '"Addr":"192.0.2.30"' agent members
eventually readdress status
readdress status
rm /etc/readdress.d/restart-consul.hcl

step "The sandbox shows a hook the token, the data_dir and a drop-in's path, and hides other secrets"
mkdir /srv/consul /etc/systemd/system/readdress.service.d
printf '[Service]\nBindReadOnlyPaths=/srv/consul\n' >/etc/systemd/system/readdress.service.d/override.conf
systemctl daemon-reload
systemctl restart readdress
for secret in /etc/readdress/token /srv/consul/token /root/secret /home/secret /srv/secret /var/lib/secret /var/log/secret /tmp/secret; do
	(umask 077 && echo secret >$secret)
done
cat >/etc/readdress.d/look.sh <<-'END'
	for file in /etc/readdress/token /srv/*/token /opt/consul/node-id /opt/consul/raft/raft.db /etc/shadow /*/secret /var/*/secret; do
		if head -c 1 "$file" >/dev/null 2>&1; then printf '%s ' "$file"; fi
	done >/run/readdress/draft
	if touch /opt/consul/new 2>/dev/null; then echo wrote >>/run/readdress/draft; fi
	mv /run/readdress/draft /run/readdress/seen
END
echo 'on_change { command = ["/bin/sh", "/etc/readdress.d/look.sh"] }' >/etc/readdress.d/look.hcl
systemctl reload readdress
renumber 192.0.2.30 192.0.2.40
eventually test -e /run/readdress/seen
says '^/etc/readdress/token /srv/consul/token /opt/consul/node-id $' cat /run/readdress/seen
systemctl restart consul

step "The sandbox sees a resolv.conf that has been replaced"
for server in 192.0.2.53 192.0.2.54; do
	echo "nameserver $server" >/etc/resolv.draft
	mv /etc/resolv.draft /etc/resolv.conf
	eventually says $server nsenter --mount --target "$(unit MainPID)" cat /etc/resolv.conf
done

step "A reload fails on a bad config, and the daemon runs on"
pid=$(unit MainPID)
echo 'sync_interval = 30' >/etc/readdress.d/look.hcl
if systemctl reload readdress; then exit 1; fi
eventually says 'look\.hcl:1' journalctl -u readdress
rm /etc/readdress.d/look.*
systemctl reload readdress
[ "$(unit ActiveState) $(unit MainPID)" = "active $pid" ]

step "A crash is followed by a restart, and so is a hang"
kill -KILL "$(unit MainPID)"
eventually says '^1$' unit NRestarts
eventually readdress status
kill -STOP "$(unit MainPID)"
eventually says 'Watchdog timeout' journalctl -u readdress
eventually says '^2$' unit NRestarts
eventually readdress status

step "With the socket unit, an upgrade refuses no connection"
echo 'proxy { listen = "127.0.0.1:8550" }' >/etc/readdress.d/proxy.hcl
systemctl stop readdress
systemctl enable --now readdress.socket
systemctl start readdress
pid=$(unit MainPID)
dpkg --install /media/readdress.deb >/dev/null &
upgrade=$!
calls=0
while kill -0 $upgrade 2>/dev/null; do
	curl -fsS -o /dev/null 127.0.0.1:8550/v1/status/leader
	calls=$((calls + 1))
done
wait $upgrade
[ "$(unit MainPID)" != "$pid" ]
echo "$calls calls, none refused"

step "The socket unit can hold a unix socket instead"
systemctl stop readdress.socket readdress.service
mkdir /etc/systemd/system/readdress.socket.d
printf '[Socket]\nListenStream=\nListenStream=/run/readdress/consul.sock\n' >/etc/systemd/system/readdress.socket.d/override.conf
echo 'proxy { listen = "unix:///run/readdress/consul.sock" }' >/etc/readdress.d/proxy.hcl
systemctl daemon-reload
systemctl start readdress.socket
curl -fsS --unix-socket /run/readdress/consul.sock -X PUT localhost/v1/agent/service/register \
	-d '{"Name": "api", "Address": "192.0.2.40"}'
eventually readdress status

step "With agent {} and its socket, a client agent survives a renumbering, as seen from another host"
ip netns add far
ip link add uplink up type veth peer name eth0 netns far
ip address add 198.51.100.1/24 dev uplink
far ip address add 198.51.100.2/24 dev eth0
far ip link set lo up
far ip link set eth0 up
far ip route add default via 198.51.100.1
systemd-run --quiet --unit far-server -p User=consul -p NetworkNamespacePath=/run/netns/far -p StateDirectory=far \
	consul agent -server -bootstrap -node far -bind 198.51.100.2 -data-dir /var/lib/far -hcl 'disable_update_check = true'
systemctl stop consul
cat >/etc/consul.d/consul.hcl <<-END
	data_dir             = "/opt/consul"
	advertise_addr       = "192.0.2.40"
	retry_join           = ["198.51.100.2"]
	disable_update_check = true
END
eventually says 8300 far curl -fsS 127.0.0.1:8500/v1/status/leader
systemctl start consul
printf 'agent {}\nclose_dead_connections = true\nforward {}\n' >/etc/readdress.d/survive.hcl
systemctl enable --now readdress-agent.socket
install -D -m 644 /usr/share/readdress/net-admin.conf /etc/systemd/system/readdress.service.d/net-admin.conf
systemctl daemon-reload
systemctl restart readdress
busybox httpd -p 192.0.2.40:8081 -h /media
eventually agent self
curl -fsS -X PUT 127.0.0.1:8500/v1/agent/service/register \
	-d '{"Name": "bound", "Address": "192.0.2.40", "Port": 8081, "Check": {"TCP": "192.0.2.40:8081", "Interval": "1s"}}'
eventually says '^192.0.2.40 192.0.2.40$' healthy bound
eventually readdress status
systemd-run --quiet --unit far-listener -p NetworkNamespacePath=/run/netns/far busybox nc -l -p 9000 -e sleep 1000
eventually says 9000 far ss -Htln
systemd-run --quiet --unit waiting curl --interface 192.0.2.40 198.51.100.2:9000
eventually says 192.0.2.40 ss -Htn dport = 9000
renumber 192.0.2.40 192.0.2.50
eventually says '^192.0.2.50 192.0.2.50$' healthy web
eventually says '^192.0.2.50 192.0.2.50$' healthy bound
far curl -fsS -o /dev/null 192.0.2.50:8081/story.sh
[ -z "$(ss -Htn dport = 9000)" ]
eventually readdress status
journalctl -o cat -u readdress | grep -E 'Consul agent moved|dead connections closed'

step "An agent whose config does not validate is left running"
pid=$(systemctl show --value -p MainPID consul)
echo 'no_such_key = 1' >/etc/consul.d/broken.hcl
echo 'client_interface = "uplink"' >/etc/readdress.d/readdress.hcl
systemctl reload readdress
says 'consul validate' readdress move-agent
[ "$(systemctl show --value -p MainPID consul)" = "$pid" ]
rm /etc/consul.d/broken.hcl
echo 'client_interface = "eth0"' >/etc/readdress.d/readdress.hcl
systemctl reload readdress
eventually readdress status

step "Removal warns, stops the units, takes away the address file and the forwards, and leaves the registrations"
dpkg --purge readdress >/tmp/removal 2>&1
says 'proxy is in use' cat /tmp/removal
says 'advertise_addr .* is 192.0.2.40' cat /tmp/removal
if systemctl is-active readdress.service readdress.socket readdress-agent.socket readdress-restart-consul.path; then exit 1; fi
[ -z "$(find /etc/systemd -type l -name 'readdress*'; find /var/lib /etc/consul.d -name '*readdress*')" ]
if far curl -fsS -o /dev/null 192.0.2.50:8081/story.sh; then exit 1; fi
[ "$(agent services | jq -r '.web.Address + " " + .api.Address')" = "192.0.2.50 192.0.2.50" ]

trap - EXIT
echo PASS
