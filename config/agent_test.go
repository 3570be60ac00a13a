package config

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/agents"
)

func TestTheAgentBlock(t *testing.T) {
	load := func(text string) (*Config, error) {
		return Load(Flags{Path: folder(t, "a.hcl", text), Interface: []string{"eth0"}})
	}

	c, err := load("")
	require.NoError(t, err)
	require.Equal(t, agents.ConsulSettings{Enabled: true, Placeholder: true}, c.Agent)
	require.True(t, c.CloseDeadConnections)

	c, err = load("agent { enabled = false, placeholder = false }\nclose_dead_connections = false")
	require.NoError(t, err)
	require.Zero(t, c.Agent)
	require.False(t, c.CloseDeadConnections)

	c, err = load(`Agent { address_file = "zz.json", restart = ["sv", "restart", "consul"], allow_public = true, allow_server = true }`)
	require.NoError(t, err)
	file := filepath.Join(filepath.Dir(c.Sources[0].Path), "zz.json")
	means := agents.Means{AddressFile: file, Restart: []string{"sv", "restart", "consul"}}
	require.Equal(t, agents.ConsulSettings{Enabled: true, Means: means, AllowPublic: true, AllowServer: true, Placeholder: true}, c.Agent)

	_, err = load("agent { restart = [] }")
	require.ErrorContains(t, err, "a.hcl:1")
	require.ErrorContains(t, err, "must name a program")
}
