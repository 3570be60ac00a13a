# shellcheck shell=sh
# A host that ran the last release with one line, and has been renumbered under it.

start_far -server -bootstrap
start_consul consul.service /etc/consul.d /opt/consul 'retry_join = ["10.0.0.2"]'
start_readdress /media/last-release.deb
eventually readdress status
survives 10.0.0.10 10.0.0.20 web filed
eventually readdress status
address_file=$(cat /etc/consul.d/zz-readdress.json)

step "The upgrade keeps the state and the address file, restarts no agent, and gives the sandbox its /etc"
pid=$(property readdress MainPID)
dpkg --force-confold --install /media/readdress.deb >/dev/null
not equals "$pid" property readdress MainPID
systemctl is-active readdress.service readdress-agent.socket readdress-names.path
eventually readdress status
equals stale_file eval 'readdress status --json | jq -r ".warnings[].code"'
says '10\.0\.0\.10.*10\.0\.0\.20' readdress history
equals "$address_file" cat /etc/consul.d/zz-readdress.json
equals 2 starts consul.service
nsenter --mount --target "$(property readdress MainPID)" getent -s files passwd readdress

step "The host then survives another renumbering"
survives 10.0.0.20 10.0.0.30 web filed
eventually readdress status
equals 3 starts consul.service
