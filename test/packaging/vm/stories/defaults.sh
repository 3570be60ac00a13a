# shellcheck shell=sh
# A bound client, laid out as by HashiCorp's package, and a config of one line.

start_far -server -bootstrap
start_consul consul.service /etc/consul.d /opt/consul 'retry_join = ["10.0.0.2"]'
systemd-run --quiet --unit dependent -p Requires=consul.service -p After=consul.service sleep infinity
dependent=$(property dependent MainPID)

step "With one line set, status has nothing to warn of, and the daemon has one capability"
start_readdress /media/readdress.deb
eventually readdress status
readdress status
readdress status --json | jq -e '.warnings | length == 0' >/dev/null
says 'CapBnd:.0+4$' cat "/proc/$(property readdress MainPID)/status"

step "The host survives a renumbering with one restart, and its dead connections are closed"
systemd-run --quiet --unit listener -p NetworkNamespacePath=/run/netns/far busybox nc -l -p 9000 -e sleep 1000
eventually says 9000 far ss -Htln
systemd-run --quiet --unit waiting curl 10.0.0.2:9000
eventually says 10.0.0.10 ss -Htn dport = 9000
kernel() { nft list ruleset && ip rule && ip -brief link | cut -d ' ' -f 1; }
untouched=$(kernel)
survives 10.0.0.10 10.0.0.20 web filed
eventually readdress status
equals 2 starts consul.service
equals success property consul Result
equals "$dependent" property dependent MainPID
equals '' ss -Htn dport = 9000
equals "$untouched" kernel
equals consul stat -c %U /etc/consul.d/zz-readdress.json

step "And another, with a folder that only root may write"
chown root /etc/consul.d
survives 10.0.0.20 10.0.0.30 web filed
eventually readdress status
equals 3 starts consul.service

step "An agent whose config does not validate is left running"
echo 'no_such_key = 1' >/etc/consul.d/broken.hcl
renumber 10.0.0.30 10.0.0.40
eventually says 'consul validate' readdress status
equals 3 starts consul.service

step "One that the operator has stopped stays so, and starts in the right place"
systemctl stop consul
rm /etc/consul.d/broken.hcl
eventually says 'start Consul' readdress status
sleep 10
equals 3 starts consul.service
systemctl start consul
eventually serves web 10.0.0.40

step "One that could not start on a new lease, as at a boot, is started once it can"
systemctl stop readdress consul
renumber 10.0.0.40 10.0.0.50
systemctl start consul
eventually equals failed property consul ActiveState
systemctl start readdress
eventually serves web 10.0.0.50
eventually readdress status

step "Removal stops the units, takes away the address file, and leaves the registrations"
says 'bind_addr .* is 10.0.0.10' dpkg --purge readdress
systemctl is-active readdress.service
READDRESS_REMOVE_ANYWAY=1 dpkg --purge readdress
not systemctl is-active readdress.service readdress-agent.socket
equals '' find /etc /var/lib /run -name '*readdress*' -not -path '/run/systemd/*'
serves web 10.0.0.50 >/dev/null
