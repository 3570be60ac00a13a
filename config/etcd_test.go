package config

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/etcd"
)

func parseEtcd(block, rest string) (*Config, error) {
	return Parse([]Source{{Path: "/c.hcl", Text: "etcd {\n" + block + "\n}\n" + rest}}, Flags{Interface: []string{"eth0"}})
}

func TestEtcdKeepsTheOutermostPrefixes(t *testing.T) {
	c, err := parseEtcd(`prefixes = ["/skydns/", "/services/web/", "/services/", "/skydns/"]`+"\n"+`endpoints = ["https://[2001:db8::2]:2379/", "etcd-2:2379"]`, "")
	require.NoError(t, err)
	require.Equal(t, &etcd.Settings{Prefixes: []string{"/services/", "/skydns/"}, Endpoints: []string{"https://[2001:db8::2]:2379", "etcd-2:2379"}}, c.Etcd)
}

func TestConsulIsOptionalUnlessSomethingAsksForIt(t *testing.T) {
	for rest, want := range map[string]bool{"": true, "consul {}": false, `service { name = "web" }`: false, `proxy { listen = "127.0.0.1:8501" }`: false} {
		c, err := parseEtcd(`prefixes = ["/"]`, rest)
		require.NoError(t, err)
		require.Equal(t, want, c.ConsulIsOptional, rest)
	}
}

func TestEtcdRefusesWhatCouldNotWork(t *testing.T) {
	const prefixes = "\n" + `prefixes = ["/"]`
	for block, want := range map[string]string{
		``:                "c.hcl:1: etcd.prefixes: must say where",
		`prefixes = [""]`: "c.hcl:2: etcd.prefixes",
		`endpoints = ["https://root:secret@etcd:2379"]` + prefixes:        "c.hcl:2: etcd.endpoints: each must be one",
		`endpoints = ["a:2379,b:2379"]` + prefixes:                        "each must be one",
		`endpoints = ["etcd"]` + prefixes:                                 "each must be one",
		`endpoints = ["http://a:2379", "https://b:2379"]` + prefixes:      "write https:// for each",
		`endpoints = ["http://a:2379"]` + "\nca_file = \"ca\"" + prefixes: "write https:// for each",
		`cert_file = "cert"` + prefixes:                                   "needs key_file",
	} {
		_, err := parseEtcd(block, "")
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
}
