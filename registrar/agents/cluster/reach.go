package cluster

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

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

// A Network is the host's way to other hosts.
type Network interface {
	// Connects reports that a TCP connection is taken. From may be zero.
	Connects(ctx context.Context, from netip.Addr, to netip.AddrPort) bool
	// Lookup returns nothing for a name that is unknown, and while DNS is down.
	Lookup(ctx context.Context, name string) []netip.Addr
	// DeadRoute tells of a route to an address that leads over a link without carrier, which the kernel keeps using.
	DeadRoute(_ netwatch.Snapshot, to netip.Addr) problem.Problem
}

// A Reach asks members whether they take a connection From an address of this host.
type Reach struct {
	Network Network
	From    netip.Addr
	// Timeout is DialTimeout if it is left out.
	Timeout time.Duration
}

// Answering returns the members that do, as soon as enough have. A server is called on its RPC port.
func (r Reach) Answering(ctx context.Context, members []consul.Member, enough int) (answering []consul.Member) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(r.Timeout, DialTimeout))
	defer cancel()
	results := make(chan *consul.Member, len(members))
	for _, member := range members {
		go func() {
			if r.Network.Connects(ctx, r.From, cmp.Or(member.RPC, member.Gossip)) {
				results <- &member
			} else {
				results <- nil
			}
		}()
	}
	for i := 0; i < len(members) && len(answering) < enough; i++ {
		if member := <-results; member != nil {
			answering = append(answering, *member)
		}
	}
	return answering
}

// Any reports that one of the members does.
func (r Reach) Any(ctx context.Context, members []consul.Member) bool {
	return len(r.Answering(ctx, members, 1)) > 0
}

// Resolve returns where a list of addresses and names leads now. It passes over cloud queries and templates.
func Resolve(ctx context.Context, network Network, entries []string, usualPort uint16) []netip.AddrPort {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	found := make([][]netip.AddrPort, len(entries))
	var lookups sync.WaitGroup
	for i, entry := range entries {
		if host, port := split(entry, usualPort); host != "" {
			lookups.Go(func() {
				for _, addr := range network.Lookup(ctx, host) {
					found[i] = append(found[i], netip.AddrPortFrom(addr.Unmap(), port))
				}
			})
		}
	}
	lookups.Wait()
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(found...)), netip.AddrPort.Compare))
}

// HasNames reports a list that Resolve may find other addresses in from one day to the next.
func HasNames(entries []string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		host, _ := split(entry, 0)
		_, notAnAddress := netip.ParseAddr(host)
		return host != "" && notAnAddress != nil
	})
}

func split(entry string, usualPort uint16) (host string, port uint16) {
	if strings.ContainsAny(entry, "={") {
		return "", 0
	}
	host, portText, err := net.SplitHostPort(entry)
	if err != nil {
		return strings.Trim(entry, "[]"), usualPort
	}
	number, _ := strconv.ParseUint(portText, 10, 16) // the agent has taken it
	return host, uint16(number)
}

// NamedServers returns where the agent's retry_join leads now, which is all that is known of servers that have moved.
func (k Known) NamedServers(ctx context.Context, network Network) (servers []consul.Member) {
	rpcPort := uint16(usualRPCPort)
	for _, server := range k.Servers() {
		rpcPort = server.RPC.Port()
	}
	// The address file adds the old addresses to the list. Where it has names, they alone tell where the servers are.
	entries := k.Agent.RetryJoin
	if HasNames(entries) {
		entries = slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return !HasNames([]string{entry}) })
	}
	for _, gossip := range Resolve(ctx, network, entries, k.Agent.GossipPort) {
		servers = append(servers, consul.Member{Gossip: gossip, RPC: netip.AddrPortFrom(gossip.Addr(), rpcPort)})
	}
	return servers
}

// Without returns the members whose address none of the others has.
func Without(members, others []consul.Member) []consul.Member {
	address := func(m consul.Member) netip.Addr { return cmp.Or(m.RPC, m.Gossip).Addr() }
	return slices.DeleteFunc(slices.Clone(members), func(m consul.Member) bool {
		return slices.ContainsFunc(others, func(other consul.Member) bool { return address(other) == address(m) })
	})
}
