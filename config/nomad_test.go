package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/nomad"
)

func TestNomadBlock(t *testing.T) {
	parse := func(text string) (*Config, error) { return Parse([]Source{{"/etc/c.hcl", minimal + text}}, Flags{}) }
	for text, want := range map[string]*agents.NomadSettings{
		``:         nil,
		`nomad {}`: {},
		`nomad {
			address         = "127.0.0.1:4646"
			token_file      = "token"
			ca_file         = "/ca.pem"
			cert_file       = "/cert.pem"
			key_file        = "/key.pem"
			tls_server_name = "client.global.nomad"
		}`: {Settings: nomad.Settings{Address: "127.0.0.1:4646", TokenFile: "/etc/token", CAFile: "/ca.pem", CertFile: "/cert.pem", KeyFile: "/key.pem", TLSServerName: "client.global.nomad"}},
	} {
		got, err := parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, got.Nomad, text)
	}
	_, err := parse(`nomad { address = "ftp://nomad" }`)
	assert.ErrorContains(t, err, "c.hcl:2: nomad.address")
	_, err = parse("nomad {\n token = \"a\"\n token_file = \"b\"\n}")
	assert.ErrorContains(t, err, "can't be set together with token_file")
}
