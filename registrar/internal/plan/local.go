package plan

import (
	"net/netip"
	"slices"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// AddressGone is the code of the problem that a service's address has left the host, and no binding ever had it. The registrar exports it.
const AddressGone = "address_gone"

const addressGoneCure = "if client_interface has replaced it, add it to follow.from; if it was on another interface, add a network block for that and have the owner " +
	"register again; if it is now another machine's, add the service to follow.exclude"

// A LocalAddress is the address that an owner gave its service, at a time when that was on this host.
// Nothing else tells the service from one that was registered for another machine.
type LocalAddress struct {
	Address netip.Addr `json:"address"`
	// Floats says that it is expected to go to another machine, and to come back.
	Floats bool `json:"floats,omitempty"`
}

// trackLocalAddress brings Record.Local up to date, and sets s.goneAddress.
func (in *Input) trackLocalAddress(s *service) {
	record := &s.memory.Record
	first := slices.IndexFunc(s.seen.fields, func(f definition.Field) bool { return f.Addr.IsGlobalUnicast() })
	if first < 0 {
		record.Local = LocalAddress{}
		return
	}
	field := s.seen.fields[first]
	tie, isTied := record.Ties[field.Path]
	if isTied && s.kind != KindAdopted { // only an adopted service is ever given up on
		return
	}
	owners := field.Addr
	if isTied {
		owners = definition.ParseAddr(tie.Origin)
	}
	if record.Local.Address != owners {
		record.Local = LocalAddress{}
	}
	follows := tie.Binding != "" || tie.Pin != ""
	if link, _ := in.Host.Network.Find(owners); link.Index != 0 {
		record.Local = LocalAddress{owners, record.Local.Floats || !follows && slices.Contains(binder.Floating(link), owners)}
	} else if !follows && !record.Local.Floats && record.Local.Address == field.Addr && s.excluded == "" {
		s.goneAddress = field.Addr
	}
}

func (r *Round) diagnoseGoneAddresses(d *Diagnosis) {
	var gone []string
	for _, s := range r.services {
		if s.goneAddress.IsValid() {
			gone = append(gone, s.key.ID()+" (on "+s.goneAddress.String()+")")
		}
	}
	if len(gone) > 0 {
		d.problem(AddressGone, addressGoneCure, "these services are on an address that has left this host, and that readdress was not told to follow: %s", some(gone))
	}
}
