package plan

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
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
	// InUse holds those that must not be forgotten. It is nil if the agent may have services that were not seen.
	InUse map[netip.Addr]bool

	now         time.Time
	forgetAfter time.Duration
}

// Apply brings a history up to date.
func (u AddressUse) Apply(history follow.History) (changed bool) {
	changed = u.SeenAll && history.Settle()
	for _, addr := range u.Nomads {
		changed = history.UsedBy(NomadCaller, addr) || changed
	}
	if u.InUse == nil {
		return changed
	}
	return history.Forget(func(addr netip.Addr, _ follow.Known) bool { return u.InUse[addr] }, u.forgetAfter, u.now) || changed
}

func (r *Round) addressUse() AddressUse {
	in := r.in
	use := AddressUse{now: in.Now, forgetAfter: in.Settings.ForgetAfter}
	use.SeenAll = !slices.ContainsFunc(r.busy, func(s *service) bool {
		holder, _ := in.Host.Holder(definition.ParseAddr(s.seen.live.Address()))
		return holder != "" && len(s.memory.Record.Ties) == 0
	})
	nomads := map[netip.Addr]bool{}
	for _, s := range r.services {
		if IsNomads(s.key.ID()) && s.owner.usesProxy && s.owner.contests == "" {
			for _, f := range s.fields {
				nomads[definition.ParseAddr(f.Origin)] = true
			}
		}
	}
	use.Nomads = slices.Collect(maps.Keys(nomads))
	if !in.Agent.Hidden.Any() {
		use.InUse = r.addressesInUse()
	}
	return use
}

// addressesInUse returns those that are on the host, that something names, or that an owner who still calls has used.
func (r *Round) addressesInUse() map[netip.Addr]bool {
	in := r.in
	used := map[netip.Addr]bool{in.Agent.Info.Address: true, in.Agent.Info.Bind: true}
	for _, s := range slices.Concat(r.services, r.busy) {
		for _, f := range s.seen.fields {
			used[f.Addr] = true
		}
		if s.declared != nil {
			for _, f := range s.declared.block.Service.Fields() {
				used[f.Addr] = true
			}
		}
		if s.owner.usesProxy || s.memory.Record.Proxied || s.kind == KindFile {
			for _, t := range s.memory.Record.Ties {
				used[definition.ParseAddr(t.Origin)] = true
			}
		}
	}
	for _, binding := range in.Host.History {
		for addr, known := range binding.Known {
			if in.Host.Network.Has(addr) || slices.ContainsFunc(known.Callers, r.stillCalls) {
				used[addr] = true
			}
		}
	}
	return used
}

func (r *Round) stillCalls(caller string) bool {
	in := r.in
	if caller == NomadCaller {
		return in.Nomad.UsesProxy() && !r.nomadLost
	}
	lately := in.Now.Add(-max(nomadSilence, 2*in.Settings.SyncInterval))
	return in.Settings.ProxyAddress != "" && (in.Callers.Last[caller].After(lately) || in.Callers.Since.After(lately))
}
