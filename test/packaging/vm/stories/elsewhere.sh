# shellcheck shell=sh
# A bound client with another unit name, other folders, and SIGINT to stop it.

start_far -server -bootstrap
mkdir /etc/systemd/system/discovery.service.d
printf '[Service]\nKillSignal=SIGINT\nRestart=always\n' >/etc/systemd/system/discovery.service.d/stop.conf
start_consul discovery.service /etc/discovery /srv/discovery 'retry_join = ["10.0.0.2"]'

step "Folders that the sandbox hides are warned of, and do not stop the agent's move"
start_readdress /media/readdress.deb
eventually says /etc/discovery readdress status
renumber 10.0.0.10 10.0.0.20
eventually says '"Addr":"10.0.0.20"' far curl -fsS 127.0.0.1:8500/v1/agent/members
equals 2 starts discovery.service
equals consul stat -c %U /etc/discovery/zz-readdress.json

step "setup shows them, and then the services follow too"
readdress setup --yes
eventually serves web 10.0.0.20
eventually serves filed 10.0.0.20
eventually readdress status
survives 10.0.0.20 10.0.0.30 web filed
eventually readdress status
equals 3 starts discovery.service

step "A unit that only supervises the agent is warned of, and never restarted"
systemctl stop discovery
systemd-run --quiet --unit supervisor -p User=consul sh -c 'consul agent -config-dir /etc/discovery; true'
eventually says 'agent\.restart' readdress status
renumber 10.0.0.30 10.0.0.40
eventually says 'does not restart Consul' readdress status
equals 1 starts supervisor.service
