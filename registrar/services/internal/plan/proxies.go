package plan

import (
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// Unless it is told otherwise, a sidecar or gateway listens on the address in its registration, so the guard
// would wait for it for ever. Envoy listens on the new one once that is registered; Consul's built-in proxy does not.

// rebindWithin is how long Envoy is given for that, before the guard takes the registration back.
const rebindWithin = 3 * time.Second

// A Rebind is a move that a proxy was expected to follow.
type Rebind struct {
	To    netip.Addr `json:"to"`
	Since time.Time  `json:"since"`
	// Failed says that it did not, so that the move is not tried again.
	Failed bool `json:"failed,omitempty"`
}

// proxyOn returns the sidecar or gateway of s that takes this port's address from its registration.
func (s tracked) proxyOn(port uint16) (_ definition.Service, found bool) {
	for _, part := range s.live.Parts() {
		if part.BindsRegisteredAddress() && slices.Contains(part.Fields()[0].Ports(), port) {
			return part, true
		}
	}
	return definition.Service{}, false
}

// withRebinding sets Rebinds on the fields that Envoy serves.
func (in *Input) withRebinding(s tracked) tracked {
	tried := s.memory.Record.Rebind
	s.fields = slices.Clone(s.fields)
	for i, f := range s.fields {
		switch proxy, found := s.proxyOn(f.Port); {
		case !found || tried.To == f.Goal && tried.Failed:
		case tried.To != f.Goal || f.At != f.Goal:
			s.fields[i].Rebinds = proxy.IsGateway() || in.Agent.ServesEnvoy
		case in.Now.Before(s.rebindsBy()):
			s.fields[i].Rebinds = true
			s.look = s.look.by(s.rebindsBy())
		}
	}
	return s
}

func (s tracked) rebindsBy() time.Time {
	return later(s.memory.Record.Rebind.Since, s.memory.WrittenAt).Add(rebindWithin)
}

// rebindAfter returns what to remember once the guard has spoken.
func (in *Input) rebindAfter(s tracked, guard follow.GuardResult) Rebind {
	tried := s.memory.Record.Rebind
	for _, f := range s.fields {
		switch _, isProxys := s.proxyOn(f.Port); {
		case !isProxys:
		case f.Rebinds && f.At != f.Goal && f.Goal.IsValid() && !guard.Held():
			return Rebind{To: f.Goal, Since: in.Now}
		case f.Rebinds || guard.Hold.Unknown || tried.To != f.Goal || !f.Goal.IsValid():
			return tried
		case guard.Held() || len(s.memory.Record.Forwarding.Forwards) > 0:
			tried.Failed = true
			return tried
		}
	}
	return Rebind{}
}

// proxyBindCure is empty unless a sidecar or gateway on this port binds its registered address.
func (s tracked) proxyBindCure(port uint16) string {
	switch proxy, found := s.proxyOn(port); {
	case !found:
		return ""
	case proxy.IsGateway():
		return "a gateway listens on its registered address, so give it 0.0.0.0 as its bind_address: -bind-address, or envoy_gateway_bind_addresses in proxy.config"
	default:
		return `a proxy listens on its registered address: for Envoy, set bind_address = "0.0.0.0" in its proxy.config; Consul's built-in proxy ignores that, so stop it for a moment`
	}
}
