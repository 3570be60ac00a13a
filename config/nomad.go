package config

import (
	"cmp"

	"github.com/readdress/readdress/registrar/agents"
)

func (c *Config) setNomad(n node) (any, error) {
	c.Nomad = &agents.NomadSettings{}
	_, err := withMeans(&c.Nomad.Means, schema{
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
