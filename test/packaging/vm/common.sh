# shellcheck shell=sh
# What the stories share. Each runs in a machine of its own, which has lan0 on 10.0.0.10, and "far" across that link on 10.0.0.2.

export SYSTEMD_PAGER='' SYSTEMD_COLORS=0 NO_COLOR=1 HOME=/root
trap 'journalctl -o short-monotonic -n 150 -t systemd -t consul -t nomad; journalctl -o short-monotonic -n 80 -u "readdress*"; readdress status; echo FAIL' EXIT

step() { echo "--- $*"; }

fail() {
	echo "failed: $*"
	exit 1
}

not() { if "$@" >/dev/null 2>&1; then fail "this should not succeed: $*"; fi; }

# equals WANT COMMAND... succeeds if the command prints just that.
equals() {
	want=$1
	shift
	got=$("$@") || true
	[ "$got" = "$want" ] || { echo "$* gives '$got', not '$want'" && false; }
}

# says PATTERN COMMAND... succeeds if the command prints a match.
says() {
	pattern=$1
	shift
	said=$("$@" 2>&1) || true
	printf '%s\n' "$said" | grep -E -- "$pattern" || { printf 'no %s in:\n%s\n' "$pattern" "$said" && false; }
}

eventually() {
	deadline=$(($(date +%s) + 90))
	until "$@" >/dev/null 2>&1; do
		[ "$(date +%s)" -lt $deadline ] || "$@" || fail "gave up waiting for: $*"
		sleep 1
	done
}

far() { ip netns exec far "$@"; }
agent() { curl -fsS "127.0.0.1:8500/v1/agent/$1"; }
property() { systemctl show --value -p "$2" "$1"; }
starts() { journalctl -o cat -u "$1" | grep -c "^Started $1"; }

# register NAME ADDRESS PORT gives a service the usual check.
register() {
	curl -fsS -X PUT 127.0.0.1:8500/v1/agent/service/register -d \
		"$(printf '{"Name": "%s", "Address": "%s", "Port": %s, "Check": {"TCP": "%s:%s", "Interval": "10s"}}' "$1" "$2" "$3" "$2" "$3")"
}

# serves SERVICE ADDRESS succeeds if far has the node alive there, and the service healthy there.
serves() {
	far curl -fsS -m 2 "127.0.0.1:8500/v1/health/service/$1?passing" 127.0.0.1:8500/v1/agent/members | jq -es --arg at "$2" '
		(.[0] | map(.Node.Address, .Service.Address)) == [$at, $at] and any(.[1][]; .Name == "box" and .Addr == $at and .Status == 1)'
}

# renumber FROM TO does what DHCP does.
renumber() {
	ip address del "$1/24" dev lan0
	ip address add "$2/24" dev lan0
	ip route replace default via 10.0.0.2
}

# survives FROM TO SERVICE... renumbers the host, and waits for the services.
survives() {
	began=$(date +%s)
	renumber "$1" "$2"
	to=$2
	shift 2
	for service; do eventually serves "$service" "$to"; done
	journalctl -o short-monotonic -t readdress --since "@$began" | cut -c 1-200
	echo "far has $* on $to after $(($(date +%s) - began)) s"
}

# start_far FLAG... starts the Consul agent on far.
start_far() {
	systemd-run --quiet --unit far -p User=consul -p NetworkNamespacePath=/run/netns/far -p StateDirectory=far -p SyslogIdentifier=far \
		consul agent -node far -bind 10.0.0.2 -data-dir /var/lib/far -hcl 'disable_update_check = true' "$@"
}

# start_consul UNIT CONFIG_DIR DATA_DIR SETTING... starts an agent that is bound to its address, with the service "filed" in its files.
start_consul() {
	unit=$1 config=$2 data=$3
	shift 3
	install -d -o consul -g consul -m 0750 "$config" "$data"
	printf '%s\n' "data_dir = \"$data\"" 'bind_addr = "10.0.0.10"' 'disable_update_check = true' "$@" >"$config/consul.hcl"
	echo 'service { name = "filed", address = "10.0.0.10", port = 8080, check { tcp = "10.0.0.10:8080", interval = "10s" } }' >"$config/filed.hcl"
	cat >"/etc/systemd/system/$unit" <<-END
		[Service]
		User=consul
		ExecStart=/usr/bin/consul agent -config-dir=$config/
		KillMode=process
		Restart=on-failure
	END
	systemctl daemon-reload
	systemctl start "$unit"
	eventually agent self
	register web 10.0.0.10 8080
	eventually serves web 10.0.0.10
	eventually serves filed 10.0.0.10
}

# start_readdress DEB is all that an operator must do.
start_readdress() {
	dpkg --install "$1" >/dev/null 2>&1
	sed -i 's/^client_interface = .*/client_interface = "lan0"/' /etc/readdress.d/readdress.hcl
	systemctl --quiet enable --now readdress
}

systemctl --version | head -n 1
ln -s /media/consul /usr/bin
useradd --system consul
ip netns add far
ip link add lan0 up type veth peer name eth0 netns far
ip address add 10.0.0.10/24 dev lan0
far ip address add 10.0.0.2/24 dev eth0
far ip link set lo up
far ip link set eth0 up
ip route add default via 10.0.0.2
busybox httpd -p 8080 -h /media
