package problem

// The codes, most urgent first. A code that ends a line is one from which the first may only follow.
var (
	hostIsCopy         = code("host_is_copy", "Another machine runs this node on its old address, as the original of a copied VM does")
	agentAddressGone   = code("agent_address_gone", "The Consul agent's own address has left the host, or its link has no carrier")
	deadRoute          = code("dead_route", "The route to the servers leads over a link without carrier")
	agentMove          = code("agent_move", "A restart of the Consul agent is under way, has failed, or would fail")
	placeholderLeft    = code("placeholder_left", "The node that stood in during a restart may still be in the catalog after 90 s")
	nodeFailed         = code("node_failed", "A server takes the node for failed, or does not know it", agentAddressGone, deadRoute, agentMove)
	serversUnreachable = code("servers_unreachable", "The agent gets no answer from a server", agentAddressGone, deadRoute, agentMove)
	catalogDiffers     = code("catalog_differs", "The catalog has disagreed with the agent for 10 s", agentAddressGone, agentMove, nodeFailed)
	agentUnreachable   = code("agent_unreachable", "The Consul agent does not answer, or answers with errors", hostIsCopy, agentAddressGone, agentMove)
	netlink            = code("netlink", "The host's network can't be read, so no change of address is seen")
	noAddress          = code("no_address", "A binding has no usable address. Registrations stay as they are", netlink)
	state              = code("state", "The state can't be saved, is from a newer release, or was damaged")
	notServed          = code("not_served", "A service answered on an address that is gone, or through a forward, and does not on its new one")
	vanished           = code("service_vanished", "The agent lost a service while a change of address kept it out")
	checkCritical      = code("check_critical", "A check that was healthy before a change is critical after it, or one that passed now warns", agentAddressGone, noAddress)
	checkStale         = code("check_stale", "A check's output still names the old address, as a script's or a host name's may")
	addressGone        = code("address_gone", "A service's address has left the host, and no binding had it")
	acl                = code("acl", "readdress's token is missing, refused, or can't read everything")
	dataDir            = code("data_dir", "Consul's `data_dir` can't be read or watched")
	configDirs         = code("config_dirs", "Consul's own files can't be read, so the services in them can't move")
	inherited          = code("inherited", "Services with no address of their own use the agent's, and that is the old one", agentAddressGone)
	nomadAddress       = code("nomad_address", "Nomad's agent uses an address that does not work, or that the services have left")
	nomadMove          = code("nomad_move", "A restart of Nomad is under way or has failed, or nothing would move it")
	nomadDown          = code("nomad_down", "Nomad's servers have given this client up", nomadAddress, nomadMove)
	nomadDirect        = code("nomad_direct", "Nomad does not use the proxy, so its services can't move")
	nomadAllocation    = code("nomad_allocation", "An allocation needs an old address, and can't follow")
	nomadPort          = code("nomad_port", "Nomad has given a moved allocation's port to another, and one of them is kept from clients")
	forward            = code("forward", "A forward can't be made, or kept right")
	etcd               = code("etcd", "etcd does not answer, or refuses readdress", noAddress)
	etcdKey            = code("etcd_key", "A key in etcd names a lost address and stays there, can't be rewritten, or has left its workload behind")
	config             = code("config", "The config on disk was refused, a token or certificate can't be read, or a setting is unlikely to be meant")
	listener           = code("listener", "The proxy, the metrics or the control socket is not served")

	agentNotMoved       = code("agent_not_moved", "Nothing would move the Consul agent if its address went", agentAddressGone)
	agentAddressLeaving = code("agent_address_leaving", "The services are on a new address, and the agent is still on the old one", agentAddressGone)
	agentRestart        = code("agent_restart", "A restart of the agent would be slow, leave a gap, or lose a token")
	agentMoveSlow       = code("agent_move_slow", "Why the agent's last move took long")
	slowCheck           = code("slow_check", "A script check would keep its service out for one interval after a restart of the agent")
	wrongNetwork        = code("wrong_network", "A server answers from the old address, but not from the new one")
	deadConnections     = code("dead_connections", "The connections of a lost address would stay open")
	consulConfigStale   = code("consul_config_stale", "The address file is removed, and Consul's own files name an address that is gone")
	clusterUnknown      = code("cluster_unknown", "The token may not ask how the servers see the node")
	nextHolder          = code("next_holder", "A new service is on an address that has left the host, and may be another machine's")
	boundToAddress      = code("bound_to_address", "A workload listens on one address alone")
	fixedAddress        = code("fixed_address", "A script check or a proxy's setting names an address of this host, and a move leaves it as it is")
	forwarded           = code("forwarded", "A workload is reached through a forward, and could not start again on its old address")
	tooSlow             = code("too_slow", "At `max_writes_per_second`, Consul could delete services before their turn")
	staleFile           = code("stale_file", "A file of Consul's has the old address")
	reverting           = code("reverting", "An owner has put the old address back")
	ownerAddress        = code("owner_address", "A moved service's ID, tags or meta name the old address, which its owner may have published elsewhere too")
	duplicate           = code("duplicate", "A moved service was registered again under a new ID")
	unwatched           = code("unwatched", "Consul's `data_dir` could not be watched during the last move")
	nomadTemplates      = code("nomad_templates", "A move would restart tasks whose templates list a service that moves")
	nomadAPI            = code("nomad_api", "Nomad can't be asked", nomadAddress, nomadMove, nomadDown)
)

// The daemon itself.
var (
	NetlinkDown = netlink.harm("the host's network can't be read, so no change of address is seen: {error}",
		"allow readdress AF_NETLINK sockets and enough open files; it keeps trying")
	NoAddress = noAddress.harm("{binding} has no usable address: {reason}",
		"check the link and its DHCP, or select another; registrations stay as they are, and `readdress resolve` shows the candidates")

	StateUnsaved    = state.harm("the state can't be saved, so nothing is moved: {error}", cureDisk)
	LastGoodUnsaved = state.harm("the last good config can't be saved: {error}", cureDisk)
	HistoryUnsaved  = state.warning("the history of changes is not saved: {error}", cureDisk)
	StateUnusable   = state.harm("the state is unusable, so nothing is moved: {error}",
		"install the readdress that wrote it, or correct state_dir, or move state.json away; then restart readdress")
	StateDamaged = state.harm("part of the state was corrupt, and readdress has rebuilt what it could; the damaged part is kept as {files}",
		"if a service is on an address that has gone, add that to follow.from; then delete what was kept")

	ConfigRefused         = config.harm("config refused: {error}", "the config from before is still in use; "+cureConfig)
	ConfigBrokenAtStart   = config.harm("config refused: {error}", "the last good config is in use, to keep the proxy up; "+cureConfig)
	CredentialsUnreadable = config.harm("running without Consul credentials: {error}", "make the file readable for readdress's user; readdress keeps trying")
	ConfigDoubtful        = config.warning("{finding}", "{correction}")

	ProxyDown     = listener.harm("proxy is not listening: {error}", curePort)
	TelemetryDown = listener.harm("telemetry is not listening: {error}", curePort)
	ControlDown   = listener.harm("control socket is not listening: {error}", cureDisk)
	ProxyClosed   = listener.harm("the proxy refuses every caller: {error}",
		"set proxy.cert_file, key_file and ca_file, so that callers can show a certificate, or listen on a unix socket")
	SocketUnused = listener.harm("a socket from systemd is not served: {error}",
		"make proxy.listen and readdress.socket's ListenStream the same, or disable readdress.socket")
)

const (
	cureDisk   = "make state_dir writable, or free space there; readdress keeps trying"
	cureConfig = "correct it, check with `readdress validate`, and run `readdress reload`"
	curePort   = "free the address, or correct the setting and run `readdress reload`; readdress keeps trying"
)
