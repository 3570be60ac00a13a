package config

import "github.com/readdress/readdress/registrar/agents"

func (c *Config) setAgent(n node) (any, error) {
	return withMeans(&c.Agent.Means, schema{
		"placeholder":  into(&c.Agent.Placeholder, node.boolean),
		"enabled":      into(&c.Agent.Enabled, node.boolean),
		"allow_public": into(&c.Agent.AllowPublic, node.boolean),
		"allow_server": into(&c.Agent.AllowServer, node.boolean),
	}).read(n)
}

// withMeans adds the keys of m to a block's.
func withMeans(m *agents.Means, s schema) schema {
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

// Agents returns the settings of the agents' loop. Each call makes another, which the loop takes for a reload.
func (c *Config) Agents() *agents.Settings {
	return &agents.Settings{
		Consul: c.Agent, Nomad: c.Nomad, ClosesConnections: c.CloseDeadConnections, NeedsClosing: c.AsksToClose || c.Etcd != nil,
		SyncInterval: c.Registrar.SyncInterval, ConfigDirs: c.Registrar.Consul.ConfigDirs, ProxyAddress: c.Proxy.Address,
	}
}
