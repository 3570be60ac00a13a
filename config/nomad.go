package config

import (
	"cmp"

	"github.com/readdress/readdress/registrar/nomad"
)

// Nomad says how to reach this host's Nomad agent, and whether to move it.
type Nomad struct {
	nomad.Settings
	Move bool
	Means
}

func (c *Config) setNomad(n node) (any, error) {
	c.Nomad = &Nomad{}
	_, err := c.Nomad.Means.with(schema{
		"move":            into(&c.Nomad.Move, node.boolean),
		"address":         into(&c.Nomad.Address, c.agentAddress),
		"token":           into(&c.Nomad.Token, node.text),
		"token_file":      into(&c.Nomad.TokenFile, node.path),
		"ca_file":         into(&c.Nomad.CAFile, node.path),
		"cert_file":       into(&c.Nomad.CertFile, node.path),
		"key_file":        into(&c.Nomad.KeyFile, node.path),
		"tls_server_name": into(&c.Nomad.TLSServerName, node.text),
	}).read(n)
	return nil, cmp.Or(err, n.excludes("token", "token_file"))
}
