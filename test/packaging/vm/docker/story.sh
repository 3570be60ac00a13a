# shellcheck shell=sh
# A host with Docker and DHCP, from setup to removal, as a client on another host sees it.
# A step that goes wrong is noted, and the story goes on, so that it always prints every count before it judges.
# boot.sh runs this as process 1 of its own namespaces.

# shellcheck source=test/packaging/vm/docker/world.sh
. media/docker/world.sh

jobs='on-host on-docker on-cni consumer'
began=$(date +%s)

step() {
	echo "$1" >step.draft && mv step.draft step
	echo "--- $(date -u +%T) $1: $2"
}

fault() { echo "$(cat step): $*" | tee -a faults && false; }

# operator COMMAND types it on box, where it must succeed.
operator() {
	printf '$ %s\n' "$1"
	box "$1" || fault "this failed: $1"
}

# answers ADDRESS succeeds if each job's last 20 calls were answered from there.
answers() {
	for job in $jobs; do
		answered=$(grep " $(cat step) $job " calls | tail -n 20 | grep -c " ok $1:")
		[ "$answered" = 20 ] || { echo "$job does not answer on $1" && return 1; }
	done
}

# settle ADDRESS ends a step: the jobs answer there, and status is green.
settle() {
	within 600 answers "$1" || fault "not every job answers on $1"
	within 120 box 'readdress status' || fault "status is not green"
	cat answer
	note_tasks
	within 300 answers "$1" || fault "a job has stopped answering on $1"
}

# note_tasks writes down since when each job's task has run.
note_tasks() {
	curl -fsS $NOMAD_ADDR/v1/allocations | jq -r --arg step "$(cat step)" \
		'.[] | select(.ClientStatus == "running") | "\($step) \(.JobID) \(.ID)/\(.TaskStates.httpd.StartedAt)"' >>tasks
}

start() {
	set -e
	step start "The host boots, and runs its jobs"
	touch faults calls
	start_router
	start_consul
	start_nomad
	start_box
	within 900 box true
	box 'sh -e /media/docker/box.sh'
	run_jobs
	for job in $jobs; do within 900 is_listed "$job"; done
	# shellcheck disable=SC2086 # one argument for each job
	./caller $jobs >calls &
	within 600 answers 10.1.0.10
	step before "The client calls each job, and readdress is not there yet"
	within 600 answers 10.1.0.10
	note_tasks
	set +e
}

is_listed() {
	curl -fsS -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" "127.0.0.1:8500/v1/health/service/$1?passing" | jq -e 'length > 0'
}

# network LINK SETTINGS has networkd take those for the link.
network() { operator "printf '[Match]\\nName=$1\\n$2\\n' >/etc/systemd/network/$1.network; networkctl reload"; }

set_up() {
	step setup "readdress is installed and set up, and the move is rehearsed"
	operator 'dpkg --install /media/readdress.deb >/dev/null'
	# shellcheck disable=SC2016 # box expands it
	operator 'CONSUL_HTTP_TOKEN=$(cat /media/readdress.token) readdress setup --yes' || exit
	settle 10.1.0.10
	operator 'readdress plan --interface static:10.2.0.10'
	cp answer plan
}

runbook() {
	step 1-add "eth1 gets a lease on the new network"
	network eth1 '[Network]\nDHCP=ipv4\n[DHCPv4]\nRouteMetric=2000'
	within 120 box 'ip address show eth1 | grep 10.2.0.10' || fault "eth1 has no lease"
	operator 'readdress plan --interface eth1'
	cat answer >>plan
	settle 10.1.0.10

	step 2-move "The services and the agents move"
	operator "sed -i 's/\"eth0\"/\"eth1\"/' /etc/readdress.d/*.hcl"
	operator 'readdress reload'
	operator 'readdress move-agent'
	settle 10.2.0.10

	step 3-remove "eth0 gives up its lease"
	operator 'readdress can-remove 10.1.0.10'
	network eth0 '[Link]\nRequiredForOnline=no'
	within 120 box '! ip address show eth0 | grep 10.1.0.10' || fault "eth0 still has its address"
	settle 10.2.0.10
}

new_lease() {
	step lease "DHCP gives eth1 another address"
	lease 10.2.0.20
	settle 10.2.0.20
}

reboot() {
	boot=$(box 'cat /proc/sys/kernel/random/boot_id')
	step reboot "The host reboots, and gets a third"
	operator 'systemd-run --quiet --on-active 1 --timer-property AccuracySec=1s systemctl reboot'
	within 300 is_down || fault "the host does not go down"
	lease 10.2.0.30
	within 900 box "[ \$(cat /proc/sys/kernel/random/boot_id) != $boot ]" || fault "the host does not come back"
	within 900 is_listed on-host || fault "no job comes back"
	# Nomad 1.6 starts a task again without setting its CNI network up. The operator does what status says.
	box 'readdress status'
	grep -A 1 '^!' answer | grep -o 'alloc stop [0-9a-f-]*' | while read -r _ _ id; do nomad alloc stop -detach "$id"; done
	settle 10.2.0.30
	operator 'readdress history'
}

is_down() { ! box true; }

remove() {
	step refusal "Removal stops, since the agents' own files name eth0"
	if box 'dpkg --purge readdress'; then fault "removal did not stop"; fi
	cp answer harms
	grep -q eth0 harms || fault "removal does not name eth0"
	settle 10.2.0.30

	step cures "The operator corrects those, and replaces the allocations that removal named"
	operator 'sed -i s/eth0/eth1/ /etc/consul.d/consul.hcl /etc/nomad.d/nomad.hcl'
	for job in $jobs; do
		if grep -q "$job" harms; then nomad job restart -reschedule -yes "$job" >/dev/null || fault "$job is not replaced"; fi
	done
	settle 10.2.0.30

	step removal "Removal goes through"
	operator 'dpkg --purge readdress'
	# shellcheck disable=SC2016 # box expands it
	operator '! find /etc /var/lib -name "*readdress*" | grep .'
	within 600 answers 10.2.0.30 || fault "not every job answers"
	# Nomad compares its services with Consul's every 30 s, and would put an old address back then.
	sleep 40
	answers 10.2.0.30 || fault "a job has stopped answering"
	note_tasks
}

# count prints a row for each step and job. "absent" is a call that found no healthy instance, and "wrong" one that
# reached another job. Both count as failed.
count() {
	awk '
		FILENAME == "tasks" { if (seen[$2] && seen[$2] != $3) restarted[$1 " " $2] = "yes"; seen[$2] = $3; next }
		$2 == "start" { next }
		!($2 in known) { known[$2]; steps[++n] = $2 }
		{ calls[$2 " " $3]++; outcome[$2 " " $3, $4]++ }
		END {
			row = "%-9s %-10s %6s %7s %7s %6s  %s\n"
			printf row, "STEP", "JOB", "CALLS", "FAILED", "ABSENT", "WRONG", "RESTARTED"
			for (s = 1; s <= n; s++) for (j = 1; j <= split(jobs, job); j++) {
				k = steps[s] " " job[j]
				printf row, steps[s], job[j], calls[k] + 0, calls[k] - outcome[k, "ok"], outcome[k, "absent"] + 0,
					outcome[k, "wrong"] + 0, k in restarted ? "yes" : "no"
			}
		}' jobs="$jobs" tasks calls
}

# judge prints each row that breaks a promise. plan names a task that a move would restart as JOB/TASK.
judge() {
	named=$(for job in $jobs; do if grep -q "$job/httpd" plan; then printf '%s ' "$job"; fi; done)
	echo "plan named: ${named:-no job}" >&2
	awk -v named=" $named" '
		NR == 1 { next }
		$3 == 0 { print $1 ": " $2 " was never called" }
		$6 > 0 { print $1 ": " $6 " calls to " $2 " reached another job" }
		index(named, " " $2 " ") { next }
		$1 ~ /^[123]-/ && $4 > 0 { print $1 ": " $4 " calls to " $2 " failed, which plan did not name" }
		$1 != "reboot" && $1 != "cures" && $7 == "yes" { print $1 ": " $2 " was restarted, which plan did not name" }' counts
	# Only the consumer has a template. A plan that named every job would excuse everything.
	[ "$named" = "consumer " ] || echo "plan should name the consumer, and no other job"
}

keep_logs() {
	box 'journalctl --no-pager -o short-precise' >journal.log
	rm -rf "$LOGS" && mkdir -p "$LOGS" && cp ./*.log calls "$LOGS"
	echo "Each call, and the logs, are in $LOGS"
}

trap keep_logs EXIT
start
set_up
runbook
new_lease
reboot
remove

echo "--- $(consul version | head -n 1), $(nomad version | head -n 1), $(($(date +%s) - began)) s"
count | tee counts
judge >>faults
cat faults
if [ -s faults ]; then echo FAIL && exit 1; fi
echo PASS
