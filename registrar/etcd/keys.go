package etcd

import (
	"maps"
	"net/netip"
	"slices"
	"time"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/time/rate"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/problem"
)

// This file says which keys are ours, and what their values should be. It does no I/O.

const (
	maxValue = 1 << 20
	// maxKeys and maxOthers bound how many keys are remembered: ours, and others' that name a lost address.
	maxKeys, maxOthers = 10_000, 100
	// maxTies bounds the addresses of one key. The first ones, which its owner may still believe in, always stay.
	maxTies = 8
	// maxAdoptable bounds the value that is kept of a key which may prove to be ours.
	maxAdoptable = 64 << 10
	// deletedFor is how long a moved key stays ours after its deletion.
	deletedFor = 10 * time.Minute
)

// A claim says that a key is ours. The name alone can't: the address's next holder may write the same one.
type claim struct {
	// Name need not be text.
	Name []byte `json:"name"`
	// Created is the create_revision, which counts for a key that has no Lease.
	Lease   int64 `json:"lease,omitempty"`
	Created int64 `json:"created,omitempty"`
	// Ties holds each address that the value has named while the host had it. No other is ever replaced.
	Ties []tie `json:"ties"`
}

type tie struct {
	Address netip.Addr `json:"address"`
	Binding string     `json:"binding"`
}

func (c claim) bindingOf(addr netip.Addr) string {
	if at := slices.IndexFunc(c.Ties, func(t tie) bool { return t.Address == addr }); at >= 0 {
		return c.Ties[at].Binding
	}
	return ""
}

func (c *claim) tie(addr netip.Addr, binding string) {
	if c.bindingOf(addr) != "" {
		return
	}
	if c.Ties = append(slices.Clone(c.Ties), tie{addr, binding}); len(c.Ties) > maxTies {
		c.Ties = slices.Delete(c.Ties, maxTies/2, maxTies/2+1)
	}
}

// A key is one of ours.
type key struct {
	claim
	// value is empty if it is not fit to be rewritten. revision is its mod_revision, or 0 until it has been read.
	value    string
	revision int64
	// named holds the tied addresses that are in the value.
	named []netip.Addr
	// isInName says that they are in its name instead, and so can't be moved.
	isInName bool
	// deletedAt is set for one that its owner may yet put again under the same lease.
	deletedAt time.Time

	// cutOff is a port that answers on an old address alone.
	cutOff netip.AddrPort
	// anothers is a lost address on which the key may be that of another machine, of which this one is a copy.
	anothers netip.Addr
	// writtenTo is where we last put it. pace limits how often we do that again.
	writtenTo           netip.Addr
	pace                *rate.Limiter
	revertedAt, retryAt time.Time
	refusal             error
}

// An other is a key that names a lost address, and is not ours.
type other struct {
	lost  netip.Addr
	ports []uint16
	// verdict says whether it may be the next holder's, or its port answers here and not there.
	verdict problem.Kind
	isAsked bool
	lease   int64
	// adoptable is the key as it was read, if it has a lease and no other machine has been seen to answer for it.
	adoptable *mvccpb.KeyValue
}

// A naming is the addresses that a key gives its clients, and the text that has them.
type naming struct {
	addrs    []netip.Addr
	text     string
	isInName bool
}

// namedBy goes by the value, and by the name only if the value has no address of any host's, as rpcx writes it.
func namedBy(kv *mvccpb.KeyValue) naming {
	n := naming{text: string(kv.Value)}
	if n.addrs = netwatch.AddressesIn(n.text); !slices.ContainsFunc(n.addrs, netip.Addr.IsGlobalUnicast) {
		n.text, n.isInName = string(kv.Key), true
		n.addrs = netwatch.AddressesIn(n.text)
	}
	return n
}

// keys is what is known of the prefixes.
type keys struct {
	ours   map[string]key
	others map[string]other
}

// observe takes a key as etcd has it, with what it names. It reports whether the key is or was of interest.
func (ks *keys) observe(kv *mvccpb.KeyValue, n naming, host binder.Host) (matters bool) {
	name := string(kv.Key)
	k, o, wasKnown := ks.take(name)
	if k.Lease != kv.Lease || k.Lease == 0 && k.Created != kv.CreateRevision {
		k = key{claim: claim{Name: kv.Key, Lease: kv.Lease, Created: kv.CreateRevision}}
	}

	var lost netip.Addr
	k.named, k.isInName = nil, n.isInName
	for _, addr := range n.addrs {
		binding, _ := host.Holder(addr)
		// A static: address behind NAT is the binding's, though never the host's.
		if binding != "" && (host.Network.Works(addr) || slices.Contains(host.Binding(binding).Addresses(), addr)) {
			k.tie(addr, binding)
		}
		if k.bindingOf(addr) != "" {
			k.named = append(k.named, addr)
		} else if binding != "" {
			lost = addr
		}
	}
	switch {
	case len(k.named) > 0 && len(ks.ours) < maxKeys:
		k.value, k.revision, k.deletedAt = "", kv.ModRevision, time.Time{}
		if !n.isInName && len(kv.Value) <= maxValue && utf8.Valid(kv.Value) {
			k.value = string(kv.Value)
		}
		ks.ours[name] = k
	case lost.IsValid() && len(ks.others) < maxOthers:
		isAdoptable := o.adoptable != nil
		if seen := (other{lost: lost, ports: netwatch.PortsOf(n.text, lost), lease: kv.Lease}); !o.isSameAs(seen) {
			o, isAdoptable = seen, kv.Lease != 0
			o.verdict = problem.EtcdNextHolder
		}
		if o.adoptable = nil; isAdoptable && len(kv.Value) <= maxAdoptable {
			o.adoptable = kv
		}
		ks.others[name] = o
	default:
		return wasKnown
	}
	return true
}

func (o other) isSameAs(seen other) bool {
	return o.lost == seen.lost && o.lease == seen.lease && slices.Equal(o.ports, seen.ports)
}

// adopt makes one of the others ours, as if it had been seen while the host had its address.
func (ks *keys) adopt(o other, host binder.Host) {
	kv := o.adoptable
	binding, _ := host.Holder(o.lost)
	ks.ours[string(kv.Key)] = key{claim: claim{Name: kv.Key, Lease: kv.Lease, Created: kv.CreateRevision, Ties: []tie{{o.lost, binding}}}}
	ks.observe(kv, namedBy(kv), host)
}

// remove takes note that a key is gone.
func (ks *keys) remove(name string, now time.Time) (matters bool) {
	k, _, wasKnown := ks.take(name)
	if k.Lease != 0 && len(k.Ties) > 1 {
		ks.ours[name] = key{claim: k.claim, deletedAt: now, writtenTo: k.writtenTo, pace: k.pace}
	}
	return wasKnown
}

// forgetDeleted does so early once they could keep live keys from being remembered.
func (ks *keys) forgetDeleted(now time.Time) {
	isCrowded := len(ks.ours) > maxKeys/2
	maps.DeleteFunc(ks.ours, func(_ string, k key) bool {
		return !k.deletedAt.IsZero() && (isCrowded || now.Sub(k.deletedAt) > deletedFor)
	})
}

func (ks *keys) take(name string) (_ key, _ other, wasKnown bool) {
	k, o := ks.ours[name], ks.others[name]
	delete(ks.ours, name)
	delete(ks.others, name)
	return k, o, k.Name != nil || o.lost.IsValid()
}

// successor returns where a tied address belongs. That is zero while it is lost, and nothing has taken its place.
func (k key) successor(addr netip.Addr, host binder.Host) netip.Addr {
	if to := host.Binding(k.bindingOf(addr)).Successor(addr, addr); to.IsValid() || !host.Network.Works(addr) {
		return to
	}
	return addr
}

// lost returns an address in the value that no client can reach, or zero.
func (k key) lost(host binder.Host) netip.Addr {
	for _, addr := range k.named {
		if k.successor(addr, host) != addr && !host.Network.Works(addr) {
			return addr
		}
	}
	return netip.Addr{}
}

// isHeld reports a key whose port answers only where the value points, for as long as that address works.
func (k key) isHeld(host binder.Host) bool {
	return slices.Contains(k.named, k.cutOff.Addr()) && host.Network.Works(k.cutOff.Addr())
}

// isUnserved reports a key that has moved, and whose workload has not.
func (k key) isUnserved() bool {
	return k.cutOff.IsValid() && !slices.Contains(k.named, k.cutOff.Addr())
}

// isPaced reports a key whose owner has undone the move to an address too often.
func (k key) isPaced(to netip.Addr) bool { return k.writtenTo == to && k.pace.Tokens() < 1 }

// A move is one address of a value, and its successor.
type move struct{ from, to netip.Addr }

func (k key) moves(host binder.Host) (moves []move) {
	for _, addr := range k.named {
		if to := k.successor(addr, host); to.IsValid() && to != addr {
			moves = append(moves, move{addr, to})
		}
	}
	return moves
}

func rewrite(value string, moves []move) string {
	return netwatch.ReplaceAddresses(value, func(addr netip.Addr) netip.Addr {
		if at := slices.IndexFunc(moves, func(m move) bool { return m.from == addr }); at >= 0 {
			return moves[at].to
		}
		return addr
	})
}
