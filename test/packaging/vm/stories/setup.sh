# shellcheck shell=sh
# One box with the servers of Consul and Nomad and a running job, and a Consul client on far.

start_far -retry-join 10.0.0.10 -retry-interval 1s
start_consul consul.service /etc/consul.d /opt/consul 'server = true' 'bootstrap_expect = 1'

ln -s /media/nomad /usr/bin
useradd --system nomad
install -d -o nomad -g nomad /etc/nomad.d /opt/nomad
# The fingerprinters on the denylist would call cloud metadata addresses.
cat >/etc/nomad.d/nomad.hcl <<-'END'
	data_dir             = "/opt/nomad"
	disable_update_check = true
	server {
	  enabled          = true
	  bootstrap_expect = 1
	}
	client {
	  enabled           = true
	  cpu_total_compute = 4000
	  options = {
	    "driver.allowlist"     = "raw_exec"
	    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
	  }
	}
	plugin "raw_exec" {
	  config { enabled = true }
	}
END
printf '[Service]\nExecStart=/usr/bin/nomad agent -config /etc/nomad.d\nKillMode=process\nKillSignal=SIGINT\nRestart=on-failure\n' \
	>/etc/systemd/system/nomad.service
systemctl daemon-reload
systemctl start nomad

# run_job NAME starts a task that listens on NOMAD_IP alone.
run_job() {
	cat >/tmp/job.hcl <<-END
		job "$1" {
		  group "app" {
		    network {
		      port "http" {}
		    }
		    service {
		      name = "$1"
		      port = "http"
		      check {
		        type     = "tcp"
		        interval = "10s"
		        timeout  = "5s"
		      }
		    }
		    task "httpd" {
		      driver = "raw_exec"
		      config {
		        command = "/bin/busybox"
		        args    = ["httpd", "-f", "-h", "/media", "-p", "\${NOMAD_ADDR_http}"]
		      }
		    }
		  }
		}
	END
	eventually nomad job run -detach /tmp/job.hcl
}
fetch() { far curl -fsS -o /dev/null "$(far curl -fsS "127.0.0.1:8500/v1/catalog/service/$1" | jq -r '.[0] | "\(.ServiceAddress):\(.ServicePort)"')/common.sh"; }
tasks() { curl -fsS 127.0.0.1:4646/v1/job/app/allocations | jq -c 'map([.ID, .ClientStatus, .TaskStates.httpd.StartedAt])'; }
host() {
	find /etc -name '*readdress*' -exec find {} \; | sort -u | xargs ls -ld --time-style=+
	find /etc/readdress.d -type f -exec cksum {} +
	systemctl is-active readdress.service readdress.socket readdress-agent.socket || true
	property nomad MainPID
}

run_job app
eventually serves app 10.0.0.10
running=$(tasks)
dpkg --install /media/readdress.deb | tail -n 2
untouched=$(host)

step "A dry run changes nothing, and nor does a no"
readdress setup --dry-run
echo n | not readdress setup
equals "$untouched" host

step "A failure leaves the host as it was"
systemd-run --quiet --unit squatter busybox httpd -f -p 127.0.0.1:8550
says 'as it was' readdress setup --yes
systemctl stop squatter
equals "$untouched" host
echo 'no_such_key = 1' >/etc/nomad.d/broken.hcl
says 'nomad config validate' readdress setup --yes
rm /etc/nomad.d/broken.hcl
equals "$untouched" host
equals '' ls -A /var/lib/readdress
not test -e /var/lib/readdress-agent

step "setup makes the host ready with no task restarted, and a second run changes nothing"
echo y | says ^Done readdress setup
eventually readdress status
readdress status
equals "$running" tasks
ready=$(host && property readdress MainPID)
says 'nothing to change' readdress setup --yes
equals "$ready" eval 'host && property readdress MainPID'

step "The box survives a renumbering with its allocation, and serves a new job"
survives 10.0.0.10 10.0.0.20 web filed app
eventually fetch app
eventually readdress status
run_job later
eventually serves later 10.0.0.20
fetch later
equals "$running" tasks
equals 2 starts consul.service
equals 3 starts nomad.service
not test -e /opt/nomad/server/raft/peers.json

step "Removal stops for a Nomad that it can't restart safely"
mkdir /etc/systemd/system/nomad.service.d
printf '[Service]\nKillMode=mixed\n' >/etc/systemd/system/nomad.service.d/kill.conf
systemctl daemon-reload
says 'restart Nomad first' dpkg --remove readdress
systemctl is-active readdress.socket
rm -r /etc/systemd/system/nomad.service.d
systemctl daemon-reload

step "It stops for a service that Nomad would put back on its old address"
says 'of the job app is on 10.0.0.20, and its owner would put it back on 10.0.0.10' dpkg --remove readdress

step "Forced, it leaves a Nomad that works, and a purge leaves no file"
says "no longer calls" env READDRESS_REMOVE_ANYWAY=1 dpkg --purge readdress
equals '' find /etc /var/lib -name '*readdress*'
equals "$running" tasks
run_job last
eventually serves last 10.0.0.20
