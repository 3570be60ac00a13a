# shellcheck shell=sh
# One Consul server of three, whose unit restarts it whenever it ends.

far ip address add 10.0.0.3/24 dev eth0
start_far -server -bootstrap-expect 3
systemd-run --quiet --unit third -p User=consul -p NetworkNamespacePath=/run/netns/far -p StateDirectory=third -p SyslogIdentifier=third \
	consul agent -node third -bind 10.0.0.3 -client 10.0.0.3 -data-dir /var/lib/third -hcl 'disable_update_check = true' \
	-server -bootstrap-expect 3 -retry-join 10.0.0.2 -retry-interval 1s
mkdir /etc/systemd/system/consul.service.d
printf '[Service]\nRestart=always\n' >/etc/systemd/system/consul.service.d/always.conf
eventually far curl -fsS 127.0.0.1:8500/v1/agent/self
start_consul consul.service /etc/consul.d /opt/consul 'server = true' 'bootstrap_expect = 3' 'retry_join = ["10.0.0.2"]'

votes() { far curl -fsS 127.0.0.1:8500/v1/operator/raft/configuration | jq -e --arg at "$1:8300" 'any(.Servers[]; .Address == $at and .Voter)'; }

step "After setup, it survives a renumbering with one restart"
dpkg --install /media/readdress.deb >/dev/null 2>&1
says allow_server readdress setup --yes
eventually far curl -fsS 127.0.0.1:8500/v1/operator/autopilot/health
eventually readdress status
survives 10.0.0.10 10.0.0.20 web
eventually votes 10.0.0.20
eventually readdress status
equals 2 starts consul.service

step "If its goodbye is not heard, it is held stopped, not failed, and is then started"
eventually far curl -fsS 127.0.0.1:8500/v1/operator/autopilot/health
eventually readdress status
far nft 'add table ip deaf; add chain ip deaf in { type filter hook input priority 0; }; add rule ip deaf in iifname eth0 th dport 8301 drop'
renumber 10.0.0.20 10.0.0.30
eventually equals inactive property consul ActiveState
far nft delete table ip deaf
says 'held stopped' readdress status
eventually serves web 10.0.0.30
eventually votes 10.0.0.30
equals 3 starts consul.service
