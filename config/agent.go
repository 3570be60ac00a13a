package config

// Agent says how to give the Consul agent another address.
type Agent struct {
	// Enabled is false if the agent must never be restarted.
	Enabled bool
	Means
	// AllowPublic lets an agent on a private address go to a public one.
	AllowPublic bool
	// AllowServer lets a server be moved that has peers.
	AllowServer bool
}

// Means says how an agent is moved. What is left empty is found out from how it was started.
type Means struct {
	// AddressFile is a file that the agent loads after all its others.
	AddressFile string
	// Restart returns once the agent has been started again.
	Restart []string
}

func (c *Config) setAgent(n node) (any, error) {
	return c.Agent.Means.with(schema{
		"enabled":      into(&c.Agent.Enabled, node.boolean),
		"allow_public": into(&c.Agent.AllowPublic, node.boolean),
		"allow_server": into(&c.Agent.AllowServer, node.boolean),
	}).read(n)
}

// with adds the keys of m to a block's.
func (m *Means) with(s schema) schema {
	s["address_file"] = into(&m.AddressFile, node.path)
	s["restart"] = into(&m.Restart, func(n node) ([]string, error) {
		command, err := listOf(node.text)(n)
		if err == nil && (len(command) == 0 || command[0] == "") {
			err = n.errorf(`must name a program, as in ["/usr/local/bin/restart-agent"]`)
		}
		return command, err
	})
	return s
}
