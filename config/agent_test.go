package config

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheAgentBlock(t *testing.T) {
	load := func(text string) (*Config, error) {
		return Load(Flags{Path: folder(t, "a.hcl", text), Interface: []string{"eth0"}})
	}

	c, err := load("agent {}\nclose_dead_connections = true")
	require.NoError(t, err)
	require.Equal(t, &Agent{AddressFile: "/etc/consul.d/zz-readdress.json"}, c.Agent)
	require.True(t, c.CloseDeadConnections)

	c, err = load(`Agent { address_file = "zz.json", restart = ["sv", "restart", "consul"], allow_public = true }`)
	require.NoError(t, err)
	file := filepath.Join(filepath.Dir(c.Sources[0].Path), "zz.json")
	require.Equal(t, &Agent{AddressFile: file, Restart: []string{"sv", "restart", "consul"}, AllowPublic: true}, c.Agent)

	_, err = load("agent { restart = [] }")
	require.ErrorContains(t, err, "a.hcl:1")
	require.ErrorContains(t, err, "must name a program")
}
