# shellcheck shell=sh
# Runs in the virtual machine, and makes it a client of Consul and Nomad as their makers' guides and packages would.

printf '[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n' >/etc/systemd/network/eth0.network

useradd --system consul
ln -s /media/consul /media/nomad /usr/bin
mkdir -p /etc/consul.d /opt/consul /etc/nomad.d /opt/cni
ln -s /usr/lib/cni /opt/cni/bin

cp /media/consul.d/* /etc/consul.d
cat >/etc/consul.d/consul.hcl <<-'END'
	data_dir   = "/opt/consul"
	bind_addr  = "{{ GetInterfaceIP \"eth0\" }}"
	retry_join = ["10.0.0.2"]
	ca_file    = "/etc/consul.d/consul-agent-ca.pem"
	cert_file  = "/etc/consul.d/dc1-client-consul-0.pem"
	key_file   = "/etc/consul.d/dc1-client-consul-0-key.pem"
END
chown -R consul: /etc/consul.d /opt/consul

# The fingerprinters on the denylist would call cloud metadata addresses.
cp /media/nomad.d/* /etc/nomad.d
cat >/etc/nomad.d/nomad.hcl <<-'END'
	data_dir             = "/opt/nomad"
	disable_update_check = true
	client {
	  enabled           = true
	  servers           = ["10.0.0.2"]
	  network_interface = "eth0"
	  cpu_total_compute = 4000
	  options = {
	    "driver.allowlist"     = "docker"
	    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
	  }
	}
	telemetry { collection_interval = "60s" }
	plugin "docker" {
	  config {
	    infra_image = "busybox:local"
	    gc { image = false }
	  }
	}
END

# TimerSlackNSec is not HashiCorp's. It cuts an idle agent's CPU under emulation to a third.
cat >/etc/systemd/system/consul.service <<-'END'
	[Unit]
	Requires=network-online.target
	After=network-online.target
	[Service]
	Type=notify
	User=consul
	Group=consul
	ExecStart=/usr/bin/consul agent -config-dir=/etc/consul.d/
	ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
	KillMode=process
	KillSignal=SIGTERM
	Restart=on-failure
	LimitNOFILE=65536
	TimerSlackNSec=5ms
	[Install]
	WantedBy=multi-user.target
END
cat >/etc/systemd/system/nomad.service <<-'END'
	[Unit]
	Wants=network-online.target consul.service
	After=network-online.target consul.service
	[Service]
	ExecStart=/usr/bin/nomad agent -config /etc/nomad.d
	ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
	KillMode=process
	KillSignal=SIGINT
	Restart=on-failure
	RestartSec=2
	LimitNOFILE=65536
	TasksMax=infinity
	OOMScoreAdjust=-1000
	TimerSlackNSec=5ms
	[Install]
	WantedBy=multi-user.target
END

echo br_netfilter >/etc/modules-load.d/bridge.conf
systemctl --quiet enable systemd-networkd containerd docker consul nomad
systemctl start systemd-networkd
# On a slow machine, Consul 1.7 with ACLs may panic as it starts. Its unit tries again.
systemctl start --no-block consul
systemctl start docker

# shellcheck disable=SC2046 # one argument for each library
tar -ch /bin/busybox $(ldd /bin/busybox | grep -o '/[^ ]*') 2>/dev/null |
	docker import --change 'CMD ["/bin/busybox", "sleep", "1000000"]' - busybox:local >/dev/null
systemctl start nomad
