package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"
)

var (
	goodbyeTable = &nftables.Table{Family: nftables.TableFamilyINet, Name: "readdress_goodbye"}
	// goodbyeSettings are next to a forward's default ones. They are in use for a few seconds only.
	goodbyeSettings = Settings{Mark: 0x800, Table: 7324}
)

// BeginGoodbye lets sockets that are bound to a lost address send to some ports of other hosts, as if from another address
// of this one, and get their answers. This host's own connections to those ports of the lost address are delivered too.
// It lasts until EndGoodbye. No other host can tell that the lost address is in use here.
func BeginGoodbye(lost, from netip.Addr, ports []uint16) error {
	if err := EndGoodbye(); err != nil {
		return err
	}
	shadows, err := goodbye.read()
	if err != nil {
		return err
	}
	inUse, wanted := map[int]bool{routingFamily(lost): true}, map[netip.Addr]bool{lost: true}
	// An address that is on a link without carrier may still go, so it gets a shadow too.
	if err := shadows.add(goodbyeSettings, inUse, wanted); err != nil {
		return err
	}
	if err := shadows.prune(goodbyeSettings, inUse, wanted); err != nil {
		return err
	}

	conn, err := dialTables()
	if err != nil {
		return fmt.Errorf("opening nftables: %w", err)
	}
	defer func() { _ = conn.CloseLasting() }()
	conn.AddTable(goodbyeTable)
	for _, c := range goodbyeChains(lost, from, ports) {
		c.Table = goodbyeTable
		c.replace(conn)
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("writing the nftables table: %w", err)
	}
	return forgetFlows(func(flow conntrack.Tuple) bool {
		isOurs := flow.IP.SourceAddress == lost || flow.IP.DestinationAddress == lost
		return isOurs && flow.Proto.Protocol == unix.IPPROTO_UDP && slices.Contains(ports, flow.Proto.DestinationPort)
	})
}

func goodbyeChains(lost, from netip.Addr, ports []uint16) []*chain {
	var (
		// This comes before the forwards' chain, which drops whatever else is sent from a shadow.
		sent     = newChain("sent", nftables.ChainTypeRoute, nftables.ChainHookOutput, -160)
		leaving  = newChain("leaving", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 80)
		received = newChain("received", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, -90)
	)
	f, mark := familyOf(lost), setBit(expr.MetaKeyMARK, goodbyeSettings.Mark)
	is := func(offset uint32) []expr.Any {
		return slices.Concat(f.is(), f.load(offset, first), []expr.Any{equals(lost.AsSlice()...)})
	}
	// A random port keeps the translation away from the flows of the agent that comes next.
	translate := []expr.Any{
		&expr.Immediate{Register: first, Data: from.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.proto), RegAddrMin: first, FullyRandom: true},
	}

	for _, port := range ports {
		toPort := append(loadPort(destinationPort, first), equals(byte(port>>8), byte(port)))
		sent.add(fmt.Sprint("this host reaches port ", port), is(f.daddr), toPort, mark, accept)
		sent.add(fmt.Sprint("the goodbye goes to port ", port), is(f.saddr), toPort, mark, accept)
	}
	sent.add("a reply, as to this host or through a forward", is(f.saddr), isReply, mark, accept)
	sent.add("nothing else is sent from the shadow", is(f.saddr), isLocal(expr.Fib{FlagSADDR: true}, expr.CmpOpNeq), drop)
	leaving.add("within this host", is(f.daddr), accept)
	leaving.add("it leaves from the new address", is(f.saddr), hasMark(goodbyeSettings.Mark), translate)
	received.add("answers are for the shadow", is(f.daddr), isReply, mark)
	return []*chain{sent, leaving, received}
}

// SaysGoodbye reports that BeginGoodbye has left something in the kernel. It takes no capability.
func SaysGoodbye() bool {
	rules, _ := goodbye.readRules() // it is made first, and removed last
	return len(rules) > 0
}

// EndGoodbye removes all that BeginGoodbye has made, in whichever process.
func EndGoodbye() error {
	if !SaysGoodbye() {
		return nil
	}
	// Without nftables there is no table, and the rest must go all the same.
	if conn, err := dialTables(); err == nil {
		defer func() { _ = conn.CloseLasting() }()
		conn.DelTable(goodbyeTable)
		if err := conn.Flush(); errors.Is(err, os.ErrPermission) {
			return fmt.Errorf("removing the nftables table: %w", err)
		}
	}
	shadows, err := goodbye.read()
	if err != nil {
		return err
	}
	return shadows.prune(Settings{}, nil, nil)
}
