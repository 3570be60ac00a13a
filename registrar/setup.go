package registrar

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/time/rate"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// Settings is what the operator decides.
type Settings struct {
	Consul       Consul
	Follow       Follow
	Declared     []Declared
	SyncInterval time.Duration
	// ProxyAddress is where Registrar.Proxy is served, for messages. It is empty if it is not.
	ProxyAddress string
}

// Consul says how to reach the agent and its files. Where Consul has a
// CONSUL_* variable for an empty field, that is used.
type Consul struct {
	Address                                  string
	Token, TokenFile                         string
	CAFile, CertFile, KeyFile, TLSServerName string
	Namespace, Partition                     string
	// DataDir is asked of the agent when it is empty.
	DataDir    string
	ConfigDirs []string
	// MaxWritesPerSecond is 0 for no limit.
	MaxWritesPerSecond float64
}

// Follow says which registrations follow a binding.
type Follow struct {
	// From holds addresses that count as former ones of the default binding.
	From []netip.Addr
	// Exclude holds patterns for a service's ID or name, in which only * and ? are special.
	Exclude     []string
	ForgetAfter time.Duration
	// Inherited gives an address to a service that inherits a former one from the node.
	Inherited bool
}

// A Declared is a service that the registrar owns.
type Declared struct {
	// Binding names the binding whose address it gets.
	Binding string
	// Definition is a service as in Consul's JSON configuration files. Its strings may hold the two marks.
	Definition json.RawMessage
}

// In a Declared definition, these stand for the binding's address. HostMark puts IPv6 in brackets.
const (
	AddressMark = "\x00address\x00"
	HostMark    = "\x00host\x00"
)

// A Setup is Settings made ready for use.
type Setup struct {
	settings Settings
	agent    *agent.Client
	declared map[string]declaration
	writes   *rate.Limiter
}

// NewSetup reads the token and certificates that settings name. It keeps the
// connections of previous, which may be nil, where they still fit.
func NewSetup(settings Settings, previous *Setup) (*Setup, error) {
	if previous == nil {
		previous = &Setup{}
	}
	c := settings.Consul
	client, err := agent.New(agent.Settings{
		Address: c.Address, Token: c.Token, TokenFile: c.TokenFile, Namespace: c.Namespace, Partition: c.Partition,
		CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile, TLSServerName: c.TLSServerName,
	}, previous.agent)
	if err != nil {
		return nil, err
	}
	s := &Setup{settings: settings, agent: client, declared: map[string]declaration{}}
	for i, d := range settings.Declared {
		service, err := definition.FromConfig(d.Definition)
		if err != nil {
			return nil, fmt.Errorf("declared service %d: %w", i+1, err)
		}
		s.declared[service.ID] = declaration{d.Binding, service.WithToken(client.Token())}
	}
	switch c.MaxWritesPerSecond {
	case 0:
		s.writes = rate.NewLimiter(rate.Inf, 1)
	case previous.settings.Consul.MaxWritesPerSecond:
		s.writes = previous.writes // or else each reload would grant a write
	default:
		s.writes = rate.NewLimiter(rate.Limit(c.MaxWritesPerSecond), 1)
	}
	return s, nil
}

// NeedsClientCertificates reports that the agent sees our client certificate,
// so that the proxy refuses a TCP caller that shows no verified one.
func (s *Setup) NeedsClientCertificates() bool { return s.agent.HasCertificate }

// Client returns a client of the agent that calls with our token. It takes none of the registrar's connections.
func (s *Setup) Client() *api.Client { return s.agent.Library }

func (s *Setup) declaration(k key) (declaration, bool) {
	d, isDeclared := s.declared[k.id()]
	return d, isDeclared && !k.isCheck()
}

// plainGlob leaves path.Match only * and ?, and lets those match a slash.
var plainGlob = strings.NewReplacer(`\`, `\\`, `[`, `\[`, "/", "\x00")

// optOut says why the operator wants service left alone, if that is so.
func (s *Setup) optOut(k key, service definition.Service) string {
	if strings.EqualFold(service.Meta("readdress"), "ignore") {
		return `its meta has readdress = "ignore"`
	}
	for _, pattern := range s.settings.Follow.Exclude {
		if slices.ContainsFunc([]string{k.id(), service.Name()}, func(name string) bool {
			matches, _ := path.Match(plainGlob.Replace(pattern), strings.ReplaceAll(name, "/", "\x00"))
			return matches && name != ""
		}) {
			return fmt.Sprintf("follow.exclude has %q", pattern)
		}
	}
	return ""
}
