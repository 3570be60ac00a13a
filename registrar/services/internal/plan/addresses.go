package plan

import (
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// Callers says when each program last called the proxy.
type Callers struct {
	Last map[string]time.Time
	// Since is from when on Last is complete.
	Since time.Time
}

// An AddressUse is what a round has learned about the addresses in the history.
type AddressUse struct {
	// SeenAll says that every service on a binding's new address has been seen, so that any later one came with the binding.
	SeenAll bool
	// Nomads holds the addresses that Nomad believes its services to be on.
	Nomads []netip.Addr
	// Named holds those that must not be forgotten. It is nil if the agent may have services that were not seen.
	Named map[netip.Addr]bool
}

// Notes returns the host's notes, brought up to date.
func (u AddressUse) Notes(host follow.Host) follow.Notes {
	if u.SeenAll {
		host.Notes = host.Surveyed()
	}
	return host.UsedBy(NomadCaller, u.Nomads)
}

func (r Round) addressUse() (use AddressUse) {
	in := r.in
	use.SeenAll = !slices.ContainsFunc(r.busy, func(o observed) bool {
		return in.Host.History.Knows(definition.ParseAddr(o.live.Address())) && len(in.Memory[o.key].Record.Ties) == 0
	})
	for _, s := range r.services {
		for _, f := range s.fields {
			origin := definition.ParseAddr(f.Origin)
			if IsNomads(s.key.ID()) && !s.owner.contests && !slices.Contains(use.Nomads, origin) {
				use.Nomads = append(use.Nomads, origin)
			}
		}
	}
	if !in.Agent.Hidden.Any() {
		use.Named = r.namedAddresses()
	}
	return use
}

// namedAddresses returns those that the agent or a registration has, or that an owner who still calls has used.
func (r Round) namedAddresses() map[netip.Addr]bool {
	in := r.in
	named := map[netip.Addr]bool{in.Agent.Info.Address: true, in.Agent.Info.AddressOf(consul.BindAddr): true}
	note := func(fields []definition.Field, ties follow.Ties) {
		for _, f := range fields {
			named[f.Addr] = true
		}
		for _, t := range ties {
			named[definition.ParseAddr(t.Origin)] = true
		}
	}
	for _, o := range r.busy {
		note(o.addressFields, in.Memory[o.key].Record.Ties)
	}
	for _, s := range r.services {
		switch record := s.memory.Record; {
		case record.Doubted.IsValid(): // it would keep another machine's address in the history
		case s.declared != nil:
			note(slices.Concat(s.addressFields, s.declared.block.Service.Fields()), nil)
		case s.owner.usesProxy || record.Proxied || s.kind == KindFile: // its owner still has the address that it gave
			note(s.addressFields, record.Ties)
		default:
			note(s.addressFields, nil)
		}
	}
	for addr, n := range in.Host.Notes {
		named[addr] = named[addr] || slices.ContainsFunc(n.Callers, r.stillCalls)
	}
	return named
}

func (r Round) stillCalls(caller string) bool {
	in := r.in
	if caller == NomadCaller {
		return in.Nomad.UsesProxy() && !r.nomadLost
	}
	lately := in.Now.Add(-max(nomadSilence, 2*in.Settings.SyncInterval))
	return in.Settings.ProxyAddress != "" && (in.Callers.Last[caller].After(lately) || in.Callers.Since.After(lately))
}
