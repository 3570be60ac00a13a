package problem

// Reading the Consul agent and its files.
var (
	AgentDown      = agentUnreachable.harm("{outage}", "start Consul; if it is running, correct consul.address or its TLS settings")
	AgentHangs     = agentUnreachable.harm("{outage}", "the agent is running but hangs: read its log, and restart it if that lasts")
	AgentThrottles = agentUnreachable.harm("{outage}", "raise the limits in Consul's configuration, or lower consul.max_writes_per_second")
	AgentFails     = agentUnreachable.harm("{outage}", "read the agent's log, and that of any proxy at consul.address")
	OutOfFiles     = agentUnreachable.harm("{outage}", "raise readdress's limit on open files")

	TokenRefused = acl.harm("Consul refuses readdress's token: {error}", "put a valid token in consul.token_file, and reload")
	TokenMissing = acl.harm("Consul has ACLs on and readdress has no token, so it lacks agent:read, and may not see every service",
		"set consul.token_file to a token with agent:write, node:read and service:read")
	TokenLacks = acl.harm("the token lacks {resource}:read, so {consequence}", `add {resource}_prefix "" { policy = "read" } to the policy of readdress's token`)

	DataDirClosed = dataDir.harm("Consul's data_dir can't be read ({error}), so these services can't be moved: {services}",
		"give readdress read access to it, as the packaged unit does, or set consul.data_dir to where readdress sees it")
	DataDirUnknown = dataDir.harm("Consul's data_dir has a file that readdress does not understand ({error}), so these services can't be moved: {services}",
		"have the owner register again, which rewrites that file; if that does not help, this Consul needs a newer readdress")
	DataDirUnwatched = dataDir.warning("Consul's data_dir can't be watched ({error}), so what others register is seen only at the next sync",
		"raise the sysctls fs.inotify.max_user_instances and max_user_watches, and restart readdress")
	MoveUnwatched = unwatched.warning("Consul's data_dir could not be watched during the last move ({error}), "+
		"so a service that its owner removed at that moment may have been brought back",
		"give readdress read access to the data_dir, or raise the fs.inotify sysctls; this ends with the next move")
	ConfigDirsUnreadable = configDirs.harm("Consul's own files can't all be read: {error}", "correct the file or consul.config_dirs, or give readdress read access")
	ConfigDirsHidden     = configDirs.warning("readdress can't read all that Consul loads ({error}), so any services that are defined there would not move",
		"let it read {paths}: under systemd, add that to BindReadOnlyPaths= with `systemctl edit readdress`")
)

// What a change of address has cost a service, or would.
var (
	NotServed           = notServed.harm("these services answered on an address that is gone, and do not answer on their new one: {services}", cureListen)
	AllocationNotServed = notServed.harm("these Nomad services answered on an address that is gone, and do not answer on their new one: {services}", cureReplace)
	Vanished            = vanished.harm("these services were healthy before the address changed, and have since vanished from the agent: {services}",
		"see that each workload runs, and have its owner register it again; if it is meant to be gone, this ends after 10 minutes")
	CheckCritical = checkCritical.harm("these checks were healthy before the address changed, and are failing now: {checks}",
		"look for the old address in each check's script and output, and in its service's config, certificate and firewall rules")
	CheckNotRun = checkCritical.harm("these checks count as critical since the Consul agent was restarted, and have yet to run again: {checks}",
		"wait: each runs within its interval")
	CheckStale = checkStale.harm("these checks still go to the old address, as their output shows: {checks}",
		"correct the script or host name that leads there; if there is none, remove the check and register it again")
	SlowCheck = slowCheck.warning("readdress can't run a script check early, so after a restart of the Consul agent these would be critical for up to {interval}: {checks}",
		"give them a shorter interval, if that outage is too long")
	AddressGone = addressGone.harm("these services are on an address that has left this host, and that readdress was not told to follow: {services}",
		"if that was client_interface's address, add it to follow.from; if it is another machine's now, add the service to follow.exclude; "+
			"otherwise have the owner register again, and add a network block for next time")
	Inherited = inherited.harm("services with no address of their own use {agent}: {services}",
		"run `readdress move-agent`, or set follow.inherited = true")
	NextHolder = nextHolder.warning("these services came after their address had left this host, so they may be another machine's, and stay there: {services}",
		"if one is another machine's, add it to follow.exclude; if it is this host's, it moves once its port answers here and not there")
	BoundToAddress = boundToAddress.warning("these services listen on one address alone, so clients would lose them if it changed: {services}",
		"have them listen on all addresses (for Envoy: bind_address in proxy.config), or add a forward block")
	FixedAddress = fixedAddress.warning("readdress never rewrites a script's arguments or a proxy's own settings, and these name an address that can change: {fields}",
		"put 127.0.0.1 there, or 0.0.0.0 where it is to listen, and register the service again")
	TooSlow = tooSlow.warning("if the address goes without notice, Consul may delete {count} of these services before their turn comes at {pace} writes a second: {services}",
		"raise consul.max_writes_per_second to {needed} or more, or raise deregister_critical_service_after")
)

// Owners that have not heard of a move.
var (
	NomadDirect = nomadDirect.harm("Nomad has not called readdress's proxy lately, and would undo a move, so its services can't be moved: {services}",
		"{proxy}, then restart Nomad; its tasks keep running")
	Reverting    = reverting.warning("the owners of these services have put the old address back, and each time clients get it for a moment: {services}", "{proxy}")
	OwnerUnaware = ownerAddress.warning("these services have moved, but their ID, tags or meta name the old address, and their owners may still give that to clients, as Vault does in redirects: {services}",
		"restart each owner that publishes its own address, with the new one in its config (for Vault: api_addr and cluster_addr)")
	StaleFile = staleFile.warning("{files}", "put the new address in each file, or leave the address out, and run `consul reload`")
	Duplicate = duplicate.warning("these services were moved, and their owners have registered the same name, address and port under a new ID: {services}", "run {commands}")

	AllocationStranded = nomadAllocation.harm("{address} has left this host, but {need}", "{replacement}")
	AllocationFixed    = nomadAllocation.warning("{need}", "{replacement}")
	PortTaken          = nomadPort.harm("Nomad has given port {port} to two allocations, on two addresses. It leads to {keeper}, so a critical check keeps clients from {other}",
		"give one of the jobs another port or host, or stop it; if the port is dynamic, run `nomad alloc stop {allocation}`")
	NomadUnasked = nomadAPI.warning("allocations that need an old address may be missing here: {error}", "start Nomad's client, or correct the nomad block or its token")
)

// Forwards.
var (
	ForwardsStranded = forward.harm("the kernel has forwards that readdress can neither keep right nor remove: {error}",
		cureForward+"; or remove them with `sudo readdress unforward`")
	ForwardsBroken = forward.harm("the kernel's rules for the forwards can't be written: {error}",
		"see that no other program uses the link readdress0 or forward.route_table, and that the kernel has NAT in nftables; readdress keeps trying")
	ForwardRefused      = forward.harm("no forward can be made for these services, since {reason}: {services}", cureListen)
	Forwarded           = forwarded.warning("these services are reached through a forward, and could not start again on their old address once that is gone: {services}", cureListen)
	AllocationForwarded = forwarded.warning("these Nomad services are reached through a forward, and could not start again on their old address once that is gone: {services}", cureReplace)
	ForwardsImpossible  = forward.warning("nothing can be forwarded: {error}", cureForward)
)

const (
	cureListen  = "restart each so that it listens on all addresses or on the new one (for Envoy: bind_address in proxy.config)"
	cureReplace = OnceNomadHasMoved + "replace each allocation: {commands}"
)

// OnceNomadHasMoved begins a cure that replaces allocations. A caller that can ask Nomad takes it out once that is so.
const OnceNomadHasMoved = "once Nomad is on the new address, "

// CureAddForward ends the cure for a service that is held.
const CureAddForward = "or add a forward block, and the kernel passes the port on"

const cureForward = "grant CAP_NET_ADMIN with the drop-in /usr/share/readdress/net-admin.conf and restart readdress, on Linux 5.2 or later with nftables"
