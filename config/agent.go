package config

// DefaultAddressFile is in the folder that Consul's own packages load, and sorts last there.
const DefaultAddressFile = "/etc/consul.d/zz-readdress.json"

// Agent says how to give the Consul agent another address.
type Agent struct {
	// AddressFile is a file that Consul loads after all its others.
	AddressFile string
	// Restart returns once the agent has been started again. If it is nil, readdress-agent.socket is asked.
	Restart []string
	// AllowPublic lets an agent on a private address be bound to all addresses, though the host has a public one.
	AllowPublic bool
}

func (c *Config) setAgent(n node) (any, error) {
	c.Agent = &Agent{AddressFile: DefaultAddressFile}
	_, err := schema{
		"address_file": into(&c.Agent.AddressFile, node.path),
		"restart":      into(&c.Agent.Restart, listOf(node.text)),
		"allow_public": into(&c.Agent.AllowPublic, node.boolean),
	}.read(n)
	if err == nil && n.has("restart") && (len(c.Agent.Restart) == 0 || c.Agent.Restart[0] == "") {
		err = n.child("restart").errorf(`must name a program, as in ["/usr/local/bin/restart-consul"]`)
	}
	return nil, err
}
