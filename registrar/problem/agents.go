package problem

// The Consul agent's own address.
var (
	AgentAddressGone = agentAddressGone.harm("the Consul agent's own address, {address}, is gone from this host, so the cluster drops this node whatever is registered", "{next_step}")
	AgentAddressDown = agentAddressGone.harm("the Consul agent's own address, {address}, does not work on {link}, so the cluster drops this node whatever is registered", "{next_step}")

	AgentNotMoved  = agentNotMoved.warning("nothing would move the Consul agent if {address} went, since {cause}; the node would drop out of the cluster with all its services", "{correction}")
	AgentLeaving   = agentAddressLeaving.warning("the Consul agent's own address is {address}, but the services are moving or have moved to {new_address}", "before {address} goes, {next_step}")
	ListenersLeave = agentAddressLeaving.warning("when the Consul agent moves, it stops listening on {listeners}", "point whatever calls it there at the new address")
	OwnConfigStale = consulConfigStale.warning("readdress has removed its address file, and {faults}", "correct that before Consul is restarted")
	AgentUnsaved   = state.warning("what is known of the agents is not saved, so a new start of readdress could not move them: {error}", cureDisk)

	GoodbyeDenied = agentRestart.warning("readdress's token may not make the Consul agent say goodbye, so after a change of address the node could be out for 40 s",
		`give the token agent "{node}" { policy = "write" }`)
	GoodbyeImpossible = agentRestart.warning("the Consul agent is bound to {address}, and could not say goodbye once that is gone ({error}), so the node would be out for about 40 s",
		"run readdress from its package or as root, on a kernel with NAT in nftables")
	TokenForgotten = agentRestart.warning("Consul's files give the agent no token, and a restart would lose one that was set through the API",
		"set acl.enable_token_persistence = true in Consul's config, restart it, and set the token again")
	TokenOutdated         = agentRestart.warning("Consul refuses the agent token in its files, which the agent would have again after a restart", cureToken)
	DefaultTokenForgotten = agentRestart.warning("the agent's default token is not the one in Consul's files, so after a restart DNS and other calls without a token would lose it",
		"put it in Consul's files as acl.tokens.default; or set acl.enable_token_persistence = true, restart Consul, and set it again")
	CommandMayLackRights = agentRestart.warning("agent.restart runs as readdress's user, without sudo, and so may lack the right to restart Consul; until it has worked once, the agent's goodbye is left to its signal",
		cureCommand)
	PlaceholderDenied = agentRestart.warning("readdress's token may not make the node {placeholder}, so this node's services would be absent while its agent restarts",
		`give the token node "{placeholder}" { policy = "write" }`)
	MoveHasGap         = agentRestart.warning("clients will find none of this node's services for {time} while its agent restarts, since {cause}", "move at a quiet time, or {correction}")
	ServersHaveNoNames = agentRestart.warning("this server's retry_join has no DNS names, so if most servers were renumbered at once, they would need a person to find each other",
		"put a DNS name for each server in retry_join, on every agent; readdress then brings them together by itself")
	WANAddressStale = agentAddressLeaving.warning("the Consul agent advertises {address} to other datacenters, which the binding {binding} no longer has",
		"put the new address in Consul's advertise_addr_wan, and restart Consul; readdress never gives an agent a static: address")
	ClientsKnowOldAddress = agentRestart.warning("this is the only Consul server. After a move readdress brings its clients back, but their own retry_join may still name {address}",
		"give their retry_join a DNS name for this host, so that they find it after a restart of their own")
	SessionsWouldEnd = agentRestart.warning("a restart of the Consul agent would end these sessions, and release their locks: {sessions}",
		"let their owners hand over, or run `readdress move-agent --force`")
	MoveWasSlow = agentMoveSlow.warning("the move of the Consul agent to {address} took {time}, because {cause}; the servers then refuse a node on a new address for 30 s",
		"nothing for now; `readdress reload` clears this")
)

// A move of the Consul agent.
var (
	AgentRestarting   = agentMove.harm("readdress is restarting the Consul agent on {address}", cureWait)
	AgentRestartHangs = agentMove.harm("the restart of the Consul agent seems to hang: it is not on {address} after {time}", cureHang)
	AgentHeld         = agentMove.harm("the Consul server is held stopped, since {cause}, and its return would stop the cluster's writes", "wait: readdress starts it at {time}")
	AgentJoining      = agentMove.harm("the Consul servers have yet to take the agent on {address}", cureWait)
	AgentRefused      = agentMove.harm("the Consul servers refuse the agent on {address} until it has been failed for 30 s: {cause}",
		"wait: readdress then has it join again, and restarts it once more if need be")
	AgentStartsSlowly    = agentMove.harm("the Consul agent is starting on {address}, and has yet to answer", "wait, or see its log; readdress gives it 3 minutes")
	ServerLacksWAN       = agentMove.harm("the Consul server is back, but has yet to meet the servers of the other datacenters", cureWait)
	MaintenanceUnguarded = agentMove.harm("a service in maintenance may pass for healthy for some seconds, since its barrier could not be added: {error}",
		"give readdress's token service:write on it, or have its owner register it with a valid token")
	PlaceholderLeft = placeholderLeft.harm("the catalog may still have the node {placeholder}, with copies of this node's services that no check looks after",
		"start the Consul agent, and readdress removes it; or run `{command}` on another host")
	HostIsCopy = hostIsCopy.harm("another machine runs the node {node} on {address}, so this one is a copy of it, and readdress moves nothing",
		"give this machine a node name and a data_dir of its own, and empty readdress's state_dir; or stop the original")
	AgentSyncing   = agentMove.harm("since the change of address, the servers lack a service, or a check has yet to pass again", cureWait)
	ServerNotVoter = agentMove.harm("the Consul server is back, but is not yet a healthy voter again", "wait up to a minute, and do not move another server before")
	AgentStuck     = agentMove.harm("the Consul agent can't be moved: {cause}", "{correction}")

	AgentWouldStick = agentMove.warning("readdress would not be able to move the Consul agent: {cause}", "{correction}")
	AgentUnheard    = agentMove.warning("the Consul servers still gossip with the agent on {address}, since {cause}; when that address goes, the node is out for about 40 s",
		"correct that, and restart Consul")
)

// Obstacles to the move of an agent. Each becomes the cause and the correction of one of the problems above.
var (
	NotEnabled   = obstacle("agent.enabled is false", "take that out of readdress's config, and run `readdress reload`")
	NoSupervisor = obstacle("{program} is not the main process of a system unit that readdress may restart",
		"set {block}.restart to a command that restarts it; or run it as a systemd unit, and readdress from its package or as root")
	RestartMissing = obstacle("{block}.restart: {error}", "name a program that readdress may run")
	RootPartFails  = obstacle("{error}", "see `journalctl -u 'readdress*'`; readdress keeps trying")

	FixedByFlag      = obstacle("its flag {flag} is {value}, and a flag wins over every file", "take the flag off its command line, set {key} in its config instead, and restart it")
	FixedByLaterFile = obstacle("{file} sets {key}, and is loaded after {address_file}", "rename that file, or move the key, so that it is loaded earlier")
	NoConfigFolder   = obstacle("its config names the address in {key}, and it loads no folder that an address file could be put in",
		"add an empty folder to the end of its command line, with -config-dir for Consul or -config for Nomad, and restart it")
	AddressFileTaken      = obstacle("{error}", "make {block}.address_file a file of its own, or leave that setting out")
	AddressFileUnwritable = obstacle("{address_file} can't be written: {error}", "see that {program}'s user, or readdress's for a file that its config names, may write {folder}")
	AddressFileNotLoaded  = obstacle("{address_file} has no effect, since {program} does not load it", "leave {block}.address_file out, or put it in a -config-dir, with a name that ends in .json")
	OutsideAllowedCIDRs   = obstacle("it refuses to start on an address outside {cidrs}", "take serf_lan_allowed_cidrs out of {source}, unless it has every network that this host may move to")
	CannotStart           = obstacle("it could not start again, since {fault}", "correct that setting")
	ConfigInvalid         = obstacle("`{command}` fails ({error}), so it could not start again", "run that command, and correct what it reports")
	BinaryMissing         = obstacle("its program, {binary}, can't be found, so it could not start again", "install it there again, or restart the agent from where it is now")
	DevMode               = obstacle("it runs with -dev, and a restart would lose all that it has", "run it with a data_dir, and without -dev")
	UnitKillsTasks        = obstacle("a restart of {unit} would end Nomad's tasks too", "set KillMode=process in that unit, as HashiCorp's own has it")
	WouldBePublic         = obstacle("it is on the private address {address}, and {new_address} is public", "close its ports on that network, and set agent.allow_public = true")

	NoServerKnown   = obstacle("no Consul server has been seen yet, so a restarted agent would have none to join", "restart Consul on {address} by hand")
	NoServerAnswers = obstacle("no Consul server ({servers}) answers from {address}", "mend the routes, VLAN or firewall between {address} and the servers; readdress keeps trying")

	RestartFailed     = obstacle("its restart failed: {error}", "run the restart by hand, and mend what it reports; readdress keeps trying")
	RestartHung       = obstacle("its restart has not ended after {time}", cureHang)
	NotRestarted      = obstacle("its restart ended, but the same agent is still running", "make the restart command stop the agent and start it again; then run `readdress reload`")
	DoesNotStart      = obstacle("it has ended during its start", "its own log says why; readdress keeps trying")
	DoesNotAnswer     = obstacle("it does not answer {time} after its restart", "its own log says why; readdress keeps trying")
	ShuttingDown      = obstacle("it is shutting down", "start it again once it has ended")
	TokenRevoked      = obstacle("Consul refuses the agent token in its files, and with auto_encrypt it can't start without one", cureToken)
	StillOnOldAddress = obstacle("it is still on {address} after its restart, so the address file has no effect",
		"put the address file in a folder that it loads, and take any flag with an address or interface off its command line; then run `readdress reload`")
)

// Obstacles to the move of a Consul server that has peers.
var (
	ServerNotAllowed   = obstacle("it is a server with peers", "set agent.allow_server = true, or give a server an address that does not change")
	CommandLacksRights = obstacle("it is a server that would have left before agent.restart has shown that it may restart it, as readdress's user and without sudo", cureCommand)
	ServersMoveToo     = obstacle("the other servers have moved too, and gossip must first forget where this one was", cureWait)
	RaftUnreadable     = obstacle("it is a server, and the Raft configuration can't be read ({error})", `give readdress's token operator = "read", and see that the cluster has a leader`)
	TooFewServers      = obstacle("the cluster has {count} voters, so it would have no quorum while this one is away", "add servers until there are three; or restart this one by hand")
	ClusterUnhealthy   = obstacle("it is a server, and not all of the cluster's servers were healthy", "see `consul operator raft list-peers`, and bring the others back first")
	ServerMayNotLeave  = obstacle("it is a server, and readdress's token may not make it leave", `give the token agent "{node}" { policy = "write" }`)
	TurnDenied         = obstacle("it is a server, and readdress's token may not make the key {key}", `give the token key "{key}" { policy = "write" }`)
	NoLeader           = obstacle("it is a server, and the cluster takes no write ({error})", "see `consul operator raft list-peers`, and wait until the cluster has a leader")
	TurnTaken          = obstacle("the server {holder} has been moving since {time}", "wait; if it is no longer moving, run `consul kv delete {key}`")
	NoQuorum           = obstacle("too few of the other servers ({servers}) answer from {address} for a quorum, so it does not leave",
		"if they were renumbered too: on each of {names}, run `{restart}`; then on each but {node}, run `consul join {join}`")
)

// The rest of the cluster, as seen from here.
var (
	NodeFailed = nodeFailed.harm("the Consul servers take the node {node} for failed, so clients are sent to none of its services",
		"let the other agents reach {address} on port {port}, by TCP and UDP")
	NodeUnknown        = nodeFailed.harm("the Consul servers do not have the node {node} as a member", "see the agent's log; if it has not joined, run `consul join` with the address of a server")
	ServersUnreachable = serversUnreachable.harm("the Consul agent gets no answer from a server: {error}",
		"check this host's way to the servers, on their RPC and gossip ports, and the agent's log. If they have moved, run `consul join` with a new address; with names in retry_join, readdress does that")
	ServersMoved = agentMove.harm("the Consul servers are no longer where the agent knows them; their names now lead to {servers}",
		"wait up to a minute: readdress has the agent join them, and restarts it if that is not enough")
	CatalogDiffers = catalogDiffers.harm("Consul's catalog keeps disagreeing with the agent: {differences}",
		"the agent's log says why it can't sync: often the servers have no leader, or a token may not write the node or the service")
	DeadRoute = deadRoute.harm(`the route to the Consul servers, "{route}", leads over {link}, which has no carrier`,
		"have the kernel pass over such routes with `sysctl net.{family}.conf.all.ignore_routes_with_linkdown=1`, or remove this one with `ip route del {route}`")
	WrongNetwork = wrongNetwork.warning("a Consul server answers connections from {address}, but none answers from the new address, {new_address}",
		"check the VLAN, routes and firewall of {new_address} before {address} goes")
	ClusterUnknown = clusterUnknown.warning("readdress's token may not ask how the Consul servers see this node, so an outage could go unreported",
		"give the token agent:read and node:read on this node")

	ClosingOff         = deadConnections.warning("close_dead_connections is off: "+harmOfDeadConnections, "take close_dead_connections = false out of readdress's config")
	ClosingDenied      = deadConnections.warning("dead connections can't be closed, since readdress lacks CAP_NET_ADMIN: "+harmOfDeadConnections, "run readdress from its package, or as root")
	ClosingUnsupported = deadConnections.warning("the kernel does not close sockets ({error}): "+harmOfDeadConnections,
		"use a kernel that is built with CONFIG_INET_DIAG_DESTROY")
)

const (
	cureWait    = "wait a few seconds"
	cureToken   = "put a valid token in Consul's files, as acl.tokens.agent"
	cureCommand = "run Consul as a systemd unit and leave agent.restart out, so that readdress's root part restarts it"
	cureHang    = "make the restart command, agent.restart or nomad.restart, return once it has started the agent, and kill one that has not ended soon after SIGTERM"

	harmOfDeadConnections = "after a change of address, programs wait on them for minutes, and a Nomad client's allocations are replaced after about 20 s"
)

func obstacle(cause, correction string) Kind { return Kind{agentMove, Warning, cause, correction} }

// Because fills a kind whose only placeholders are an obstacle's cause and correction.
func (k Kind) Because(obstacle Problem) Problem { return k.With(obstacle.Message, obstacle.Cure) }
