# shellcheck shell=sh
# What stands around the virtual machine, "box": a router with DHCP, and the servers of Consul and Nomad on 10.0.0.2.
# box has eth0 on 10.1.0.0/24, eth1 on 10.2.0.0/24, and eth2 for the story's commands.

export PATH="$PWD/media:$PATH" HOME="$PWD" NOMAD_ADDR=http://10.0.0.2:4646 CHECKPOINT_DISABLE=1
export CONSUL_HTTP_TOKEN=00000000-0000-4000-8000-000000000001

# box SCRIPT runs it as root in the virtual machine.
box() {
	curl -sS --connect-timeout 5 -m 900 -H Expect: --data-raw "$1" 192.0.2.10/cgi-bin/run >answer || return
	sed '$s/exit=[0-9]*$//; ${/^$/d}' answer
	tail -n 1 answer | grep -q 'exit=0$'
}

# within SECONDS COMMAND... succeeds as soon as the command does.
within() {
	deadline=$(($(date +%s) + $1))
	shift
	until "$@" >/dev/null 2>&1; do
		[ "$(date +%s)" -lt $deadline ] || { "$@"; return; }
		sleep 2
	done
}

unprivileged() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }

# lease ADDRESS has DHCP give eth1 that from now on.
lease() {
	printf '52:54:00:00:00:00,10.1.0.10\n52:54:00:00:00:01,%s\n' "$1" >leases.conf
	[ ! -e dnsmasq.pid ] || kill -HUP "$(cat dnsmasq.pid)"
}

start_router() {
	ip link set lo up
	ip address add 10.0.0.2/32 dev lo
	echo 0 | tee /proc/sys/net/ipv4/conf/all/rp_filter >/proc/sys/net/ipv4/conf/default/rp_filter
	for link in tap0=10.1.0.1 tap1=10.2.0.1 tap2=192.0.2.1; do
		ip tuntap add "${link%=*}" mode tap
		ip address add "${link#*=}/24" dev "${link%=*}"
		ip link set "${link%=*}" up
	done
	lease 10.2.0.10
	# networkd keeps a lease that was refused until its rebind time, T2.
	dnsmasq --conf-file=/dev/null --port 0 --pid-file="$PWD/dnsmasq.pid" --log-facility="$PWD/dnsmasq.log" \
		--dhcp-authoritative --no-ping --leasefile-ro --dhcp-hostsfile="$PWD/leases.conf" \
		--dhcp-range 10.1.0.0,static,1h --dhcp-range 10.2.0.0,static,1h \
		--dhcp-option option:T1,30 --dhcp-option option:T2,40
}

# token NAME RULES prints a new token.
token() {
	consul acl policy create -name "$1" -rules "$2" >/dev/null
	consul acl token create -policy-name "$1" | awk '$1 == "SecretID:" { print $2 }'
}

# start_consul also puts the certificates and tokens of box on its media.
start_consul() {
	mkdir server media/consul.d media/nomad.d
	(cd server && consul tls ca create && consul tls cert create -server && consul tls cert create -client) >/dev/null
	# An emulated machine may miss the half second that gossip gives it by default.
	cat >server/shared.hcl <<-END
		disable_update_check   = true
		encrypt                = "$(consul keygen)"
		verify_incoming_rpc    = true
		verify_outgoing        = true
		verify_server_hostname = true
		acl { enabled = true, default_policy = "deny", enable_token_persistence = true }
		gossip_lan { probe_interval = "3s", probe_timeout = "2s" }
	END
	cat >server/server.hcl <<-END
		ca_file   = "server/consul-agent-ca.pem"
		cert_file = "server/dc1-server-consul-0.pem"
		key_file  = "server/dc1-server-consul-0-key.pem"
		acl { tokens { master = "$CONSUL_HTTP_TOKEN", agent = "$CONSUL_HTTP_TOKEN" } }
	END
	chown -R 65534 server
	unprivileged consul agent -server -bootstrap -node server -bind 10.0.0.2 -data-dir server/consul \
		-config-file server/shared.hcl -config-file server/server.hcl >consul.log 2>&1 &
	within 120 consul acl policy list

	cp server/shared.hcl server/consul-agent-ca.pem server/dc1-client-* media/consul.d
	reads='agent_prefix "" { policy = "read" } node_prefix "" { policy = "read" }'
	secret=$(token agent 'node "box" { policy = "write" } service_prefix "" { policy = "read" }')
	printf 'acl { tokens { agent = "%s" } }\n' "$secret" >media/consul.d/token.hcl
	secret=$(token nomad "$reads"' service_prefix "" { policy = "write" }')
	printf 'consul { token = "%s" }\n' "$secret" >media/nomad.d/token.hcl
	token readdress "$reads"'
		service_prefix "" { policy = "read" }
		agent "box"       { policy = "write" }
		session "box"     { policy = "read" }
		node "box-moving" { policy = "write" }' >media/readdress.token
}

start_nomad() {
	# An emulated Nomad takes longer to start than the 10 s of grace that it has by default.
	cat >server/nomad.hcl <<-END
		data_dir             = "$PWD/server/nomad"
		bind_addr            = "10.0.0.2"
		disable_update_check = true
		server {
		  enabled          = true
		  bootstrap_expect = 1
		  heartbeat_grace  = "2m"
		}
		consul {
		  auto_advertise   = false
		  server_auto_join = false
		}
	END
	unprivileged nomad agent -config server/nomad.hcl >nomad.log 2>&1 &
}

# The servers keep real time, so box must too. With one CPU and these clock settings it does.
start_box() {
	mkfs.ext4 -q -d media media.disk 1G >/dev/null
	set --
	for n in 0 1 2; do
		set -- "$@" -netdev "tap,id=n$n,ifname=tap$n,script=no,downscript=no" \
			-device "virtio-net-pci,netdev=n$n,mac=52:54:00:00:00:0$n,romfile="
	done
	qemu-system-x86_64 -smp 1 -m 3G -display none -monitor none -serial file:console.log -device virtio-rng-pci "$@" \
		-drive "file=$IMAGE.disk,format=raw,if=virtio,snapshot=on" \
		-drive file=media.disk,format=raw,if=virtio,readonly=on \
		-kernel "$IMAGE/vmlinuz" -initrd "$IMAGE/initrd.img" -append "root=/dev/vda rw console=ttyS0 quiet \
			mitigations=off tsc=reliable clocksource=tsc no_timer_check net.ifnames=0 systemd.getty_auto=no \
			systemd.default_timeout_start_sec=300 systemd.wants=control.service" &
}

# run_job NAME NETWORK DOCKER LISTEN [MORE] starts a web server that answers with the job's name.
run_job() {
	script="echo $1 >/local/index.html; trap exit TERM; /bin/busybox httpd -f -h /local -p $4 & wait"
	NOMAD_CLI_SHOW_HINTS=0 nomad job run -detach - >/dev/null <<-END
		job "$1" {
		  group "app" {
		    network {
		      $2
		    }
		    restart {
		      attempts = 1
		      delay    = "5s"
		    }
		    reschedule {
		      delay          = "5s"
		      delay_function = "constant"
		    }
		    service {
		      name = "$1"
		      port = "http"
		      check {
		        type     = "http"
		        path     = "/"
		        interval = "10s"
		        timeout  = "9s"
		      }
		    }
		    task "httpd" {
		      driver = "docker"
		      config {
		        image   = "busybox:local"
		        command = "/bin/busybox"
		        args    = ["sh", "-c", "$script"]
		        $3
		      }
		      logs { disabled = true }
		      ${5:-}
		    }
		  }
		}
	END
}

# shellcheck disable=SC2016 # Nomad fills these in
run_jobs() {
	run_job on-host 'port "http" {}' 'network_mode = "host"' '${NOMAD_ADDR_http}'
	run_job on-docker 'port "http" { to = 80 }' 'ports = ["http"]' 80
	run_job on-cni 'mode = "bridge"
		port "http" { to = 80 }' '' 80
	run_job consumer 'port "http" {}' 'network_mode = "host"' '${NOMAD_PORT_http}' 'template {
		destination = "local/upstreams"
		data        = "{{ range service \"on-docker\" }}{{ .Address }}:{{ .Port }} {{ end }}"
	}'
}
