package nft

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
)

// A firewall misjudges NAT to an old address: ufw drops what is not for an address of the host, and firewalld accepts
// whatever was translated. So behind one, a packet for a socket keeps the new address until it has been let in, and
// is rewritten only then. A reply is rewritten before conntrack and the firewall see it. Conntrack knows nothing
// of this, so the table itself remembers which address each client has called. That is slower than NAT.

// The sets for that, each with its family's suffix.
const (
	homesSet   = "homes"   // maps each From that is rewritten to the address of its To
	frontsSet  = "fronts"  // each such From
	lastingSet = "lasting" // maps the port of each, for TCP, to the address of its To

	// The kernel fills these two. A key is a client's address and port, the protocol, and the socket's port.
	flowsSet = "flows" // maps each flow that came through a forward to the address that it called
	openSet  = "open"  // each TCP connection to one of the sockets that is open, forwarded or not
)

const (
	// These are how long a flow may be silent. They are conntrack's defaults, for an open connection and for any other.
	idleWhileOpen = 5 * 24 * time.Hour
	idleOtherwise = 2 * time.Minute
	// maxFlows is four times conntrack's default on a large host. A flow takes about 100 bytes.
	maxFlows = 1 << 20
)

// addFlowSets adds to a transaction the sets that the kernel fills, unless it has them, and some connections that are open.
func (f family) addFlowSets(conn *nftables.Conn, table *nftables.Table, connections []nftables.SetElement) error {
	flow := nftables.MustConcatSetType(f.addr, nftables.TypeInetService, nftables.TypeInetProto, nftables.TypeInetService)
	open := nftables.Set{Table: table, Name: openSet + f.suffix, KeyType: flow, Dynamic: true, HasTimeout: true, Timeout: idleWhileOpen, Size: maxFlows}
	flows := open
	flows.Name, flows.IsMap, flows.DataType = flowsSet+f.suffix, true, f.addr

	err := errors.Join(conn.AddSet(&flows, nil), conn.AddSet(&open, nil))
	for some := range slices.Chunk(connections, elementsPerMessage) {
		err = errors.Join(err, conn.SetAddElements(&open, some))
	}
	return err
}

// rewritingChains returns the chains for those of rules that are Rewritten. What `nft list` shows
// of them should load again, since some people save their firewall that way.
func rewritingChains(mark uint32, rules []Rule) []*chain {
	var (
		arriving = newChain("arriving", nftables.ChainTypeNAT, nftables.ChainHookInput, 100)
		admitted = newChain("admitted", nftables.ChainTypeFilter, nftables.ChainHookInput, 300)
		answered = newChain("answered", nftables.ChainTypeFilter, nftables.ChainHookOutput, -300)
	)
	for _, f := range families {
		homes := f.homes(rules)
		if len(homes) == 0 {
			continue
		}
		admitted.add(marking(f.named("a probe for the workload itself"), mark), hasMark(mark), f.is(), accept)
		// A client may use one port towards two of our addresses at once. The socket could not tell those connections apart.
		arriving.add(f.named("a client's port that is in use gets another"), f.is(), isTCP, hasFlag(flagSYN), f.flow(inbound), f.in(openSet), f.anotherPort())
		f.admit(admitted, homes)
		f.answer(answered)
	}
	return []*chain{arriving, admitted, answered}
}

// homes returns the family's old addresses that packets are rewritten to, in order.
func (f family) homes(rules []Rule) (homes []netip.Addr) {
	for _, r := range rules {
		if r.Rewritten && f.has(r.To.Addr()) {
			homes = append(homes, r.To.Addr())
		}
	}
	slices.SortFunc(homes, netip.Addr.Compare)
	return slices.Compact(homes)
}

// admitErrors passes ICMP errors on. Without them, a large answer would never get through a narrow path.
func (f family) admitErrors(c *chain, homes []netip.Addr) {
	isError := slices.Concat(isRelated, f.is(), isProtocol(f.icmp))
	c.add(f.named("forward an ICMP error"), isError, f.quotedPort(), f.get(homesSet), f.store(f.daddr))
	for _, home := range homes {
		c.add("and make it about "+home.String(), isError, f.load(f.daddr, first), []expr.Any{equals(home.AsSlice()...)}, f.requote(home), accept)
	}
}

func (f family) admit(c *chain, homes []netip.Addr) {
	isDirect := slices.Concat(f.is(), f.port(first), f.in(socketsSet))
	isNotForwarded := slices.Concat(f.port(first), []expr.Any{&expr.Lookup{SetName: frontsSet + f.suffix, SourceRegister: first, Invert: true}})
	goHome := slices.Concat(f.port(first), f.get(homesSet), f.store(f.daddr))

	// Nearly every packet is for this rule, so it comes first.
	c.add(f.named("forward an open connection"), f.is(), f.port(first), f.in(frontsSet), isOpen, f.keepOpen(), f.remember(inbound, idleWhileOpen), goHome, accept)
	f.admitErrors(c, homes)
	c.add(f.named("an open connection to the old address"), isDirect, isOpen, f.keepOpen(), accept)
	c.add(f.named("any other flow to it"), isDirect, f.close(inbound), f.forget(), accept)
	c.add(f.named("a connection whose forward has moved on"), f.is(), isTCP, isNotForwarded, f.flow(inbound), f.in(openSet),
		loadPort(destinationPort, first), f.get(lastingSet), f.store(f.daddr), accept)
	c.add(f.named("the rest is for no forward"), f.is(), isNotForwarded, accept)

	c.add(f.named("a new flow replaces an old one"), f.is(), isFirstPacket, f.forget())
	c.add(f.named("so does a connection that conntrack takes for an earlier one"), f.is(), isTCP, hasFlag(flagSYN), f.forget())
	c.add(f.named("forward any other flow"), f.is(), f.close(inbound), f.remember(inbound, idleOtherwise), goHome, accept)
}

func (f family) answer(c *chain) {
	isFromSocket := slices.Concat(f.is(), f.load(f.saddr, first), loadProtocol(f.after(first)), loadPort(sourcePort, f.after(first)+1), f.in(socketsSet))
	asCalled := slices.Concat(f.flow(outbound), f.get(flowsSet), f.store(f.saddr))

	c.add(f.named("a reply on a connection"), isTCP, lacksFlags(flagFIN|flagRST), isFromSocket, asCalled, accept)
	// The client may be gone, and so never send its part of the end.
	c.add(f.named("the end of a connection"), isTCP, hasFlag(flagFIN|flagRST), isFromSocket, f.close(outbound))
	c.add(f.named("any other reply"), isFromSocket, asCalled, f.remember(outbound, idleOtherwise))
}

// A direction says which way a packet of a client's flow goes.
type direction bool

const (
	inbound  direction = true
	outbound direction = false
)

// Flags of TCP's header.
const (
	flagFIN = 0x01
	flagSYN = 0x02
	flagRST = 0x04
)

// statusConfirmed is IPS_CONFIRMED of linux/netfilter/nf_conntrack_common.h, and opDelete NFT_DYNSET_OP_DELETE of nf_tables.h.
const (
	statusConfirmed = 1 << 3
	opDelete        = 2
)

var (
	isTCP         = isProtocol(unix.IPPROTO_TCP)
	isFirstPacket = []expr.Any{&expr.Ct{Key: expr.CtKeySTATUS, Register: first}, bitwise(word(statusConfirmed), word(0)), equals(word(0)...)}
	// isOpen goes by conntrack's timeout, which is all that nftables shows of TCP's state. It is short during the handshake and the close.
	isOpen = slices.Concat(isTCP, hasBit(&expr.Ct{Key: expr.CtKeySTATUS, Register: first}, statusConfirmed), []expr.Any{
		&expr.Ct{Key: expr.CtKeyEXPIRATION, Register: first},
		&expr.Byteorder{SourceRegister: first, DestRegister: first, Op: expr.ByteorderHton, Len: 4, Size: 4},
		&expr.Cmp{Op: expr.CmpOpGt, Register: first, Data: binary.BigEndian.AppendUint32(nil, uint32(idleOtherwise.Milliseconds()))},
	})
)

func isProtocol(number byte) []expr.Any { return append(loadProtocol(first), equals(number)) }

func hasFlag(flags byte) []expr.Any    { return compareFlags(flags, expr.CmpOpNeq) }
func lacksFlags(flags byte) []expr.Any { return compareFlags(flags, expr.CmpOpEq) }

func compareFlags(flags byte, withZero expr.CmpOp) []expr.Any {
	return []expr.Any{
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: 13, Len: 1, DestRegister: first},
		bitwise([]byte{flags}, []byte{0}), &expr.Cmp{Op: withZero, Register: first, Data: []byte{0}},
	}
}

// flow loads the packet's key in flowsSet and openSet.
func (f family) flow(d direction) []expr.Any {
	client, clientPort, ourPort := f.saddr, sourcePort, destinationPort
	if d == outbound {
		client, clientPort, ourPort = f.daddr, destinationPort, sourcePort
	}
	next := f.after(first)
	return slices.Concat(f.load(client, first), loadPort(clientPort, next), loadProtocol(next+1), loadPort(ourPort, next+2))
}

func (f family) remember(d direction, idle time.Duration) []expr.Any {
	return f.changeFlow(d, expr.Dynset{Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: idle})
}

func (f family) forget() []expr.Any { return f.changeFlow(inbound, expr.Dynset{Operation: opDelete}) }

func (f family) changeFlow(d direction, change expr.Dynset) []expr.Any {
	called := f.daddr
	if d == outbound {
		called = f.saddr
	}
	change.SetName, change.SrcRegKey, change.SrcRegData = flowsSet+f.suffix, first, f.after(first)+3
	return slices.Concat(f.flow(d), f.load(called, change.SrcRegData), []expr.Any{&change})
}

func (f family) keepOpen() []expr.Any {
	return append(f.flow(inbound), &expr.Dynset{SetName: openSet + f.suffix, SrcRegKey: first, Operation: unix.NFT_DYNSET_OP_UPDATE})
}

func (f family) close(d direction) []expr.Any {
	return append(f.flow(d), &expr.Dynset{SetName: openSet + f.suffix, SrcRegKey: first, Operation: opDelete})
}

// store writes the address that is loaded into the header, and mends the checksums.
func (f family) store(offset uint32) []expr.Any {
	write := &expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: first, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.addr.Bytes,
		CsumType: expr.CsumTypeInet, CsumOffset: 10, CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR,
	}
	if f.proto == unix.NFPROTO_IPV6 {
		// IPv6 has no checksum of its own, but the library sends the flags only with one. This one is overwritten at once.
		write.CsumOffset = offset
	}
	return []expr.Any{write}
}

// quotedPort loads the From of the flow that an ICMP error is about.
func (f family) quotedPort() []expr.Any {
	return append(f.load(f.daddr, first), &expr.Ct{Key: expr.CtKeyPROTOCOL, Register: f.after(first)}, &expr.Ct{Key: expr.CtKeyPROTODST, Register: f.after(first) + 1})
}

// requote makes home the source of the packet that an ICMP error quotes. The kernel finds the socket by that.
func (f family) requote(home netip.Addr) []expr.Any {
	const icmpHeader, icmpChecksum = 8, 2
	return []expr.Any{&expr.Immediate{Register: first, Data: home.AsSlice()}, &expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: first, Base: expr.PayloadBaseTransportHeader, Offset: icmpHeader + f.saddr, Len: f.addr.Bytes,
		CsumType: expr.CsumTypeInet, CsumOffset: icmpChecksum,
	}}
}

func (f family) anotherPort() []expr.Any {
	return append(f.load(f.saddr, first), &expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.proto), RegAddrMin: first, FullyRandom: true})
}

// openConnections returns the keys, for openSet, of the connections that the sockets behind some rules have now.
func (f family) openConnections(rules []Rule) (keys []nftables.SetElement) {
	sockets := map[netip.AddrPort]bool{}
	for _, r := range rules {
		sockets[r.To] = sockets[r.To] || r.Rewritten && r.Protocol == netwatch.TCP && f.has(r.To.Addr())
	}
	all, _ := netwatch.Connections(0) // without them, each is noted at its next packet
	for _, c := range all {
		if c.Established && sockets[c.Local] {
			key := addrKey(c.Peer.Addr()) + portField(c.Peer.Port()) + protocolField(netwatch.TCP) + portField(c.Local.Port())
			keys = append(keys, nftables.SetElement{Key: []byte(key)})
		}
	}
	return keys
}
