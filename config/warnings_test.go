package config

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatLoadsButIsNotMeantGetsAWarning(t *testing.T) {
	for text, want := range map[string]string{
		`service { name = "a", id = "a//b" }`:                         `c.hcl:2: Consul can't remove "a//b" again`,
		`service { name = "../a" }`:                                   `Consul can't remove "../a" again`,
		`service { name = "a", check { id = "/c", ttl = "1s" } }`:     `Consul can't remove "/c" again`,
		`network "wan" { interface = "eth1,eth0" }`:                   `write a list: ["eth1", "eth0"]`,
		`consul { address = "http://127.0.0.1:8500/?token=s3cret" }`:  `c.hcl:2: consul.address: what follows the ? is not used`,
		`consul { address = "unix:///run/consul.sock?token=s3cret" }`: `put a token in token_file`,
	} {
		c, err := Parse([]Source{{"c.hcl", minimal + text}}, Flags{})
		require.NoError(t, err, text)
		require.Len(t, c.Warnings, 1, text)
		assert.Contains(t, fmt.Sprint(c.Warnings), want)
		assert.NotContains(t, fmt.Sprint(c.Warnings, c.Registrar), "s3cret")
	}

	c, err := Parse([]Source{{"c.hcl", minimal + `service { name = "a", id = "a/b c/", check { ttl = "1s" } }`}}, Flags{})
	require.NoError(t, err)
	assert.Empty(t, c.Warnings)
}
