package problem

// Nomad's own agent.
var (
	NomadIsOnGone       = nomadAddress.harm("Nomad's agent is on {address}, which no longer works; a server there gives up its clients, and replaces their allocations", "{next_step}")
	NomadGivesGone      = nomadAddress.harm("Nomad gives new allocations {address}, which no longer works, so a task that binds it can't start", "{next_step}")
	NomadAdvertisesGone = nomadAddress.warning("Nomad advertises its API on {address}, which no longer works", "{next_step}")
	NomadLeaving        = nomadAddress.warning("Nomad is on {address}, but the services are moving or have moved to {new_address}", "before {address} goes, {next_step}")

	NomadNetworkUnmatched = nomadAddress.harm(`Nomad's host_network "{name}" has the cidr {cidr}, in which this host no longer has an address, so no job that uses it can start here`,
		"give that block an interface, or a cidr that holds {address}, and restart Nomad")
	NomadNetworkOnShadow = nomadAddress.harm(`Nomad's host_network "{name}" gives new allocations {address}, which this host keeps only for a forward`,
		"give that block an interface in place of the cidr {cidr}, and restart Nomad")

	ConsumersWouldRestart = nomadTemplates.warning("the move would restart these tasks, since their templates list a service of this host: {tasks}",
		`move when they may restart, or give those templates change_mode = "signal"`)
	NomadStarts     = nomadAPI.warning("Nomad is starting, and has yet to answer", "wait, or see its log")
	NomadRestarting = nomadMove.harm("readdress is restarting Nomad on {address}", cureWait)
	NomadStuck      = nomadMove.harm("Nomad can't be moved: {cause}", "{correction}")
	NomadNotMoved   = nomadMove.warning("after a change of address, Nomad would give new allocations the old one. readdress would not restart it, since {cause}", "{correction}")
	NomadUnwatched  = nomadMove.warning("Nomad runs here, but the config has no nomad block. After a change of address, new allocations would get the old one, and nothing would say so",
		"run `readdress setup`, or add nomad { move = true }")

	NomadDown = nomadDown.harm("Nomad's servers no longer hear from this client, so they replace its allocations", "see that this host reaches their RPC port, and see Nomad's log")
)

// Obstacles to the move of Nomad's agent.
var (
	NomadMoveOff  = obstacle("nomad.move is off", "set nomad.move = true and run `readdress reload`; or, at each change, put the new interface and address in Nomad's config and restart it")
	NomadDrains   = obstacle("it has drain_on_shutdown, so a restart would stop its allocations", "take that out of its config; or, at each change, drain the node and restart Nomad")
	NomadHasPeers = obstacle("it is a server with peers, which would be without its vote for minutes",
		"after a change, put the new address in its config, restart it alone, and wait about 3 minutes until "+
			"`nomad operator raft list-peers` has it as a voter. Only servers that have lost their quorum need a peers.json")
	NomadWouldRestartTasks = obstacle("a restart renders their templates again, and so would restart these tasks: {tasks}",
		"run `readdress move-agent --force` when they may restart. Once the old address has gone, run `nomad node eligibility -disable -self` until then, since new allocations get that address")
	NomadTasksUnknown = obstacle("it is not known whether a restart would restart tasks: {error}", "mend that, or run `readdress move-agent --force`")
	NomadAwaits       = obstacle("{what} has yet to answer again", "wait a few seconds, or mend the other problems in `readdress status`")
)
