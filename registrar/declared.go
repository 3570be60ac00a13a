package registrar

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// A declaration is a Declared, parsed.
type declaration struct {
	binding string
	service definition.Service
}

// at returns the definition for one address.
func (d declaration) at(addr netip.Addr) definition.Service {
	host := addr.String()
	if addr.Is6() {
		host = "[" + host + "]"
	}
	return d.service.Expanded(strings.NewReplacer(AddressMark, addr.String(), HostMark, host)).WithDefaultAddress(addr.String())
}

// needsAddress reports a definition that has a mark, or no address of its own.
func (d declaration) needsAddress() bool { return !d.service.Equal(d.at(netip.IPv6Loopback())) }

// declared is the part of a brief that is about a service of our own.
type declared struct {
	declaration
	// address is the binding's. It is zero while there is none, and stalled says that the service needs one.
	address netip.Addr
	stalled bool
	// upserted is set once this process has registered the service.
	upserted bool
	// concealed says that our token may not read the service.
	concealed bool
	// guests holds the checks that others have added to it. They stay, and move with it.
	guests definition.Service
}

func (b *brief) declare(scene follow.Scene, setup *Setup, d declaration, upserted, concealed bool) {
	b.kind, b.declared = KindDeclared, &declared{declaration: d, address: scene.Preferred(d.binding), upserted: upserted, concealed: concealed}
	if b.declared.stalled = !b.declared.address.IsValid() && d.needsAddress(); b.declared.stalled {
		b.waits = awaited(scene, d.binding, netip.Addr{})
		return
	}
	now, isSpelled := addressesOf(b.fields), addressesOf(d.service.Fields())
	whole := d.at(b.declared.address)
	var filled, spelled []definition.Field
	for _, f := range whole.Fields() {
		if isSpelled[f.Path].IsValid() {
			spelled = append(spelled, f)
		} else if f.Addr.IsValid() && f.Addr == b.declared.address {
			filled = append(filled, f)
		}
	}
	b.declared.guests = definition.Service{ID: whole.ID, Checks: b.have.Checks}.Without(func(c definition.Check) bool {
		_, isOurs := whole.Check(c.ID)
		file, isMade := b.record.Made[c.ID]
		return isOurs || isMade && file == ""
	})
	old := b.record.Ties
	guests, _ := scene.Observed(b.declared.guests.Fields(), old, b.record.Unsure)
	b.legs = slices.Concat(scene.Filled(filled, d.binding, now, old), scene.Spelled(spelled, now, old), guests)
	b.record.Ties = b.legs.Ties(b.legs.InPlace())
	if b.optOut = setup.optOut(b.key, d.service); b.optOut != "" {
		for i := range b.legs {
			b.legs[i].Goal = netip.Addr{}
		}
	}
}

func addressesOf(fields []definition.Field) map[string]netip.Addr {
	byPath := map[string]netip.Addr{}
	for _, f := range fields {
		byPath[f.Path] = f.Addr
	}
	return byPath
}

// isTakenOver reports that somebody else has registered a service that we had declared.
func (b *brief) isTakenOver() bool {
	_, isOurs := b.fromRecord()
	return b.source == fromFile || b.record.Definition != nil && !b.record.Unsure && !isOurs
}

func (p *plan) planDeclared() {
	d := p.declared
	p.verdict.ID, p.verdict.Name = d.service.ID, d.service.Name()
	switch {
	case d.stalled:
		p.rule(Pending, p.waits)
		return
	case d.concealed && d.upserted:
		p.rule(Failed, fmt.Sprintf("readdress's token may not see it; grant service:read on %q", d.service.Name()))
		return
	}
	p.want = p.placed(p.ruling.Placement)
	before := p.record.Definition
	p.send = map[string]bool{}
	for _, c := range p.want.AllChecks() {
		differs := p.checkDiffers(c)
		p.send[c.ID] = differs || !d.upserted && !c.IsTTL()
		p.register = p.register || p.send[c.ID]
		if live, _ := p.listed(c.ID); differs && live.Type != "" && live.Type != c.Type() {
			p.retyped = append(p.retyped, removal{c.ID, c.Token})
		}
	}
	for i, c := range d.guests.Moved(p.ruling.Placement).Checks {
		if !c.Equal(d.guests.Checks[i]) {
			p.guests, p.send[c.ID], p.register = append(p.guests, c), true, true
		}
	}
	p.register = p.register || !d.upserted || p.record.Unsure || before == nil || !before.WithSidecarPort(p.live).Equal(p.want) || !p.isListedAs(p.want)
	p.withSidecar = true
	p.keepTags = p.exists && p.want.TagsAreExternal() && before != nil && before.Following(p.want).SameBody(p.want)
	p.verdict.Changes = changes(p.fields, p.want.With(p.guests...))
	p.dropUndeclared()

	switch {
	case !p.writes() && p.optOut != "":
		p.rule(Ignored, p.optOut)
	case !p.writes():
		if p.verdict.Changes = nil; p.ruling.Held() {
			p.verdict.Changes = changes(p.want.Fields(), p.placed(p.legs.ToGoals()))
		}
		p.rule(p.atRest())
	case !p.exists:
		p.rule(Pending, "to be registered")
	case slices.ContainsFunc(p.legs, func(leg follow.Leg) bool { return leg.At != leg.Goal }) || p.ruling.Held():
		p.rule(Pending, p.whyMove())
	default:
		p.rule(Pending, "to be registered again, as its block has it")
	}
}

// placed returns the declared service with its legs placed. The marks in tags and the like go with the first of them.
func (p *plan) placed(placement definition.Placement) definition.Service {
	d := p.declared
	address, whole := d.address, definition.Placement{}
	for _, leg := range slices.Backward(p.legs) {
		if whole[leg.Path] = cmp.Or(placement[leg.Path], leg.Host); leg.Addr == d.address {
			address = definition.ParseAddr(whole[leg.Path])
		}
	}
	want := d.at(address)
	for _, f := range want.Fields() {
		if f.Host == whole[f.Path] {
			delete(whole, f.Path) // so that a sidecar goes on inheriting its address
		}
	}
	return want.Moved(whole).WithSidecarPort(p.live)
}

func (p *plan) isListedAs(want definition.Service) bool {
	if !p.exists || !want.Describes(p.live) {
		return false
	}
	if want.Sidecar == nil || p.live.Sidecar == nil {
		return want.Sidecar == nil
	}
	return cmp.Or(want.Sidecar.Address(), want.Address()) == p.live.Sidecar.Address()
}

// checkDiffers reports that the agent lacks c, or has it in another form.
func (p *plan) checkDiffers(c definition.Check) bool {
	if _, listed := p.listed(c.ID); !listed {
		return true
	}
	had, found := p.have.Check(c.ID)
	if sent, wasSent := p.remembered(c.ID); wasSent {
		return !sent.Equal(c) || found && !had.Resembles(c) || p.record.Unsure && !c.IsTTL()
	}
	return !found || !had.Resembles(c) || had.Token != c.Token
}

// dropUndeclared removes what an earlier version of the block had. Checks that others added stay.
func (p *plan) dropUndeclared() {
	before := cmp.Or(p.record.Definition, &p.want)
	made := slices.DeleteFunc(slices.Collect(maps.Keys(p.record.Made)), func(id string) bool { return p.record.Made[id] != "" })
	if before.Sidecar != nil && len(before.Sidecar.Checks) == 0 {
		made = append(made, definition.DefaultSidecarChecks(before.Sidecar.ID)...)
	}
	var surplus []string
	for _, id := range made {
		_, listed := p.listed(id)
		// The agent's default checks for a sidecar have the IDs that its first two would.
		isDefault := p.want.Sidecar != nil && len(p.want.Sidecar.Checks) == 0 && slices.Contains(definition.DefaultSidecarChecks(p.want.Sidecar.ID), id)
		if _, wanted := p.want.Check(id); listed && !wanted && !isDefault {
			surplus = append(surplus, id)
		}
	}
	slices.Sort(surplus)
	p.drop(*before, slices.Compact(surplus))
	if before.Sidecar != nil && p.want.Sidecar == nil && p.live.Sidecar != nil {
		p.dropServices = append(p.dropServices, removal{before.Sidecar.ID, before.Sidecar.Token})
	}
}
