package launch

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFlagsAreReadAsTheAgentReadsThem(t *testing.T) {
	for line, want := range map[string]CommandLine{
		"-config-dir=/etc/consul.d/ --config-file conf/a.json -ui": {Places: []string{"/etc/consul.d", "/srv/conf/a.json"}},
		"-server -bind 10.0.0.1 -client=0.0.0.0 -encrypt secret": {
			IsServer: true, Flags: map[string]Flag{"bind_addr": {"-bind", "10.0.0.1"}, "client_addr": {"-client", "0.0.0.0"}},
		},
		"-server=false -dev -config-format hcl":      {IsDev: true, Format: "hcl"},
		`-hcl bind_addr="10.0.0.2" -bind 10.0.0.1`:   {Flags: map[string]Flag{"bind_addr": {"-hcl", "10.0.0.2"}}},
		`-hcl encrypt="secret" -retry-join 10.0.0.9`: {},
	} {
		got := parseCommandLine(Consul, strings.Fields(line), "/srv")
		if len(got.Flags) == 0 {
			got.Flags = nil
		}
		assert.Equal(t, want, got, line)
	}
}

func TestNomadsClientFlagIsNoAddress(t *testing.T) {
	got := parseCommandLine(Nomad, strings.Fields("-client -config /etc/nomad.d -network-interface eth0"), "/")

	assert.Equal(t, CommandLine{
		Places: []string{"/etc/nomad.d"}, IsClient: true, Flags: map[string]Flag{"client.network_interface": {"-network-interface", "eth0"}},
	}, got)
}

func TestTheUnitIsTheOutermostService(t *testing.T) {
	for cgroups, want := range map[string]string{
		"0::/system.slice/consul.service\n":                                           "consul.service",
		"0::/system.slice/system-consul.slice/consul@dc1.service\n":                   "consul@dc1.service",
		"12:cpuset:/\n1:name=systemd:/system.slice/discovery.service\n":               "discovery.service",
		"0::/user.slice/user-1000.slice/user@1000.service/app.slice/consul.service\n": "user@1000.service",
		"0::/system.slice/docker-0123.scope\n":                                        "",
	} {
		assert.Equal(t, want, serviceIn(cgroups), cgroups)
	}
}
