package simulation

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/consul"
)

const (
	gossipPort, rpcPort = 8301, 8300

	// suspicionTime is how long gossip takes to fail a member, and reclaimTime how long it then keeps its name for its address.
	suspicionTime, reclaimTime = 6 * time.Second, 30 * time.Second
	retryInterval              = 30 * time.Second
)

// A peer is another host: a server, or for a lone server its client.
type peer struct {
	name string
	addr netip.Addr
	// downSince is zero while it is up.
	downSince time.Time
}

// A cluster is the other hosts, and what their gossip has of this one.
type cluster struct {
	peers []peer
	// movedAt is when the peers last changed their addresses.
	movedAt      time.Time
	inDNS        []netip.Addr
	dnsDownUntil time.Time

	// status is 0 for a node that gossip does not know. It has been so on address since then.
	status  consul.MemberStatus
	address netip.Addr
	since   time.Time
	// verdict is the timer that will fail the member, or take it back.
	verdict *time.Timer

	// hasDeadMembers says that so many others are unreachable that a goodbye to random ones is lost.
	hasDeadMembers bool
	// original is where the machine runs that this one is a copy of, if it is one.
	original netip.Addr
}

func newCluster(r role) (c cluster) {
	c.peers = []peer{{name: "other-1", addr: netip.MustParseAddr("10.9.0.2")}}
	if r == oneOfThree {
		c.peers = append(c.peers, peer{name: "other-2", addr: netip.MustParseAddr("10.9.0.3")})
	}
	c.updateDNS()
	return c
}

func (c *cluster) updateDNS() {
	c.inDNS = nil
	for _, p := range c.peers {
		c.inDNS = append(c.inDNS, p.addr)
	}
}

func (c *cluster) answersAt(addr netip.Addr) bool {
	return slices.ContainsFunc(c.peers, func(p peer) bool { return p.addr == addr && p.downSince.IsZero() })
}

func (c *cluster) peersUp() (n int) {
	for _, p := range c.peers {
		if p.downSince.IsZero() {
			n++
		}
	}
	return n
}

// gossips reports a process that answers the others' probes.
func (w *world) gossips(p *process) bool {
	return p != nil && p.socket != 0 && !p.isDeaf && !p.hasLeft && w.isRouted(p.address)
}

// isMember reports that gossip has the present process, where it is.
func (w *world) isMember() bool {
	p := w.consul.process
	return w.gossips(p) && w.cluster.status == consul.Alive && w.cluster.address == p.address
}

func (w *world) hasLeader() bool {
	p := w.consul.process
	switch w.role {
	case loneServer:
		return p != nil && p.socket != 0 && !time.Now().Before(p.electedAt)
	case oneOfThree:
		return w.cluster.peersUp() == 2 || w.cluster.peersUp() == 1 && w.cluster.status == consul.Alive
	default:
		return w.cluster.peersUp() > 0
	}
}

func (w *world) setMember(status consul.MemberStatus, addr netip.Addr) {
	c := &w.cluster
	if c.status == status && c.address == addr {
		return
	}
	c.status, c.address, c.since = status, addr, time.Now()
	if c.verdict != nil {
		c.verdict.Stop()
		c.verdict = nil
	}
	w.tell("gossip has the node %s on %s", status, addr)
	w.reconcile()
}

// probeMember fails a member that does not answer, and takes one back that does again.
func (w *world) probeMember() {
	c, p := &w.cluster, w.consul.process
	answers := w.gossips(p) && p.address == c.address && w.knowsServers(p) || c.original.IsValid() && c.original == c.address
	isWrong := c.status == consul.Alive && !answers || c.status == consul.Failed && answers
	switch {
	case w.role == loneServer: // it has the last word on itself
	case isWrong && c.verdict == nil && answers:
		c.verdict = w.after(2*time.Second, func() { w.setMember(consul.Alive, c.address) })
	case isWrong && c.verdict == nil:
		c.verdict = w.after(suspicionTime, func() { w.setMember(consul.Failed, c.address) })
	case !isWrong && c.verdict != nil:
		c.verdict.Stop()
		c.verdict = nil
	}
}

func (w *world) knowsServers(p *process) bool { return p.server == w.cluster.peers[0].addr }

var errNoJoin = errors.New("no member answers")

// join is an exchange of state with a peer. It may work, and yet leave the agent refused.
func (w *world) join(p *process, with netip.Addr) error {
	c := &w.cluster
	if w.role == loneServer && with == p.address && w.has(with) {
		p.hasJoinedItself = true
		return nil
	}
	if p.isDeaf || p.hasLeft || !w.maySend(p.address) || !c.answersAt(with) {
		return errNoJoin
	}
	if !p.server.IsValid() || time.Since(c.movedAt) > suspicionTime+reclaimTime { // the agent refuses a peer on a new address too
		p.server = c.peers[0].addr
	}
	isRefused := c.status == consul.Failed && time.Since(c.since) < reclaimTime
	switch {
	case w.role == loneServer:
	case c.address == p.address || c.status != consul.Alive && !isRefused:
		w.setMember(consul.Alive, p.address)
	case c.status == consul.Alive:
		w.consul.meanwhile(p, 2*time.Second, func() {
			w.tell("Consul loses the vote on its name")
			p.isDeaf = true
		})
	}
	return nil
}

// retryJoin tries until a join has worked, and never again. From then on, the agent only exchanges state with those that it knows.
func (w *world) retryJoin(p *process) {
	known := []netip.Addr{netip.MustParseAddr("10.9.0.2")}
	if w.hasNames {
		known = w.cluster.inDNS
	}
	for _, member := range p.file.Join {
		known = append(slices.Clip(known), member.Addr())
	}
	if p.server.IsValid() {
		known = []netip.Addr{p.server}
	}
	for _, addr := range known {
		if w.join(p, addr) == nil {
			break
		}
	}
	if !w.isMember() || !p.server.IsValid() {
		w.consul.meanwhile(p, retryInterval, func() { w.retryJoin(p) })
	}
}

// leave is the agent's goodbye. It counts only from a member that is alive, and only if somebody hears it.
func (w *world) leave(p *process) {
	c, delay := &w.cluster, 400*time.Millisecond
	if w.role != client {
		delay += 3 * time.Second // for the WAN pool
	}
	w.tell("Consul begins to leave")
	p.isLeaving = true
	w.consul.meanwhile(p, delay, func() {
		p.hasLeft = true
		isSteered := w.isSteered() && len(w.goodbye.Pools) > 0
		isHeard := w.maySend(p.address) && w.knowsServers(p) && (!c.hasDeadMembers || isSteered)
		if isHeard && c.status == consul.Alive && c.address == p.address && w.role != loneServer {
			w.setMember(consul.Left, p.address)
		}
		w.consul.meanwhile(p, 100*time.Millisecond, w.updateTTL)
		w.consul.meanwhile(p, 3*time.Second, w.consul.end)
	})
}
