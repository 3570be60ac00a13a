package forward

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A host is where workloads answer, leaving our own forwards aside. Its methods are pure.
type host struct {
	network   netwatch.Snapshot
	listeners listeners
	// targets holds each port that was traced. One that no NAT rule applies to is its own target.
	targets map[follow.Port]Target
	// firewall names one, which would misjudge NAT to a socket. Rewrites says that a socket is to be reached without NAT.
	firewall string
	rewrites bool
}

// listens reports a socket that takes what comes for p over the link of via.
func (h host) listens(p follow.Port, via netip.Addr) bool {
	return slices.ContainsFunc(h.listeners[p.Protocol][p.At.Port()], func(l netwatch.Listener) bool {
		link, _ := h.network.Find(via)
		return l.AcceptsOn(p.At.Addr(), link)
	})
}

// listensEverywhere reports a socket that needs no forward, wherever p moves.
func (h host) listensEverywhere(p follow.Port) bool {
	return slices.ContainsFunc(h.listeners[p.Protocol][p.At.Port()], func(l netwatch.Listener) bool {
		return l.Addr.Addr().IsUnspecified() && l.AcceptsOn(p.At.Addr(), netwatch.Link{})
	})
}

func (h host) serves(p follow.Port) bool {
	_, traced := h.targets[p]
	return traced || h.listens(p, p.At.Addr())
}

// target returns where to send what comes to via, for the workload that has home. A published
// port's container comes before its socket, which is Docker's proxy and hides the client's address.
func (h host) target(home follow.Port, via netip.Addr) (to netip.AddrPort, found bool) {
	if t := h.targets[home]; t.To.IsValid() && t.To != home.At {
		return t.To, true
	}
	return home.At, h.listens(home, via) && !h.listensEverywhere(home)
}

// isAlive reports that what was found at t is still there. Container addresses are reused, but links are not.
func (h host) isAlive(protocol netwatch.Protocol, t Target) bool {
	if t.LinkIndex == 0 {
		return h.listens(follow.Port{Protocol: protocol, At: t.To}, t.To.Addr())
	}
	return h.network.Link(t.LinkIndex).Name == t.LinkName
}

// places returns the addresses on which the workload behind n may be, likeliest first, and then its goal.
func (n Need) places(old []follow.Forward) (addrs []netip.Addr) {
	for _, f := range old {
		if f.From == n.on(n.At) || f.From == n.on(n.Goal) {
			addrs = append(addrs, f.Home.Addr())
		}
	}
	var distinct []netip.Addr
	for _, addr := range append(addrs, n.At, n.Origin, n.Goal) {
		if addr.IsValid() && !slices.Contains(distinct, addr) {
			distinct = append(distinct, addr)
		}
	}
	return distinct
}

// find returns the forward that would make n answer on addr, if it needs one and has a workload.
func (h host) find(s Service, n Need, protocol netwatch.Protocol, addr netip.Addr, old []follow.Forward) (f follow.Forward, found bool) {
	port := follow.Port{Protocol: protocol, At: n.on(addr)}
	isKept := s.Keeps && slices.ContainsFunc(old, func(f follow.Forward) bool { return f.Port() == port })
	if !addr.IsValid() || h.serves(port) && !isKept && !s.Reclaims {
		return f, false
	}
	homes := n.places(old)
	if s.Keeps && n.Origin.IsValid() {
		homes = []netip.Addr{n.Origin}
	}
	for _, home := range homes {
		if to, found := h.target(follow.Port{Protocol: protocol, At: n.on(home)}, addr); found && home != addr {
			return follow.Forward{Protocol: protocol, From: n.on(addr), Home: n.on(home), To: to}, true
		}
	}
	return f, false
}

// A claim is the use of a port by the first service that has it forwarded.
type claim struct {
	name string
	to   netip.AddrPort
}

// decide returns the forwards that each service is to have.
func (h host) decide(settings Settings, services []Service, old map[string]Outcome) map[string]Outcome {
	outcomes, claims := map[string]Outcome{}, map[follow.Port]claim{}
	add := func(s Service, f follow.Forward) {
		o := outcomes[s.ID]
		if !slices.ContainsFunc(o.Forwards, func(other follow.Forward) bool { return other.Port() == f.Port() }) {
			f.Answers = slices.Contains(old[s.ID].Forwards, answering(f))
			o.Forwards, claims[f.Port()] = append(o.Forwards, f), cmp.Or(claims[f.Port()], claim{s.Name, f.To})
			outcomes[s.ID] = o
		}
	}
	// Where clients are sent now comes first, so that no move takes a port away from a service that has it.
	for _, s := range services {
		for _, f := range h.needed(s, forwardsOf(s.ID, old), func(n Need) netip.Addr { return n.At }) {
			if refusal(settings, s, f, claims) == "" && h.obstacle(f.From, f.Home, f.To) == "" {
				add(s, f)
			}
		}
	}
	for _, s := range services {
		var allowed []follow.Forward
		var why, obstacle string
		stays := false
		for _, f := range h.needed(s, forwardsOf(s.ID, old), func(n Need) netip.Addr { return n.Goal }) {
			reason := cmp.Or(refusal(settings, s, f, claims), s.Stays)
			if reason == "" {
				reason = h.obstacle(f.From, f.Home, f.To)
				obstacle = cmp.Or(obstacle, reason)
			}
			if reason != "" {
				why, stays = cmp.Or(why, reason), stays || h.network.Works(f.Home.Addr())
			} else {
				allowed = append(allowed, f)
			}
		}
		for _, f := range allowed {
			if !stays { // one port holds the whole service back
				add(s, f)
			}
		}
		if m := (Memory{Forwards: outcomes[s.ID].Forwards, Published: h.published(s, forwardsOf(s.ID, old))}); !m.IsZero() || why != "" {
			m.Keeps = s.Keeps && len(m.Forwards) > 0
			outcomes[s.ID] = Outcome{m, cmp.Or(obstacle, why), obstacle != ""}
		}
	}
	return outcomes
}

func answering(f follow.Forward) follow.Forward {
	f.Answers = true
	return f
}

func (h host) needed(s Service, old []follow.Forward, where func(Need) netip.Addr) (forwards []follow.Forward) {
	for _, n := range s.Needs {
		for _, protocol := range n.Protocols {
			if f, found := h.find(s, n, protocol, where(n), old); found {
				forwards = append(forwards, f)
			}
		}
	}
	return forwards
}

func refusal(settings Settings, s Service, f follow.Forward, claims map[follow.Port]claim) string {
	other, claimed := claims[f.Port()]
	switch {
	case s.Barred != "":
		return s.Barred
	case netwatch.Exposes(f.Home.Addr(), f.From.Addr()) && !settings.AllowPublic:
		return fmt.Sprintf("%s is public and %s is not, so forwarding takes forward.allow_public", f.From.Addr(), f.Home.Addr())
	case claimed && other.to != f.To:
		return fmt.Sprintf("%s/%s is forwarded for %s", f.From, f.Protocol, other.name)
	}
	return ""
}

// obstacle says why no rule could be right that leads from one port to another, for the workload that has home. It is "" if one can.
func (h host) obstacle(from, home, to netip.AddrPort) string {
	switch {
	case from.Addr().Is4() != home.Addr().Is4():
		return "the kernel can't forward between IPv4 and IPv6"
	case to.Addr() != home.Addr() || h.canRewrite(from, to) || h.firewall == "":
		return ""
	case h.rewrites:
		return fmt.Sprintf("a NAT rule sends %s to %s, and the firewall (%s) would misjudge a second one", home, to, h.firewall)
	}
	return fmt.Sprintf("this kernel lets readdress forward only by NAT (it is older than 5.4, or this is a user namespace), which the firewall (%s) would misjudge", h.firewall)
}

func (h host) canRewrite(from, socket netip.AddrPort) bool {
	return h.rewrites && from.Port() == socket.Port()
}

func (h host) published(s Service, old []follow.Forward) (list []Published) {
	for _, n := range s.Needs {
		for _, addr := range n.places(old) {
			for _, protocol := range n.Protocols {
				p := follow.Port{Protocol: protocol, At: n.on(addr)}
				if t := h.targets[p]; t.To.IsValid() && t.To != p.At && !slices.Contains(list, Published{p, t}) {
					list = append(list, Published{p, t})
				}
			}
		}
	}
	return list
}

// rules returns what the kernel needs for f.
func (h host) rules(f follow.Forward) []nft.Rule {
	home := follow.Port{Protocol: f.Protocol, At: f.Home}
	rule := nft.Rule{Protocol: f.Protocol, From: f.From, To: f.To, Subnet: h.targets[home].Subnet}
	rule.Rewritten = f.To.Addr() == f.Home.Addr() && h.canRewrite(f.From, f.To)
	if rule.Subnet.IsValid() && h.listens(home, f.From.Addr()) && h.obstacle(f.From, f.Home, f.Home) == "" {
		// Docker's bridge may not send a frame back to where it came from, so its containers reach themselves through its proxy.
		return []nft.Rule{rule, {Protocol: f.Protocol, From: f.From, To: f.Home, Client: f.To.Addr(), Rewritten: h.rewrites}}
	}
	return []nft.Rule{rule}
}
