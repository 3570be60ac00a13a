package plan

import (
	"net/netip"
	"slices"
	"time"

	"maps"
	"strings"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// Findings is what a round has found out about one service, beside its state. Package diagnose puts it into words.
type Findings struct {
	ID, Name string
	Kind     Kind
	// Follows says that some of its fields follow a binding, and Moved that its address is not the one that its owner gave it.
	Follows, Moved bool
	// At is its address and port, if that address follows.
	At netip.AddrPort

	// Vanished says that the agent has lost it during a change.
	Vanished bool
	// Undefined says that its definition can't be found.
	Undefined bool
	// InheritsFormer says that it has no address of its own, and that the agent's is a former one.
	InheritsFormer bool
	// StaleFile names a file of Consul's that has an old address for it.
	StaleFile string
	// Gone is its address if that has left the host with no binding to follow, and Doubted if that may be its next holder's.
	Gone, Doubted netip.Addr
	// Named is a former address that its ID, tags or meta still name, so that its owner may have published it elsewhere too.
	Named netip.Addr
	// Unserved is where it answered before a move cut it off. Bound is where it listens, if that is one address alone.
	Unserved, Bound netip.AddrPort
	// Forwarded is a port on an old address that the kernel passes its clients on to.
	Forwarded netip.AddrPort
	// Unforwardable says why it can't have the forward that it needs, where that is not the operator's choice.
	Unforwardable string

	// Keeper is the rival that answers on its port, if there is one.
	Keeper Rival

	// These are about its owner.
	UsesProxy, Reverts, Contests bool

	// HarmedChecks have been failing ever since a change, and NotRunChecks are those that have had no result since a restart.
	HarmedChecks, NotRunChecks []string
	// StaleChecks still name an old address in their output.
	StaleChecks []CheckAt
	// Fixed holds, by path, an address of a binding's that is in a part which no move rewrites.
	Fixed map[string]netip.Addr
	// Scripts holds the interval of each script check.
	Scripts map[string]time.Duration
	// DeletedAfter is for how long its checks may fail on a dead address before Consul deletes it, or 0 for ever.
	DeletedAfter time.Duration
}

// Findings returns those of each service that the agent lists or that we declare, and the harm that is remembered of others.
func (r Result) Findings() []Findings {
	all := slices.Clone(r.remembered)
	for _, d := range r.Decisions {
		if d.in != nil {
			all = append(all, d.findings())
		}
	}
	return all
}

// findings is for a service that this round could not look at.
func (r Record) findings(k Key) Findings {
	f := Findings{ID: k.ID(), HarmedChecks: r.harmedChecks()}
	if r.Answered.Lost {
		f.Unserved = r.Answered.On
	}
	return f
}

func (d Decision) findings() Findings {
	s, guard, record := d.service, d.action.guard, d.Memory.Record
	f := Findings{
		ID: d.Key.ID(), Name: s.name(), Kind: s.kind, Follows: len(s.fields) > 0,
		Undefined: s.source == nowhere, InheritsFormer: s.inherited.isStale && !d.in.foreseesAgentsMove(s), StaleFile: s.staleFile,
		Gone: s.goneAddress, Doubted: record.Doubted, Bound: guard.Bound, Unforwardable: s.unforwardable, Keeper: d.keeper,
		UsesProxy: s.owner.usesProxy, Reverts: s.owner.reverts, Contests: s.owner.contests,
		HarmedChecks: record.harmedChecks(), NotRunChecks: s.checks.notRun, StaleChecks: s.checks.stale,
	}
	checks := d.in.Agent.AllChecks
	f.HarmedChecks = slices.DeleteFunc(f.HarmedChecks, func(id string) bool { return checks[id].IsInMaintenance(checks) })
	if tie, isTied := record.Ties[definition.AddressPath]; isTied && len(s.addressFields) > 0 {
		f.At, f.Moved = netip.AddrPortFrom(tie.At, s.addressFields[0].Port), tie.Displaced()
	}
	if origin := definition.ParseAddr(record.Ties[definition.AddressPath].Origin); f.Moved && s.declared == nil {
		texts := slices.AppendSeq(append([]string{f.ID}, s.live.Tags()...), maps.Values(s.live.Meta()))
		if netwatch.Mentions(strings.Join(texts, " "), origin) {
			f.Named = origin
		}
	}
	if record.Answered.Lost && guard.Silent.IsValid() && d.action.state != Pending {
		f.Unserved = record.Answered.On
	}
	for _, status := range d.Memory.Statuses {
		if len(status.Forwards) > 0 {
			f.Forwarded = status.Forwards[0].Replaces
		}
	}
	for path, text := range s.have.FixedTexts() {
		for _, addr := range netwatch.AddressesIn(text) {
			if d.in.Host.Follows(addr) && s.excluded == "" {
				f.Fixed = with(f.Fixed, path, addr)
			}
		}
	}

	var following []definition.Check
	for _, c := range s.have.AllChecks() {
		if _, follows := s.checkField(c.ID); follows {
			following = append(following, c)
		} else if c.IsScript() {
			f.Scripts = with(f.Scripts, c.ID, c.Interval())
		}
	}
	f.DeletedAfter = shortestDeadline(following)
	return f
}
