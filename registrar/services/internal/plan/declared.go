package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// In a Declaration's strings, these stand for the binding's address. HostMark puts IPv6 in brackets.
const (
	AddressMark = "\x00address\x00"
	HostMark    = "\x00host\x00"
)

// A Declaration is a service block of our own configuration.
type Declaration struct {
	Binding string
	Service definition.Service
}

// at returns the definition for one address.
func (d Declaration) at(addr netip.Addr) definition.Service {
	host := addr.String()
	if addr.Is6() {
		host = "[" + host + "]"
	}
	return d.Service.Expanded(strings.NewReplacer(AddressMark, addr.String(), HostMark, host)).WithDefaultAddress(addr.String())
}

// needsAddress reports a definition that has a mark, or no address of its own.
func (d Declaration) needsAddress() bool { return !d.Service.Equal(d.at(netip.IPv6Loopback())) }

// declared is the part of a service that only one of our own has.
type declared struct {
	block Declaration
	// address is the binding's. It is zero while there is none, and stalled says that the service needs one.
	address netip.Addr
	stalled bool
	// guests holds the checks that others have added to it. They stay, and move with it.
	guests definition.Service
}

// withDeclaredFields ties the fields of a service of our own configuration.
func (in *Input) withDeclaredFields(s tracked) tracked {
	block := in.Settings.Declared[s.key.ID()]
	d := &declared{block: block, address: in.Host.Preferred(block.Binding)}
	s.kind, s.declared = KindDeclared, d
	d.stalled = !d.address.IsValid() && block.needsAddress()
	if d.stalled {
		return s
	}
	now, isSpelled := addressesOf(s.addressFields), addressesOf(block.Service.Fields())
	whole := block.at(d.address).WithSidecarPort(s.live)
	var filled, spelled []definition.Field
	for _, f := range whole.Fields() {
		if isSpelled[f.Path].IsValid() {
			spelled = append(spelled, f)
		} else if f.Addr.IsValid() && f.Addr == d.address {
			filled = append(filled, f)
		}
	}
	record := &s.memory.Record
	d.guests = definition.Service{ID: whole.ID, Checks: s.have.Checks}.Without(func(c definition.Check) bool {
		_, isOurs := whole.Check(c.ID)
		file, isMade := record.Made[c.ID]
		return isOurs || isMade && file == ""
	})
	guests, _ := in.Host.Observed(d.guests.Fields(), record.Ties, record.Unsure)
	s.fields = slices.Concat(in.Host.Filled(filled, block.Binding, now, record.Ties), in.Host.Spelled(spelled, now, record.Ties), guests)
	record.Ties = s.fields.Ties(s.fields.InPlace())
	s.excluded = in.Settings.excludes(s.key, block.Service)
	if s.excluded != "" {
		for i := range s.fields {
			s.fields[i].Goal = netip.Addr{}
		}
	}
	return s
}

func addressesOf(fields []definition.Field) map[string]netip.Addr {
	byPath := map[string]netip.Addr{}
	for _, f := range fields {
		byPath[f.Path] = f.Addr
	}
	return byPath
}

// isTakenOver reports that somebody else has registered a service that we had declared.
func (s tracked) isTakenOver() bool {
	record := s.memory.Record
	_, isOurs := record.describing(s.live)
	return s.source == fromFile || record.Definition != nil && !record.Unsure && !isOurs
}

// placed returns a declared service with its fields placed. The marks in tags and the like go with the first of them.
func (s tracked) placed(placement definition.Placement) definition.Service {
	d := s.declared
	address, whole := d.address, definition.Placement{}
	for _, f := range slices.Backward(s.fields) {
		whole[f.Path] = cmp.Or(placement[f.Path], f.Host)
		if f.Addr == d.address {
			address = definition.ParseAddr(whole[f.Path])
		}
	}
	want := d.block.at(address)
	for _, f := range want.Fields() {
		if f.Host == whole[f.Path] {
			delete(whole, f.Path) // so that a sidecar goes on inheriting its address
		}
	}
	return want.Moved(whole).WithSidecarPort(s.live)
}
