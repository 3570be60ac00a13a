package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMarkOrTableThatCannotWorkIsRefused(t *testing.T) {
	for setting, want := range map[string]string{
		"mark = 0":          "one of its 32 bits",
		"mark = 3":          "one of its 32 bits",
		"mark = 4294967296": "one of its 32 bits",
		"route_table = 254": "the kernel's own tables",
		"route_table = 1.5": "whole number",
	} {
		_, err := Parse([]Source{{"/etc/readdress.hcl", minimal + "forward { " + setting + " }"}}, Flags{})
		require.ErrorContains(t, err, want, setting)
		require.ErrorContains(t, err, "readdress.hcl:2")
	}
}
