package setup

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/nomad"
)

// An api is an agent's, as its block in the config and its own command's variables describe it.
type api struct {
	title, block string
	// variables holds the one for each of the block's keys.
	variables map[string]string
	// tokenVariable may hold a token, which needs policy.
	tokenVariable, policy string
	isDenied              func(error) bool
	hasToken              func(*config.Config) bool
}

var (
	consulAPI = api{
		title: "Consul", block: "consul",
		variables: map[string]string{
			"address": "CONSUL_HTTP_ADDR", "ca_file": "CONSUL_CACERT", "cert_file": "CONSUL_CLIENT_CERT", "key_file": "CONSUL_CLIENT_KEY",
			"tls_server_name": "CONSUL_TLS_SERVER_NAME",
		},
		tokenVariable: "CONSUL_HTTP_TOKEN", policy: consulPolicy(), isDenied: consul.IsDenied,
		hasToken: func(c *config.Config) bool { return c.Registrar.Consul.Token+c.Registrar.Consul.TokenFile != "" },
	}
	nomadAPI = api{
		title: "Nomad", block: "nomad",
		variables: map[string]string{
			"address": "NOMAD_ADDR", "ca_file": "NOMAD_CACERT", "cert_file": "NOMAD_CLIENT_CERT", "key_file": "NOMAD_CLIENT_KEY",
			"tls_server_name": "NOMAD_TLS_SERVER_NAME",
		},
		tokenVariable: "NOMAD_TOKEN", policy: nomadPolicy, isDenied: nomad.IsDenied,
		hasToken: func(c *config.Config) bool { return c.Nomad != nil && c.Nomad.Token+c.Nomad.TokenFile != "" },
	}
)

const nomadPolicy = `this policy:
  agent { policy = "read" }
  node { policy = "read" }
  namespace "*" { capabilities = ["read-job"] }`

// consulPolicy goes by the host's name, which is Consul's default for the node's. Only a token could tell for sure.
func consulPolicy() string {
	node, _ := os.Hostname() // the text says what it stands for
	return fmt.Sprintf(`this policy, if the node is called %[1]s:
  agent %[1]q { policy = "write" }
  session %[1]q { policy = "read" }
  node_prefix "" { policy = "read" }
  service_prefix "" { policy = "read" }
  node %[2]q { policy = "write" }`, node, consul.PlaceholderName(node))
}

// takeEnvironment removes the agents' variables and returns them. The daemon will not have them, so setup must not get by on them.
func takeEnvironment() map[string]string {
	taken := map[string]string{}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "CONSUL_") || strings.HasPrefix(name, "NOMAD_") {
			taken[name] = value
			_ = os.Unsetenv(name) // the name is valid
		}
	}
	return taken
}

// reach adds to the draft what it takes for ask to succeed: the operator's variables, one of the addresses, and a token.
func (s *survey) reach(ctx context.Context, a api, addresses []string, ask func(context.Context, *config.Config) error) error {
	try := func() error {
		ctx, cancel := context.WithTimeout(ctx, askLimit)
		defer cancel()
		return ask(ctx, s.draft.config())
	}
	err := try()
	if err != nil && !a.isDenied(err) {
		s.offerVariables(a)
		for _, address := range addresses {
			s.draft.offer("Its API does not listen on loopback.", fmt.Sprintf("%s { address = %q }", a.block, address))
		}
		err = try()
	}
	if !a.isDenied(err) || a.hasToken(s.draft.config()) {
		return err
	}

	token := s.environment[a.tokenVariable]
	if token != "" {
		s.Found = append(s.Found, fmt.Sprintf("%s needs a token, and readdress gets the one in %s.", a.title, a.tokenVariable))
	} else if token, err = s.askSecret(fmt.Sprintf("%s needs a token with %s\nToken:", a.title, a.policy)); err != nil {
		return fmt.Errorf("%w; give the token on standard input, or in %s", err, a.tokenVariable)
	}
	if err := s.draft.offerToken(a.block, token); err != nil {
		return err
	}
	return try()
}

func (s *survey) offerVariables(a api) {
	for _, key := range slices.Sorted(maps.Keys(a.variables)) {
		value := s.environment[a.variables[key]]
		if value == "" || key == "address" && !isOnThisHost(value) {
			continue
		}
		if strings.HasSuffix(key, "_file") {
			value, _ = filepath.Abs(value) // the agent's client reports a wrong one
		}
		s.draft.offer("From "+a.variables[key]+".", fmt.Sprintf("%s { %s = %s }", a.block, key, quote(value)))
	}
}

// isOnThisHost is false for the address of a server, which operators often keep in their shell.
func isOnThisHost(address string) bool {
	if strings.Contains(address, "?") { // a query may hold a token
		return false
	}
	addr := hostOf(address)
	return strings.HasPrefix(address, "unix://") || addr.IsLoopback() || addr.IsValid() && netwatch.IsLocal(addr)
}

// hostOf returns the IP address in a URL or in HOST:PORT. It is zero for any name but localhost.
func hostOf(address string) (addr netip.Addr) {
	if addr, err := netip.ParseAddr(address); err == nil {
		return addr
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	if u, err := url.Parse(address); err == nil && u.Hostname() == "localhost" {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	} else if err == nil {
		addr, _ = netip.ParseAddr(u.Hostname())
	}
	return addr
}
