package simulation

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// consulProgram is the Consul agent's start and end.
type consulProgram struct{ *world }

func (c consulProgram) configured() netip.Addr {
	if c.usesTemplate {
		return c.eth0
	}
	return addressA
}

func (c consulProgram) listen(p *process) bool {
	w, l := c.world, &c.local
	if c.autoEncrypt && (!c.isRouted(p.source) || !c.hasLeader()) {
		return false
	}
	checkTime := 40 * time.Second
	if l.isRestartNoted {
		checkTime = time.Second
	}
	l.webPasses, l.synced = false, map[string]string{}
	c.consul.meanwhile(p, checkTime, func() { l.webPasses, l.isRestartNoted = true, false })
	c.consul.meanwhile(p, 5*time.Millisecond, func() { w.retryJoin(p) })
	c.consul.meanwhile(p, time.Minute, func() { w.antiEntropy(p) })
	if c.role == loneServer {
		c.elect(p)
	}
	return true
}

func (c consulProgram) elect(p *process) {
	wait := 8 * time.Second
	if p.file.ElectsAtOnce {
		wait = time.Second
	}
	if p.hasJoinedItself = slices.Contains(p.file.Join, port(p.address, gossipPort)); c.consul.file != nil && c.judge.isOurStart {
		c.judgeReadiness(p)
	}
	p.electedAt = time.Now().Add(wait)
	c.consul.meanwhile(p, wait, func() { c.setMember(consul.Alive, p.address) })
}

func (c consulProgram) stopping(p *process, _ time.Duration) {
	c.judge.isGuarded = c.judge.isGuarded || p.socket != 0 && c.judge.isMaintenanceKnown && c.isMember()
}

// consulAPI is the agent's API, on loopback.
type consulAPI struct{ *world }

var (
	errRefused  = errors.New("connection refused")
	errNoServer = api.StatusError{Code: http.StatusInternalServerError, Body: "rpc error"}
)

// local answers from the agent alone.
func local[T any](ctx context.Context, c consulAPI, name string, answer func(*process) (T, error)) (value T, _ error) {
	err := c.call(ctx, name, func() (err error) {
		if p := c.consul.process; p == nil || p.socket == 0 {
			return errRefused
		}
		value, err = answer(c.consul.process)
		return err
	})
	return value, err
}

// remote has the agent call the leader. That hangs if the packets get lost, and fails at once if they can't be sent.
func (c consulAPI) remote(ctx context.Context, name string, effect func()) error {
	_, err := local(ctx, c, name, func(p *process) (none struct{}, _ error) {
		switch {
		case c.mayCall(p):
			effect()
			return none, nil
		case c.has(p.source) && p.server.IsValid() && !c.isCut(p.source):
			return none, errHangs
		}
		return none, errNoServer
	})
	return err
}

func (p *process) status() consul.MemberStatus {
	switch {
	case p.hasLeft:
		return consul.Left
	case p.isLeaving:
		return consul.Leaving
	}
	return consul.Alive
}

func (c consulAPI) Self(ctx context.Context) (consul.Info, error) {
	return local(ctx, c, "self", func(p *process) (consul.Info, error) {
		own := []netip.Addr{p.address}
		info := consul.Info{
			Node: nodeName, Address: p.address, GossipPort: gossipPort, Status: p.status(), Members: 3,
			Addresses: map[consul.Key][]netip.Addr{consul.AdvertiseAddr: own, consul.SerfLAN: own},
			IsServer:  c.role != client, HasPeers: c.role == oneOfThree, StartNeedsServer: c.autoEncrypt,
			RetryJoin: []string{"10.9.0.2"},
		}
		if c.hasNames {
			info.RetryJoin = []string{"consul.example"}
		}
		if c.role == loneServer {
			info.RPCPort = 8300
			for _, member := range p.file.Join {
				info.RetryJoin = append(info.RetryJoin, member.String())
			}
		}
		return info, nil
	})
}

func (c consulAPI) Members(ctx context.Context) ([]consul.Member, error) {
	return local(ctx, c, "members", func(p *process) ([]consul.Member, error) {
		members := []consul.Member{{Name: nodeName, Gossip: port(p.address, gossipPort), Status: p.status()}}
		for i, peer := range c.cluster.peers {
			m := consul.Member{Name: peer.name, Gossip: port(peer.addr, gossipPort), Status: consul.Alive}
			if !c.knowsServers(p) { // it has them where they were
				m.Gossip = port(p.server, gossipPort)
				for range i {
					m.Gossip = port(m.Gossip.Addr().Next(), gossipPort)
				}
			}
			if isSilent := !c.knowsServers(p) && time.Since(c.cluster.movedAt) > suspicionTime; isSilent || !peer.downSince.IsZero() {
				m.Status = consul.Failed
			}
			if c.role != loneServer {
				m.RPC = port(m.Gossip.Addr(), rpcPort)
			}
			if p.server.IsValid() {
				members = append(members, m)
			}
		}
		return members, nil
	})
}

func (c consulAPI) Servers(ctx context.Context, _ string) ([]consul.Member, error) {
	return c.Members(ctx)
}

func (c consulAPI) Peers(ctx context.Context) (peers []netip.AddrPort, _ error) {
	return peers, c.remote(ctx, "peers", func() {})
}

func (c consulAPI) raft(p *process) consul.Raft {
	raft := consul.Raft{Leader: "other-1", IsHealthy: c.cluster.peersUp() == 2 && c.isMember()}
	for _, peer := range c.cluster.peers {
		raft.Voters = append(raft.Voters, consul.Member{Name: peer.name, RPC: port(peer.addr, rpcPort)})
	}
	if !c.knowsServers(p) && p.server.IsValid() {
		raft.Voters[0].RPC, raft.Voters[1].RPC = port(p.server, rpcPort), port(p.server.Next(), rpcPort)
	}
	if c.cluster.status != consul.Left {
		raft.Voters = append(raft.Voters, consul.Member{Name: nodeName, RPC: port(c.cluster.address, rpcPort)})
	}
	return raft
}

func (c consulAPI) Raft(ctx context.Context) (raft consul.Raft, _ error) {
	err := c.remote(ctx, "raft", func() { raft = c.raft(c.consul.process) })
	return raft, err
}

func (c consulAPI) OwnRaft(ctx context.Context) (consul.Raft, error) {
	return local(ctx, c, "own raft", func(p *process) (consul.Raft, error) { return c.raft(p), nil })
}

func (c consulAPI) Checks(ctx context.Context) (map[string]consul.Check, error) {
	return local(ctx, c, "checks", func(*process) (map[string]consul.Check, error) {
		checks := map[string]consul.Check{}
		for _, service := range []string{"", web, db} {
			for _, check := range c.local.checksOf(service) {
				checks[check.CheckID] = check
			}
		}
		return checks, nil
	})
}

func (c consulAPI) Node(ctx context.Context, name string) (node consul.Node, _ error) {
	err := c.remote(ctx, "node"+name, func() { node = c.catalog.read(name) })
	return node, err
}

func (c consulAPI) NodeAtLeader(ctx context.Context, name string) (consul.Node, error) {
	return c.Node(ctx, name)
}

func (c consulAPI) IsConsistent(ctx context.Context, _ string) bool {
	is, _ := local(ctx, c, "consistent", func(p *process) (bool, error) { return c.mayCall(p), nil })
	return is
}

func (c consulAPI) RegisterPlaceholder(ctx context.Context, p consul.Placeholder) error {
	return c.remote(ctx, "placeholder", func() {
		node := c.catalog.node(consul.PlaceholderName(p.For), p.Address)
		if node.Address, node.Meta = p.Address, map[string]string{consul.PlaceholderMark: p.For}; p.IsSwept {
			c.catalog.setHealth(node, false)
		}
	})
}

func (c consulAPI) PutInCatalog(ctx context.Context, node string, _ netip.Addr, s definition.Service, checks []consul.Check) error {
	var refusal error
	err := c.remote(ctx, "put"+s.ID, func() {
		if refusal, c.catalog.nextRefusal = c.catalog.nextRefusal, nil; refusal != nil {
			return
		}
		if c.catalog.nodes[node] != nil { // or else it would take node:write
			c.catalog.put(c.catalog.nodes[node], s.ID, s.Address(), checks)
		}
	})
	return cmp.Or(err, refusal)
}

func (c consulAPI) PutCopy(ctx context.Context, p consul.Placeholder, s definition.Service, check consul.Check) error {
	return c.PutInCatalog(ctx, consul.PlaceholderName(p.For), p.Address, s, []consul.Check{check})
}

func (c consulAPI) DropFromCatalog(ctx context.Context, node string, service consul.Removal) error {
	return c.remote(ctx, "drop"+service.ID, func() {
		if c.catalog.drop(node, service.ID); service.ID == "" {
			delete(c.catalog.nodes, node)
		}
	})
}

func (c consulAPI) write(ctx context.Context, name string, effect func(*process) error) error {
	_, err := local(ctx, c, name, func(p *process) (struct{}, error) { return struct{}{}, effect(p) })
	return err
}

func (c consulAPI) AddBarrier(ctx context.Context, barrier consul.Check, _ string) error {
	return c.write(ctx, "add"+barrier.ServiceID, func(*process) error {
		if barrier.Status = critical; c.local.barriers == nil {
			c.local.barriers = map[string]consul.Check{}
		}
		c.local.barriers[barrier.ServiceID] = barrier
		return nil
	})
}

func (c consulAPI) RemoveBarrier(ctx context.Context, barrier consul.Removal) error {
	return c.write(ctx, "remove"+barrier.ID, func(*process) error {
		for service, check := range c.local.barriers {
			if check.CheckID == barrier.ID {
				delete(c.local.barriers, service)
			}
		}
		return nil
	})
}

func (c consulAPI) Join(ctx context.Context, member netip.AddrPort) error {
	return c.write(ctx, "join", func(p *process) error { return c.join(p, member.Addr()) })
}

func (c consulAPI) Leave(ctx context.Context) error {
	return c.write(ctx, "leave", func(p *process) error {
		c.judgeLeave(p)
		c.leave(p)
		return errHangs // it answers only as it ends
	})
}

func (c consulAPI) TakeTurn(ctx context.Context, turn consul.Turn) (consul.Turn, error) {
	return turn, c.remote(ctx, "take turn", func() { c.judge.holdsTurn = true })
}

func (c consulAPI) EndTurn(ctx context.Context, _ string) error {
	return c.remote(ctx, "end turn", func() { c.judge.holdsTurn = false })
}

func (c consulAPI) RemoveService(context.Context, consul.Removal) error { return nil }

func (consulAPI) WANMembers(context.Context) ([]consul.Member, error) { return nil, nil }
func (consulAPI) JoinWAN(context.Context, netip.AddrPort) error       { return nil }
func (consulAPI) Sessions(context.Context, string) ([]string, error)  { return nil, nil }
func (consulAPI) DeniesLeave(context.Context) bool                    { return false }
func (consulAPI) DeniesPlaceholder(context.Context, string) bool      { return false }
func (consulAPI) Host() netip.Addr                                    { return netip.Addr{} }
func (consulAPI) Follow(binder.Host)                                  {}

func (c consulAPI) UseShadow(addr netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if addr.IsValid() && (c.goodbye == nil || c.goodbye.Lost != addr) {
		c.fail("readdress may send its token to %s, which is not on the host", addr)
	}
}

func (consulAPI) TokenLoss(context.Context, consul.Info, []string) (none consul.TokenLoss) {
	return none
}
