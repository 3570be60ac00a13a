# shellcheck shell=sh
# A host that ran the last release with one line, and with its hook for restarting Consul.

start_far -server -bootstrap
start_consul consul.service /etc/consul.d /opt/consul 'retry_join = ["10.0.0.2"]'
start_readdress /media/last-release.deb
cp /usr/share/readdress/restart-consul.hcl /etc/readdress.d
systemctl --quiet enable --now readdress-restart-consul.path
eventually readdress status
systemctl reload readdress

step "The upgrade starts the root part, takes away the hook's unit, and restarts no agent"
says 'Delete the hook' dpkg --force-confold --install /media/readdress.deb
systemctl is-active readdress.service readdress-agent.socket
equals '' systemctl list-units --all --no-legend 'readdress-restart*'
equals '' find /etc/systemd -xtype l -name 'readdress*'
eventually readdress status
equals 1 starts consul.service

step "The host then survives a renumbering"
survives 10.0.0.10 10.0.0.20 web filed
eventually readdress status
equals 2 starts consul.service
