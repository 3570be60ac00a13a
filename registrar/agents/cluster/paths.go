package cluster

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// DialTimeout allows for one lost packet.
	DialTimeout = 1300 * time.Millisecond
	// usualRPCPort is a server's, unless another is known.
	usualRPCPort = 8300
)

// Answering returns the servers that take a connection from an address of this host, as soon as enough have.
func Answering(ctx context.Context, from netip.Addr, servers []consul.Member, enough int, timeout time.Duration) (answering []consul.Member) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := make(chan *consul.Member, len(servers))
	for _, server := range servers {
		go func() {
			local := netip.AddrPortFrom(from, 0)
			if from.Is4() != server.RPC.Addr().Is4() { // the cluster is not on the family that is changing
				local = netip.AddrPort{}
			}
			conn, err := new(net.Dialer).DialTCP(ctx, "tcp", local, server.RPC)
			if err != nil {
				results <- nil
				return
			}
			conn.Close()
			results <- &server
		}()
	}
	for range servers {
		if server := <-results; server != nil {
			answering = append(answering, *server)
		}
		if len(answering) >= enough {
			break
		}
	}
	return answering
}

// ServerAnswers reports that one of the known servers takes a connection from an address of this host.
func (k Known) ServerAnswers(ctx context.Context, from netip.Addr) bool {
	return len(Answering(ctx, from, k.Servers(), 1, DialTimeout)) > 0
}

// NamedServers returns where the agent's retry_join leads now, which is all that is known of servers that were renumbered too.
func (k Known) NamedServers(ctx context.Context) (servers []consul.Member) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	rpcPort := uint16(usualRPCPort)
	for _, server := range k.Servers() {
		rpcPort = server.RPC.Port()
	}
	for _, entry := range k.Agent.RetryJoin {
		name, gossipPort := entry, uint64(k.Agent.GossipPort)
		if host, port, err := net.SplitHostPort(entry); err == nil {
			name = host
			gossipPort, _ = strconv.ParseUint(port, 10, 16)
		}
		if strings.ContainsAny(name, "={") { // a cloud query, or a template
			continue
		}
		addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name) // then that entry leads nowhere
		for _, addr := range addrs {
			addr = addr.Unmap()
			servers = append(servers, consul.Member{Gossip: netip.AddrPortFrom(addr, uint16(gossipPort)), RPC: netip.AddrPortFrom(addr, rpcPort)})
		}
	}
	return servers
}

// paths is what is known of the way to the servers from addresses that have been left, but look as if they worked.
type paths struct {
	// cutOffSince has each from which no server answers, while one does from its successor.
	cutOffSince map[netip.Addr]time.Time
	problems    []problem.Problem
}

func (p paths) next(ctx context.Context, host binder.Host, known Known) paths {
	next := paths{cutOffSince: map[netip.Addr]time.Time{}, problems: deadRoutes(host.Network, known.Servers())}
	for _, d := range host.Departures() {
		if !d.Works() || !d.To.IsValid() || ctx.Err() != nil {
			continue
		}
		began, fromOld := time.Now(), make(chan bool, 1)
		go func() { fromOld <- known.ServerAnswers(ctx, d.From) }()
		switch isNewReached, isOldReached := known.ServerAnswers(ctx, d.To), <-fromOld; {
		case isOldReached && !isNewReached:
			next.problems = append(next.problems, problem.WrongNetwork.With(d.From, d.To))
		case isNewReached && !isOldReached:
			if since, isKnown := p.cutOffSince[d.From]; isKnown {
				began = since
			}
			next.cutOffSince[d.From] = began
		}
	}
	return next
}

// deadRoutes finds the routes to the servers that lead over a link without carrier, which the kernel keeps using.
func deadRoutes(network netwatch.Snapshot, servers []consul.Member) (problems []problem.Problem) {
	for _, server := range servers {
		addr, family := server.RPC.Addr(), "ipv4"
		if addr.Is6() {
			family = "ipv6"
		}
		// With no route at all, the servers do not answer, and that is said.
		if via := network.Link(netwatch.RouteTo(addr).LinkIndex); via.Index != 0 && !via.Carrier {
			problems = append(problems, problem.DeadRoute.With(netwatch.DescribeRouteTo(addr, via.Name), via.Name, family))
		}
	}
	return slices.Compact(problems)
}
