package state

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
)

// Up to version 2, the registrar kept a history of addresses of its own, beside the binder's last address.
// Version 1 also had the records in state.json.

// version1Copy is a file that version 2 left behind, with old tokens in it.
const version1Copy = "state.v1.json"

type oldRegistrar struct {
	Bindings map[string]oldBinding      `json:"bindings"`
	Records  map[string]json.RawMessage `json:"records"`
}

type oldBinding struct {
	Interface string       `json:"interface"`
	Selector  string       `json:"selector"`
	IPv4      netip.Addr   `json:"ipv4"`
	IPv6      netip.Addr   `json:"ipv6"`
	OtherIPv6 []netip.Addr `json:"other_ipv6"`
	Known     map[netip.Addr]struct {
		Since       time.Time `json:"since"`
		UnusedSince time.Time `json:"unused_since"`
		ArrivedOn   string    `json:"arrived_on"`
		Callers     []string  `json:"callers"`
	} `json:"known"`
}

// migrate brings what was read from an earlier version into the present one's shape. It reports whether all of it could be read.
func (c *Contents) migrate() (isWhole bool) {
	var old oldRegistrar
	common := map[string]json.RawMessage{}
	isWhole = len(c.Registrar.Common) == 0 || json.Unmarshal(c.Registrar.Common, &old) == nil
	_ = json.Unmarshal(c.Registrar.Common, &common) // as above

	type note struct {
		Callers []string `json:"callers"`
	}
	notes := map[netip.Addr]note{}
	for name, b := range old.Bindings {
		c.History[name] = b.mergedInto(c.History[name])
		for addr, known := range b.Known {
			if len(known.Callers) > 0 {
				notes[addr] = note{known.Callers}
			}
		}
	}
	delete(common, "bindings")
	delete(common, "records")
	if common != nil {
		common["addresses"], _ = json.Marshal(notes)
		common["moved_at"], _ = json.Marshal(c.History.MovedAt())
	}
	c.Registrar.Common, _ = json.Marshal(common)

	if c.version == 1 {
		c.Registrar.Records = old.Records
	}
	for key, record := range c.Registrar.Records {
		c.Registrar.Records[key] = migrateRecord(record)
	}
	return isWhole
}

func (b oldBinding) mergedInto(past binder.Past) binder.Past {
	past.Interface, past.Selector, past.OtherIPv6 = b.Interface, b.Selector, b.OtherIPv6
	past.IPv4, past.IPv6 = cmp.Or(b.IPv4, past.IPv4), cmp.Or(b.IPv6, past.IPv6)
	past.Addresses = map[netip.Addr]binder.Entry{}
	for addr, known := range b.Known {
		e := binder.Entry{Since: known.Since, TakenAt: known.Since, UnusedSince: known.UnusedSince, Link: known.ArrivedOn, Preexisting: known.ArrivedOn != ""}
		if addr == b.IPv4 || addr == b.IPv6 || slices.Contains(b.OtherIPv6, addr) {
			e.Link, e.Selector = b.Interface, b.Selector
		}
		past.Addresses[addr] = e
	}
	return past
}

// migrateRecord turns moved_checks, which held the healthy checks that had yet to pass after a move, into checks.
func migrateRecord(record json.RawMessage) json.RawMessage {
	var members, moved map[string]json.RawMessage
	if json.Unmarshal(record, &members) != nil || json.Unmarshal(members["moved_checks"], &moved) != nil {
		return record
	}
	for id := range moved {
		moved[id] = json.RawMessage(`{"status":"passing","harmed":true}`)
	}
	delete(members, "moved_checks")
	members["checks"], _ = json.Marshal(moved) // all of it has been read as JSON
	record, _ = json.Marshal(members)
	return record
}
