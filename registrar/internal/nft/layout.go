package nft

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
)

// This file says what the table holds. Forwards are elements of hashed sets,
// so a packet costs the same however many there are.

var ourTable = &nftables.Table{Family: nftables.TableFamilyINet, Name: "readdress"}

// A family is IPv4 or IPv6, as nftables sees it.
type family struct {
	suffix       string
	proto, icmp  byte
	addr         nftables.SetDatatype
	saddr, daddr uint32 // offsets in the header
}

var (
	ipv4     = family{"4", unix.NFPROTO_IPV4, unix.IPPROTO_ICMP, nftables.TypeIPAddr, 12, 16}
	ipv6     = family{"6", unix.NFPROTO_IPV6, unix.IPPROTO_ICMPV6, nftables.TypeIP6Addr, 8, 24}
	families = []family{ipv4, ipv6}
)

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

func (f family) has(addr netip.Addr) bool { return familyOf(addr).proto == f.proto }

// The sets, each with its family's suffix.
const (
	forwardsSet = "forwards" // maps each From that is translated by NAT to its To
	portsSet    = "ports"    // each such From; older kernels can't test a map for a key alone
	clientsSet  = "clients"  // maps a Client and a From to a To
	socketsSet  = "sockets"  // each To that is a socket of the host
	shadowsSet  = "shadows"  // the addresses of those
)

// sets returns those whose elements are ours to give.
func sets() (all []*nftables.Set) {
	for _, f := range families {
		port := nftables.MustConcatSetType(f.addr, nftables.TypeInetProto, nftables.TypeInetService)
		clientAndPort := nftables.MustConcatSetType(f.addr, f.addr, nftables.TypeInetProto, nftables.TypeInetService)
		target := nftables.MustConcatSetType(f.addr, nftables.TypeInetService)
		all = append(all,
			&nftables.Set{Table: ourTable, Name: forwardsSet + f.suffix, KeyType: port, IsMap: true, DataType: target},
			&nftables.Set{Table: ourTable, Name: portsSet + f.suffix, KeyType: port},
			&nftables.Set{Table: ourTable, Name: clientsSet + f.suffix, KeyType: clientAndPort, IsMap: true, DataType: target},
			&nftables.Set{Table: ourTable, Name: socketsSet + f.suffix, KeyType: port},
			&nftables.Set{Table: ourTable, Name: shadowsSet + f.suffix, KeyType: f.addr},
			&nftables.Set{Table: ourTable, Name: homesSet + f.suffix, KeyType: port, IsMap: true, DataType: f.addr},
			&nftables.Set{Table: ourTable, Name: frontsSet + f.suffix, KeyType: port},
			&nftables.Set{Table: ourTable, Name: lastingSet + f.suffix, KeyType: nftables.TypeInetService, IsMap: true, DataType: f.addr})
	}
	return all
}

// An element is one entry of a set, in the kernel's bytes.
type element struct{ key, value string }

// elements returns the contents of each set, by name.
func elements(rules []Rule) map[string]map[element]bool {
	all := map[string]map[element]bool{}
	for _, set := range sets() {
		all[set.Name] = map[element]bool{}
	}
	lasting := map[string]bool{}
	for _, r := range rules {
		suffix, from, home := familyOf(r.From.Addr()).suffix, portKey(r.Protocol, r.From), addrKey(r.To.Addr())
		put := func(set, key, value string) { all[set+suffix][element{key, value}] = true }
		target := home + portField(r.To.Port())
		switch {
		case r.Client.IsValid() && r.Rewritten: // NAT to From itself keeps the other rule's from applying
			put(clientsSet, addrKey(r.Client)+from, addrKey(r.From.Addr())+portField(r.From.Port()))
		case r.Client.IsValid():
			put(clientsSet, addrKey(r.Client)+from, target)
		case !r.Rewritten:
			put(forwardsSet, from, target)
			put(portsSet, from, "")
		}
		if r.Rewritten {
			put(homesSet, from, home)
			put(frontsSet, from, "")
		}
		if port := portField(r.To.Port())[:2]; r.Rewritten && r.Protocol == netwatch.TCP && !lasting[suffix+port] {
			lasting[suffix+port] = true // a map has one value for a key, though two sockets may have one port
			put(lastingSet, port, home)
		}
		if !r.Subnet.IsValid() {
			put(socketsSet, portKey(r.Protocol, r.To), "")
			put(shadowsSet, home, "")
		}
	}
	return all
}

// Each field of a key is padded to four bytes.

func addrKey(addr netip.Addr) string { return string(addr.AsSlice()) }

func portField(port uint16) string { return string([]byte{byte(port >> 8), byte(port), 0, 0}) }

func protocolField(protocol netwatch.Protocol) string {
	return string([]byte{protocolNumber(protocol), 0, 0, 0})
}

func portKey(protocol netwatch.Protocol, at netip.AddrPort) string {
	return addrKey(at.Addr()) + protocolField(protocol) + portField(at.Port())
}

// rule undoes what elements makes of a rule in forwardsSet or homesSet.
func (f family) rule(e element) Rule {
	at := func(raw string, portAt uint32) netip.AddrPort {
		addr, _ := netip.AddrFromSlice([]byte(raw[:f.addr.Bytes]))
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16([]byte(raw[portAt:])))
	}
	port := e.key[f.addr.Bytes+4:] // for a value that has none of its own
	r := Rule{Protocol: netwatch.TCP, From: at(e.key, f.addr.Bytes+4), To: at(e.value+port, f.addr.Bytes)}
	if e.key[f.addr.Bytes] == unix.IPPROTO_UDP {
		r.Protocol = netwatch.UDP
	}
	return r
}

func protocolNumber(protocol netwatch.Protocol) uint8 {
	if protocol == netwatch.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

// A chain is one of the table's chains, with its rules.
type chain struct {
	*nftables.Chain
	statements []statement
}

// A statement is one nftables rule. It is recognised by its comment, so that
// must change whenever its expressions do.
type statement struct {
	comment string
	exprs   []expr.Any
}

func (c *chain) add(comment string, parts ...[]expr.Any) {
	c.statements = append(c.statements, statement{comment, slices.Concat(parts...)})
}

func newChain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) *chain {
	return &chain{Chain: &nftables.Chain{Table: ourTable, Name: name, Type: kind, Hooknum: hook, Priority: &priority}}
}

func chains(mark uint32, rules []Rule) []*chain {
	var (
		// Only the first translation of a connection counts, and Docker's and CNI's are at -100.
		prerouting = newChain("prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, -110)
		output     = newChain("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, -110)
		hairpin    = newChain("hairpin", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 90)
		// A NAT chain sees only a connection's first packet. These two see the rest.
		received = newChain("received", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, -90)
		sent     = newChain("sent", nftables.ChainTypeRoute, nftables.ChainHookOutput, -150)
	)
	setMark, isMarked := setBit(expr.MetaKeyMARK, mark), hasMark(mark)

	// Every packet of the host passes the last two, so they have no rule for a family
	// that has no forward, and each begins with the test that most packets fail.
	inUse := slices.DeleteFunc(slices.Clone(families), func(f family) bool {
		return !slices.ContainsFunc(rules, func(r Rule) bool { return f.has(r.From.Addr()) })
	})
	output.add(marking("a probe for the workload itself", mark), isMarked, accept)
	received.add("a reply is for no shadow", isReply, accept)
	for _, f := range inUse {
		// Once From has left the host, it may be another machine's.
		isForwarded := slices.Concat(f.is(), f.port(first), f.in(portsSet), isLocal(expr.Fib{FlagDADDR: true}, expr.CmpOpEq))
		prerouting.add(f.named("forward for one client"), isForwarded, f.load(f.saddr, first), f.port(f.after(first)), f.translate(clientsSet))
		for _, c := range []*chain{prerouting, output} {
			c.add(marking(f.named("forward"), mark), isForwarded, setMark, f.port(first), f.translate(forwardsSet))
			if len(f.homes(rules)) > 0 { // NAT to the same address changes nothing, but keeps Docker's from applying
				c.add(f.named("no other NAT for a port that is rewritten"), f.is(), f.port(first), f.in(frontsSet), f.translateToItself())
			}
		}
		received.add(marking(f.named("deliver to a shadow"), mark), f.is(), f.port(first), f.in(socketsSet), isTranslated, setMark, accept)
		received.add(marking(f.named("and its ICMP errors"), mark), isRelated, f.is(), isTranslated, f.load(f.daddr, first), f.in(shadowsSet), setMark)
		// This comes before the translation, which drops a packet that it finds no route for.
		sent.add(marking(f.named("deliver to a shadow"), mark), isOriginal, isTranslated, f.is(), f.port(first), f.in(portsSet), setMark)
	}
	sent.add("replies get the new address", isTranslated, accept)
	sent.add("so does an agent's goodbye", hasMark(goodbyeSettings.Mark), accept)
	for _, f := range inUse {
		sent.add(f.named("nothing else is sent from a shadow"), f.is(), f.load(f.saddr, first), f.in(shadowsSet), isLocal(expr.Fib{FlagSADDR: true}, expr.CmpOpNeq), drop)
	}
	for _, subnet := range subnets(rules) {
		// A container would answer its neighbour, or itself, directly and from the wrong address.
		f := familyOf(subnet.Addr())
		hairpin.add(marking("within "+subnet.String(), mark), isMarked, f.is(), f.within(f.saddr, subnet), f.within(f.daddr, subnet), []expr.Any{&expr.Masq{}})
	}
	return append([]*chain{prerouting, output, hairpin, received, sent}, rewritingChains(mark, rules)...)
}

func marking(comment string, mark uint32) string { return fmt.Sprintf("%s (mark %#x)", comment, mark) }

func subnets(rules []Rule) []netip.Prefix {
	found := map[netip.Prefix]bool{}
	for _, r := range rules {
		if r.Subnet.IsValid() {
			found[r.Subnet] = true
		}
	}
	return slices.SortedFunc(maps.Keys(found), netip.Prefix.Compare)
}

// first is the register that every expression here starts at. Registers are four bytes wide.
const first = unix.NFT_REG32_00

// statusDNAT is IPS_DST_NAT of linux/netfilter/nf_conntrack_common.h.
const statusDNAT = 1 << 5

var (
	accept       = []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop         = []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}
	isTranslated = hasBit(&expr.Ct{Key: expr.CtKeySTATUS, Register: first}, statusDNAT)
	isRelated    = hasBit(&expr.Ct{Key: expr.CtKeySTATE, Register: first}, expr.CtStateBitRELATED)
	isOriginal   = []expr.Any{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: first}, equals(0)}
	isReply      = []expr.Any{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: first}, equals(1)}
)

func word(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func equals(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: first, Data: data} }

func bitwise(and, xor []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: first, DestRegister: first, Len: uint32(len(and)), Mask: and, Xor: xor}
}

func hasBit(load expr.Any, bit uint32) []expr.Any {
	return []expr.Any{load, bitwise(word(bit), word(0)), &expr.Cmp{Op: expr.CmpOpNeq, Register: first, Data: word(0)}}
}

func hasMark(bit uint32) []expr.Any {
	return hasBit(&expr.Meta{Key: expr.MetaKeyMARK, Register: first}, bit)
}

func setBit(key expr.MetaKey, bit uint32) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: first}, bitwise(word(^bit), word(bit)), &expr.Meta{Key: key, Register: first, SourceRegister: true}}
}

// isLocal asks the kernel's "local" table, in which no shadow is.
func isLocal(which expr.Fib, op expr.CmpOp) []expr.Any {
	which.Register, which.ResultADDRTYPE = first, true
	return []expr.Any{&which, &expr.Cmp{Op: op, Register: first, Data: word(unix.RTN_LOCAL)}}
}

func (f family) named(comment string) string { return "IPv" + f.suffix + ": " + comment }

func (f family) is() []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: first}, equals(f.proto)}
}

func (f family) load(offset, register uint32) []expr.Any {
	return []expr.Any{&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.addr.Bytes, DestRegister: register}}
}

// after returns the next free register, given an address in this one.
func (f family) after(register uint32) uint32 { return register + f.addr.Bytes/4 }

// port loads the packet's destination as portKey spells it.
func (f family) port(register uint32) []expr.Any {
	return slices.Concat(f.load(f.daddr, register), loadProtocol(f.after(register)), loadPort(destinationPort, f.after(register)+1))
}

// These are offsets in the header of TCP and of UDP.
const (
	sourcePort      uint32 = 0
	destinationPort uint32 = 2
)

func loadPort(offset, register uint32) []expr.Any {
	return []expr.Any{&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 2, DestRegister: register}}
}

func loadProtocol(register uint32) []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register}}
}

// get replaces the key that is loaded with its value in a map.
func (f family) get(set string) []expr.Any {
	return []expr.Any{&expr.Lookup{SetName: set + f.suffix, SourceRegister: first, DestRegister: first, IsDestRegSet: true}}
}

func (f family) in(set string) []expr.Any {
	return []expr.Any{&expr.Lookup{SetName: set + f.suffix, SourceRegister: first}}
}

func (f family) within(offset uint32, subnet netip.Prefix) []expr.Any {
	mask := net.CIDRMask(subnet.Bits(), subnet.Addr().BitLen())
	return append(f.load(offset, first), bitwise(mask, make([]byte, len(mask))), equals(subnet.Addr().AsSlice()...))
}

// translate sends the connection to where a map says, for the key that is loaded.
func (f family) translate(set string) []expr.Any {
	return append(f.get(set), &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.proto), RegAddrMin: first, RegProtoMin: f.after(first)})
}

func (f family) translateToItself() []expr.Any {
	return append(f.load(f.daddr, first), &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.proto), RegAddrMin: first})
}
