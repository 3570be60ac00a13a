package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"
)

var (
	goodbyeTable = &nftables.Table{Family: nftables.TableFamilyINet, Name: "readdress_goodbye"}
	// arpTable keeps the host from claiming a shadow that can be bound.
	arpTable = &nftables.Table{Family: nftables.TableFamilyARP, Name: goodbyeTable.Name}
	// goodbyeSettings are next to a forward's default ones. They are in use for a few seconds only.
	goodbyeSettings = Settings{Mark: 0x800, Table: 7324}
)

// steersFor is when the kernel itself ends Pools, Cut and Closed, which would harm an agent that stays if readdress died.
const steersFor = 30 * time.Second

// A Goodbye is what the kernel does for an agent that is about to leave its cluster.
type Goodbye struct {
	// Lost gets a shadow, unless it is zero. Sockets that are bound to it can then send to Ports of other hosts, as if
	// from From, and get their answers. This host's own connections to those ports of Lost are delivered too.
	// No other host can tell that the address is in use here.
	Lost  netip.Addr `json:"lost,omitzero"`
	From  netip.Addr `json:"from"`
	Ports []uint16   `json:"ports,omitempty"`
	// IsBindable also lets new sockets bind Lost, as the agent does to call a server again. The
	// host then takes that address for its own, so it is for a moment only.
	IsBindable bool `json:"is_bindable,omitempty"`

	Pools []Pool `json:"pools,omitempty"`
	// Cut holds the TCP ports of other hosts to which nothing more is sent: from CutFrom, or if that is zero, at all.
	Cut     []uint16   `json:"cut,omitempty"`
	CutFrom netip.Addr `json:"cut_from,omitzero"`
	// Closed is a TCP port of this host that takes no new connection from another.
	Closed uint16 `json:"closed,omitempty"`
}

// A Pool sends all that leaves one UDP port of gossip to one member. Gossip would pick a few at random, which may be dead.
// One without a member ends that.
type Pool struct {
	Port uint16         `json:"port"`
	To   netip.AddrPort `json:"to"`
}

// Begin puts g in force until EndGoodbye. It may be called again with more to do.
func (g Goodbye) Begin() error {
	shadows, err := goodbye.read()
	if err != nil {
		return err
	}
	// The routing rule is made even with no shadow, since SaysGoodbye goes by it.
	inUse, wanted := map[int]bool{routingFamily(g.From): true}, map[netip.Addr]bool{}
	if g.Lost.IsValid() { // one on a link without carrier may still go, so it gets a shadow too
		wanted[g.Lost] = true
	}
	if err := shadows.add(goodbyeSettings, inUse, wanted); err != nil {
		return err
	}
	if err := shadows.prune(goodbyeSettings, inUse, wanted); err != nil {
		return err
	}
	if err := g.writeTable(); err != nil {
		return fmt.Errorf("writing the nftables table: %w", err)
	}
	// Without this the goodbye works all the same, and the caller finds that the agent reaches no server.
	if g.IsBindable && g.Lost.IsValid() && (g.Lost.Is6() || g.silenceARP() == nil) {
		_ = shadows.letBind(g.Lost)
	}
	return forgetFlows(func(flow conntrack.Tuple, _ bool) bool {
		isOfShadow := flow.IP.SourceAddress == g.Lost || flow.IP.DestinationAddress == g.Lost
		isOfPool := slices.ContainsFunc(g.Pools, func(p Pool) bool { return p.Port == flow.Proto.SourcePort })
		return flow.Proto.Protocol == unix.IPPROTO_UDP &&
			(isOfPool || isOfShadow && slices.Contains(g.Ports, flow.Proto.DestinationPort))
	})
}

func (g Goodbye) writeTable() error {
	conn, err := dialTables()
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseLasting() }()

	conn.DelTable(conn.AddTable(goodbyeTable)) // all of this is one transaction
	conn.AddTable(goodbyeTable)
	timer := &nftables.Set{
		Table: goodbyeTable, Name: "steered", KeyType: nftables.TypeInetProto, HasTimeout: true, Timeout: steersFor,
	}
	protocols := []nftables.SetElement{{Key: []byte{unix.IPPROTO_TCP}}, {Key: []byte{unix.IPPROTO_UDP}}}
	if err := conn.AddSet(timer, protocols); err != nil {
		return err
	}
	isInTime := append(loadProtocol(first), &expr.Lookup{SetName: timer.Name, SetID: timer.ID, SourceRegister: first})
	for _, c := range slices.Concat(g.shadowChains(), g.steeringChains(isInTime)) {
		c.Table = goodbyeTable
		c.replace(conn)
	}
	return conn.Flush()
}

// silenceARP lets no ARP packet out that has Lost as its sender. IPv6 answers only for the addresses of the link that asks.
func (g Goodbye) silenceARP() error {
	const operationOffset, senderOffset = 7, 14 // on Ethernet
	const request, outputHook = 1, 1            // ARPOP_REQUEST, and NF_ARP_OUT
	conn, err := dialTables()
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseLasting() }()

	sent := newChain("sent", nftables.ChainTypeFilter, nftables.ChainHookRef(outputHook), 0)
	fromShadow := append(ipv4.load(senderOffset, first), equals(g.Lost.AsSlice()...))
	// The kernel asks for a neighbour in the name of the packet that waits for it. Dropping that would cut the whole host off.
	sent.add("a request is in the name of the new address", fromShadow, []expr.Any{
		&expr.Payload{DestRegister: first, Base: expr.PayloadBaseNetworkHeader, Offset: operationOffset, Len: 1}, equals(request),
		&expr.Immediate{Register: first, Data: g.From.AsSlice()},
		&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: first, Base: expr.PayloadBaseNetworkHeader, Offset: senderOffset, Len: 4},
	}, accept)
	sent.add("the shadow is not claimed", fromShadow, drop)
	sent.Table = conn.AddTable(arpTable)
	sent.replace(conn)
	return conn.Flush()
}

func (g Goodbye) shadowChains() []*chain {
	if !g.Lost.IsValid() {
		return nil
	}
	var (
		// This comes before the forwards' chain, which drops whatever else is sent from a shadow.
		sent     = newChain("sent", nftables.ChainTypeRoute, nftables.ChainHookOutput, -160)
		leaving  = newChain("leaving", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 80)
		received = newChain("received", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, -90)
	)
	f, mark := familyOf(g.Lost), setBit(expr.MetaKeyMARK, goodbyeSettings.Mark)
	fromShadow, toShadow := f.isAt(f.saddr, g.Lost), f.isAt(f.daddr, g.Lost)
	// A random port keeps the translation away from the flows of the agent that comes next.
	translate := []expr.Any{
		&expr.Immediate{Register: first, Data: g.From.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.proto), RegAddrMin: first, FullyRandom: true},
	}

	for _, port := range g.Ports {
		sent.add(fmt.Sprint("this host reaches port ", port), toShadow, isPort(destinationPort, port), mark, accept)
		sent.add(fmt.Sprint("the goodbye goes to port ", port), fromShadow, isPort(destinationPort, port), mark, accept)
	}
	sent.add("a reply, as to this host or through a forward", fromShadow, isReply, mark, accept)
	var isAway []expr.Any
	if !g.IsBindable { // the address may come back
		isAway = isLocal(expr.Fib{FlagSADDR: true}, expr.CmpOpNeq)
	}
	sent.add("nothing else is sent from the shadow", fromShadow, isAway, drop)
	leaving.add("within this host", toShadow, accept)
	leaving.add("it leaves from the new address", fromShadow, hasMark(goodbyeSettings.Mark), translate)
	received.add("answers are for the shadow", toShadow, isReply, mark)
	return []*chain{sent, leaving, received}
}

func (g Goodbye) steeringChains(isInTime []expr.Any) []*chain {
	var (
		gossip = newChain("gossip", nftables.ChainTypeNAT, nftables.ChainHookOutput, -120)
		calls  = newChain("calls", nftables.ChainTypeFilter, nftables.ChainHookOutput, -90)
		called = newChain("called", nftables.ChainTypeFilter, nftables.ChainHookInput, -90)
	)
	isOutbound := isLocal(expr.Fib{FlagDADDR: true}, expr.CmpOpNeq)
	for _, pool := range g.Pools {
		if !pool.To.IsValid() {
			continue
		}
		f, portRegister := familyOf(pool.To.Addr()), familyOf(pool.To.Addr()).after(first)
		translate := []expr.Any{
			&expr.Immediate{Register: first, Data: pool.To.Addr().AsSlice()},
			&expr.Immediate{Register: portRegister, Data: []byte(portField(pool.To.Port())[:2])},
			&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.proto), RegAddrMin: first, RegProtoMin: portRegister},
		}
		gossip.add("gossip goes to a member that answers",
			f.is(), isProtocol(unix.IPPROTO_UDP), isPort(sourcePort, pool.Port), isInTime, isOutbound, translate)
	}

	var isFromAgent []expr.Any
	if f := familyOf(g.CutFrom); g.CutFrom.IsValid() {
		isFromAgent = f.isAt(f.saddr, g.CutFrom)
	}
	reset := []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
	for _, port := range g.Cut {
		calls.add("an agent that has left calls no server",
			isFromAgent, isProtocol(unix.IPPROTO_TCP), isPort(destinationPort, port), isInTime, isOutbound, reset)
	}
	if g.Closed != 0 {
		isInbound := isLocal(expr.Fib{FlagSADDR: true}, expr.CmpOpNeq)
		called.add("a server that reads its log takes no call",
			isProtocol(unix.IPPROTO_TCP), isPort(destinationPort, g.Closed), isFirstSegment(), isInTime, isInbound, reset)
	}
	return slices.DeleteFunc([]*chain{gossip, calls, called}, func(c *chain) bool { return len(c.statements) == 0 })
}

// isFirstSegment matches the one that opens a TCP connection.
func isFirstSegment() []expr.Any {
	const flagsOffset, syn, ack = 13, 0x02, 0x10
	load := &expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1, DestRegister: first}
	return []expr.Any{load, bitwise([]byte{syn | ack}, []byte{0}), equals(syn)}
}

func (f family) isAt(offset uint32, addr netip.Addr) []expr.Any {
	return slices.Concat(f.is(), f.load(offset, first), []expr.Any{equals(addr.AsSlice()...)})
}

func isPort(offset uint32, port uint16) []expr.Any {
	return append(loadPort(offset, first), equals(byte(port>>8), byte(port)))
}

// SaysGoodbye reports that a Goodbye has left something in the kernel. It takes no capability.
func SaysGoodbye() bool {
	rules, _ := goodbye.readRules() // it is made first, and removed last
	return len(rules) > 0
}

// GoodbyeShadow returns the Lost of the Goodbye that is in force, or zero. It takes no capability.
func GoodbyeShadow() netip.Addr {
	routes, _ := goodbye.readRoutes()
	for _, r := range routes {
		if r.table == goodbyeSettings.Table {
			return r.to
		}
	}
	return netip.Addr{}
}

// DropGoodbyeShadow takes the Lost of a Goodbye off the host, and leaves the rest in force.
func DropGoodbyeShadow() error {
	shadows, err := goodbye.read()
	if err != nil {
		return err
	}
	return shadows.prune(goodbyeSettings, map[int]bool{unix.AF_INET: true, unix.AF_INET6: true}, nil)
}

// EndGoodbye removes all that a Goodbye has made, in whichever process. GossipPorts are those that its Pools may have had.
func EndGoodbye(gossipPorts ...uint16) error {
	if !SaysGoodbye() {
		return nil
	}
	// The address goes before its ARP packets are let through, and the routing rule goes last.
	if err := DropGoodbyeShadow(); err != nil {
		return err
	}
	// Without nftables there is no table, and the rest must go all the same.
	if conn, err := dialTables(); err == nil {
		defer func() { _ = conn.CloseLasting() }()
		for _, table := range []*nftables.Table{goodbyeTable, arpTable} {
			conn.DelTable(table)
			if err := conn.Flush(); errors.Is(err, os.ErrPermission) {
				return fmt.Errorf("removing the nftables table: %w", err)
			}
		}
	}
	// The next agent has the same port, and would go on with the translated flows.
	forgetErr := forgetFlows(func(flow conntrack.Tuple, _ bool) bool {
		return flow.Proto.Protocol == unix.IPPROTO_UDP && slices.Contains(gossipPorts, flow.Proto.SourcePort)
	})
	shadows, err := goodbye.read()
	if err != nil {
		return err
	}
	return errors.Join(forgetErr, shadows.prune(Settings{}, nil, nil))
}
