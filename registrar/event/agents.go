package event

// The agents, and their connections.
const (
	AddressFileWritten Kind = "address file written"
	ConnectionsClosed  Kind = "dead connections closed"
	PlaceholderMade    Kind = "placeholder made"
	PlaceholderRemoved Kind = "placeholder removed"
	ServerHeld         Kind = "holding the Consul server stopped"
	MoveWasSlow        Kind = "the move of the Consul agent was slow"
	ServersFound       Kind = "servers found by name"
	NomadReloading     Kind = "reloading the Nomad agent"
)

// AgentKinds are those that Consul's agent and Nomad's each have.
type AgentKinds struct{ Restarting, RollingBack, Moved, NotMoved Kind }

// OfAgent returns those of "Consul" or "Nomad".
func OfAgent(title string) AgentKinds {
	return AgentKinds{
		Restarting:  Kind("restarting the " + title + " agent"),
		RollingBack: Kind("starting the " + title + " agent on its old address again"),
		Moved:       Kind(title + " agent moved"),
		NotMoved:    Kind("the " + title + " agent was not moved"),
	}
}
