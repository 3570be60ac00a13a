package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/services/follow"
)

// look is one pass: learn, decide, apply, verify. It reports whether another could find more to do.
func (f *Forwarder) look(ctx context.Context, afresh bool) (again bool) {
	in := f.input.Load()
	f.settings = in.settings
	if !f.settings.Enabled {
		if f.isClean {
			return false
		}
		f.settings.Kernel, _ = nft.InForce() // for the forwards that drain
	}
	if afresh || !f.rewrites {
		f.firewall = f.findFirewall()
	}
	sockets, err := readListeners()
	seen := observation{in, sockets, f.firewall}
	if err == nil && !afresh && f.isSettled(seen) && f.put(f.applied, false) == nil {
		return true
	}
	f.settled = observation{}
	if err := nft.Check(); err != nil && !f.dry {
		f.giveUp(err)
		return false
	}
	if err != nil { // what can't be looked at stays as it is
		f.publish(State{Err: err})
		return true
	}
	h, last := newHost(in.host.Network, sockets), f.State()
	if !f.hasRecovered && !f.dry {
		f.recoverFromKernel(ctx, in.host, afresh)
	}
	h.firewall, h.rewrites = f.firewall, f.rewrites
	before := f.outcomes
	if len(before)+len(f.draining) > 0 || f.settings.Enabled {
		f.learn(ctx, h, afresh && f.settings.Enabled)
	}
	f.outcomes = nil
	if f.settings.Enabled {
		f.outcomes = h.decide(f.settings, f.services, before)
	}
	if !f.dry {
		resumed := f.resumedUDP()
		f.drain(h, before)
		f.noteSockets()
		err = errors.Join(f.put(f.rules(h), afresh), nft.Forget(resumed))
	}
	if err == nil {
		f.verify(ctx)
	}
	f.announce(before)
	f.publish(State{Err: err})
	f.isClean = !f.settings.Enabled && err == nil && len(f.applied) == 0
	again = err != nil || len(f.applied)+len(f.silent) > 0
	if again && err == nil && f.State().equal(last) {
		f.settled = seen
	}
	return again
}

// findFirewall also decides whether sockets are reached by rewriting. Once they are, that stays so: going
// back to NAT would end their connections, and the firewall may only be loading its rules again.
func (f *Forwarder) findFirewall() (name string) {
	if f.settings.Kernel == (nft.Settings{}) || f.dry && nft.Check() != nil { // a plan may lack the capability
		return ""
	}
	name = nft.Firewall()
	if name == "" || f.rewrites || f.cannotRewrite {
		return name
	}
	err := nft.CheckRewriting()
	isPassing := errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
	f.rewrites, f.cannotRewrite = err == nil, err != nil && !isPassing
	return name
}

// isSettled reports that deciding again would give the same result. That is dear on a host with many forwards.
func (f *Forwarder) isSettled(now observation) bool {
	for _, pace := range f.silent {
		if pace.isDue(time.Now()) {
			return false
		}
	}
	return now.input == f.settled.input && now.firewall == f.settled.firewall && len(f.unverified)+len(f.draining) == 0 && now.listeners.equal(f.settled.listeners)
}

// giveUp is for a daemon that can't use nftables. What an earlier run has made goes on working.
func (f *Forwarder) giveUp(err error) {
	_, stranded := nft.InForce()
	if !stranded {
		f.outcomes, f.draining = nil, nil
	}
	f.isClean = !stranded && !f.settings.Enabled
	if f.isClean {
		err = nil
	}
	f.publish(State{Err: err, Stranded: stranded})
}

// resumedUDP returns the UDP forwards that were draining and are in use again. The kernel notes which address
// a client calls only at a flow's first packet, so one that comes back on an old flow would be answered from the other.
func (f *Forwarder) resumedUDP() (resumed []nft.Rule) {
	for _, o := range f.outcomes {
		for _, forward := range o.Forwards {
			if _, wasDraining := f.draining[forward.Port()]; wasDraining && forward.Protocol == netwatch.UDP {
				resumed = append(resumed, nft.Rule{Protocol: forward.Protocol, From: forward.From})
			}
		}
	}
	return resumed
}

// drain keeps a forward for a while after it has been dropped, if its service and its workload are still there.
func (f *Forwarder) drain(h host, before map[string]Outcome) {
	now, draining := time.Now(), map[follow.Port]drain{}
	for id, o := range before {
		for _, forward := range o.Forwards {
			draining[forward.Port()] = drain{id, forward, now.Add(drainTime)}
		}
	}
	maps.Copy(draining, f.draining)
	for _, o := range f.outcomes {
		for _, forward := range o.Forwards {
			delete(draining, forward.Port())
		}
	}
	maps.DeleteFunc(draining, func(p follow.Port, d drain) bool {
		s, exists := f.service(d.id)
		to, found := h.target(follow.Port{Protocol: p.Protocol, At: d.forward.Home}, p.At.Addr())
		works := d.forward.Answers && found && to == d.forward.To && h.network.Has(p.At.Addr()) && (s.Keeps || !h.serves(p))
		return !exists || !works || f.settings.Kernel == (nft.Settings{}) || now.After(d.until)
	})
	f.draining = draining
}

// inForce returns each forward that the kernel is to have, by its port.
func (f *Forwarder) inForce() map[follow.Port]follow.Forward {
	all := map[follow.Port]follow.Forward{}
	for p, d := range f.draining {
		all[p] = d.forward
	}
	for _, o := range f.outcomes {
		for _, forward := range o.Forwards {
			all[forward.Port()] = forward
		}
	}
	return all
}

// noteSockets notes where the forwards in force lead, and some further rules.
func (f *Forwarder) noteSockets(further ...nft.Rule) {
	sockets := map[netip.AddrPort]bool{}
	for _, rule := range further {
		if rule.Protocol == netwatch.TCP {
			sockets[rule.To] = true
		}
	}
	for _, forward := range f.inForce() {
		if forward.Protocol == netwatch.TCP {
			sockets[forward.Home], sockets[forward.To] = true, true
		}
	}
	f.sockets.Store(&sockets)
}

func (f *Forwarder) rules(h host) (rules []nft.Rule) {
	for _, forward := range f.inForce() {
		rules = append(rules, h.rules(forward)...)
	}
	slices.SortFunc(rules, func(a, b nft.Rule) int {
		return cmp.Or(a.From.Compare(b.From), cmp.Compare(a.Protocol, b.Protocol), a.Client.Compare(b.Client))
	})
	return rules
}

// put gives the kernel these rules. If it was given them a moment ago, it is asked again only for afresh.
func (f *Forwarder) put(rules []nft.Rule, afresh bool) error {
	same := !f.appliedAt.IsZero() && slices.Equal(rules, f.applied)
	if same && !afresh && time.Since(f.appliedAt) < repairInterval {
		return nil
	}
	changed, err := nft.Apply(f.settings.Kernel, rules)
	if err != nil {
		f.appliedAt = time.Time{}
		return err
	}
	if changed && same {
		f.log.Info("forwarding rules restored", event.Event{Kind: event.ForwardsRestored}.Field())
	}
	f.applied, f.appliedAt = rules, time.Now()
	return nil
}

// verify connects through each TCP forward that has yet to answer. UDP has no question that every workload answers.
func (f *Forwarder) verify(ctx context.Context) {
	now, unverified := time.Now(), map[follow.Forward]retry{}
	var due []*follow.Forward
	for _, o := range f.outcomes {
		for i, forward := range o.Forwards {
			switch pace := f.unverified[forward]; {
			case forward.Answers:
			case f.dry || forward.Protocol == netwatch.UDP:
				o.Forwards[i].Answers = true
			case pace.isDue(now):
				due, unverified[forward] = append(due, &o.Forwards[i]), pace.tried(now)
			default:
				unverified[forward] = pace
			}
		}
	}
	each(due, func(forward *follow.Forward) { forward.Answers = nft.Answers(ctx, forward.From) })
	f.unverified = unverified
}

func (f *Forwarder) announce(before map[string]Outcome) {
	tell := func(message string, kind event.Kind, these, those map[string]Outcome) {
		for id, o := range these {
			for _, forward := range o.Forwards {
				if forward.Answers && !slices.Contains(those[id].Forwards, forward) {
					_, name, _ := strings.Cut(id, ":")
					detail := fmt.Sprintf("protocol=%s from=%s to=%s", forward.Protocol, forward.From, forward.To)
					f.log.Info(message, event.Event{Kind: kind, ID: name, Reason: detail}.Unlogged(), zap.String("id", name),
						zap.String("protocol", string(forward.Protocol)), zap.Stringer("from", forward.From), zap.Stringer("to", forward.To))
				}
			}
		}
	}
	tell("forward ended", event.ForwardEnded, before, f.outcomes)
	tell("forward opened", event.ForwardOpened, f.outcomes, before)
}

func (f *Forwarder) publish(state State) {
	state.Outcomes, state.Taken = map[string]Outcome{}, map[follow.Port]bool{}
	maps.Copy(state.Outcomes, f.outcomes)
	byPort := func(a, b follow.Port) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Protocol, b.Protocol)) }
	for _, p := range slices.SortedFunc(maps.Keys(f.draining), byPort) {
		d := f.draining[p]
		o := state.Outcomes[d.id]
		o.Draining = append(o.Draining, d.forward)
		state.Outcomes[d.id] = o
	}
	maps.Copy(state.Taken, f.inKernel)
	for p := range f.inForce() {
		state.Taken[p] = true
	}
	f.state.Store(&state)
}
