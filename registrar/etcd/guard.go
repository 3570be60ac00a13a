package etcd

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/probe"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/follow"
)

// This file asks where the keys' ports answer: on this host, and on an address that has left it.

// probesAtOnce bounds the connections that are open. One to a lost address may wait for its timeout.
const probesAtOnce = 256

// guard returns a copy of our keys, each with its cutOff and anothers as they are now.
func (m *Mover) guard(ctx context.Context, host binder.Host) map[string]key {
	m.mu.Lock()
	ours := slices.Collect(maps.Values(m.keys.ours))
	m.mu.Unlock()

	ports := probe.New(ctx, host.Network)
	var asking errgroup.Group
	asking.SetLimit(probesAtOnce)
	for i := range ours {
		k := &ours[i]
		k.cutOff, k.anothers = k.findCutOff(host, ports), netip.Addr{}
		if k.lost(host).IsValid() {
			asking.Go(func() error {
				k.anothers = k.findAnothers(host, ports, m.opts.IsAnothers)
				return nil
			})
		}
	}
	_ = asking.Wait() // none fails

	guarded := make(map[string]key, len(ours))
	for _, k := range ours {
		guarded[string(k.Name)] = k
	}
	return guarded
}

// findCutOff returns a port that answers on one of k's old addresses alone, or zero.
func (k key) findCutOff(host binder.Host, ports follow.Probe) netip.AddrPort {
	k.cutOff = netip.AddrPort{}
	for _, t := range k.Ties {
		old, to := t.Address, k.successor(t.Address, host)
		if to == old || !to.IsValid() || old == k.lost(host) { // from a lost address it moves whatever the answer
			continue
		}
		inValue := to
		if slices.Contains(k.named, old) {
			inValue = old
		}
		for _, port := range netwatch.PortsOf(k.value, inValue) {
			if at := netip.AddrPortFrom(old, port); follow.CutsOff(ports, at, to) && !k.isHeld(host) {
				k.cutOff = at
			}
		}
	}
	return k.cutOff
}

// findAnothers returns a lost address on which k may be the key of the machine that this one is a copy of, or zero.
//
// An open port there proves little, since two hosts may have swapped addresses over a power cut. So it holds only a key
// with a lease: an original keeps that alive, and after a swap it runs out.
func (k key) findAnothers(host binder.Host, ports follow.Probe, isAnothers func(netip.Addr) bool) netip.Addr {
	for _, addr := range k.named {
		if k.successor(addr, host) == addr || host.Network.Has(addr) {
			continue
		}
		mayBeOriginals := k.Lease != 0 && host.Entry(addr).LeftUnwatched
		if mayBeOriginals && answersElsewhere(ports, addr, netwatch.PortsOf(k.value, addr)) != follow.No || isAnothers(addr) {
			return addr
		}
	}
	return netip.Addr{}
}

// askOthers finds the keys that a workload here has registered anew on a lost address, as after its lease ran out.
func (m *Mover) askOthers(ctx context.Context) (pause time.Duration) {
	m.mu.Lock()
	others, host := maps.Clone(m.keys.others), m.host
	m.mu.Unlock()
	if len(others) == 0 {
		return 0
	}
	var asking sync.WaitGroup
	ports := probe.New(ctx, host.Network)
	for name, o := range others {
		asking.Go(func() {
			binding, _ := host.Holder(o.lost)
			to := host.Binding(binding).Successor(o.lost, o.lost)
			elsewhere := answersElsewhere(ports, o.lost, o.ports)
			if m.opts.IsAnothers(o.lost) {
				elsewhere = follow.Unknown
			}
			// Without an address of our own, no other machine could have answered.
			isOurs := to.IsValid() && elsewhere == follow.No && o.answersHere(ports, to)
			m.change(ctx, func() bool { return m.noteAsked(name, o, isOurs, elsewhere) })
		})
	}
	asking.Wait()
	m.opts.Synced()
	return idleRecheck
}

// noteAsked is called with m.mu held. It reports whether the key is now ours.
func (m *Mover) noteAsked(name string, asked other, isOurs bool, elsewhere follow.Answer) (isAdopted bool) {
	o := m.keys.others[name]
	if !o.isSameAs(asked) {
		return false
	}
	if isOurs && o.adoptable != nil {
		if len(m.keys.others) == maxOthers {
			m.reconnect.Poke() // to list those that there was no room for
		}
		m.keys.adopt(o, m.host)
		return true
	}
	o.isAsked, o.verdict = true, problem.EtcdNextHolder
	if isOurs {
		o.verdict = problem.EtcdLeftBehind
	}
	if elsewhere == follow.Yes {
		o.adoptable = nil // the next holder must not lose its key whenever its workload restarts
	}
	m.keys.others[name] = o
	return false
}

// answersHere reports that a workload of this host listens on one of o's ports.
func (o other) answersHere(ports follow.Probe, successor netip.Addr) bool {
	return slices.ContainsFunc(o.ports, func(port uint16) bool {
		return ports.IsBound(netwatch.TCP, netip.AddrPortFrom(o.lost, port)) == follow.Yes ||
			ports.Serves(netwatch.TCP, netip.AddrPortFrom(successor, port)) == follow.Yes
	})
}

// answersElsewhere asks whether another machine takes a connection on one of some ports of a lost address.
func answersElsewhere(ports follow.Probe, lost netip.Addr, numbers []uint16) follow.Answer {
	for _, port := range numbers {
		if answer := ports.ServedElsewhere(netip.AddrPortFrom(lost, port)); answer != follow.No {
			return answer
		}
	}
	return follow.No
}
