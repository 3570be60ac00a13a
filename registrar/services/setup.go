package services

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// Settings is what the operator decides.
type Settings struct {
	Consul   consul.Settings
	Follow   Follow
	Declared []Declared
	// Forward is nil unless ports are to be forwarded.
	Forward *Forwarding
	// SyncInterval is how often the agent is compared in full. It is 30 seconds if left out.
	SyncInterval time.Duration
	// ProxyAddress is where Registrar.Proxy is served, for messages. It is empty if it is not.
	ProxyAddress string
}

const defaultSyncInterval = 30 * time.Second

// Follow says which registrations follow a binding.
type Follow struct {
	// Exclude holds patterns for a service's ID or name, in which only * and ? are special.
	Exclude []string
	// ForgetAfter is how long a former address is remembered once nothing uses it.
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
	AddressMark = plan.AddressMark
	HostMark    = plan.HostMark
)

// A Setup is Settings made ready for use.
type Setup struct {
	settings Settings
	agent    *consul.Client
	plan     plan.Settings
	writes   *rate.Limiter
}

// NewSetup reads the token and certificates that settings name. It keeps the
// connections of previous, which may be nil, where they still fit.
func NewSetup(settings Settings, previous *Setup) (*Setup, error) {
	if previous == nil {
		previous = &Setup{}
	}
	c := settings.Consul
	client, err := consul.New(c, previous.agent)
	if err != nil {
		return nil, err
	}
	s := &Setup{settings: settings, agent: client, plan: plan.Settings{
		Declared: map[string]plan.Declaration{}, Exclude: settings.Follow.Exclude, Inherited: settings.Follow.Inherited,
		ForgetAfter: settings.Follow.ForgetAfter, SyncInterval: cmp.Or(max(settings.SyncInterval, 0), defaultSyncInterval),
		ProxyAddress: settings.ProxyAddress, ConfigDirs: c.ConfigDirs, HasToken: client.Token() != "", WritesPerSecond: c.MaxWritesPerSecond,
	}}
	if settings.Forward != nil {
		s.plan.Forwards, s.plan.ForwardExclude = true, settings.Forward.Exclude
	}
	for i, d := range settings.Declared {
		service, err := definition.FromConfig(d.Definition)
		if err != nil {
			return nil, fmt.Errorf("declared service %d: %w", i+1, err)
		}
		s.plan.Declared[service.ID] = plan.Declaration{Binding: d.Binding, Service: withTrimmedTokens(service).WithToken(client.Token())}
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
func (s *Setup) Client() *consul.Client { return s.agent.Aside }

// withTrimmedTokens drops the line break that a token brings along from a file or a heredoc.
func withTrimmedTokens(s definition.Service) definition.Service {
	s.Token = strings.TrimSpace(s.Token)
	if s.Sidecar != nil {
		s.Sidecar = new(withTrimmedTokens(*s.Sidecar))
	}
	for i, c := range s.Checks {
		s.Checks[i].Token = strings.TrimSpace(c.Token)
	}
	return s
}
