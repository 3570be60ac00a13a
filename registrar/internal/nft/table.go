package nft

import (
	"errors"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// netlinkTimeout ends the wait for acknowledgements that a failed transaction never sends.
	netlinkTimeout = 10 * time.Second
	// transactionSize is room for a forward of every TCP and UDP port. A transaction is one datagram.
	transactionSize = 32 << 20
	// elementsPerMessage keeps their list within the 64 KiB of a netlink attribute.
	elementsPerMessage = 512
)

func dialTables() (*nftables.Conn, error) {
	return nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		return errors.Join(c.SetDeadline(time.Now().Add(netlinkTimeout)), c.SetWriteBuffer(transactionSize))
	}))
}

// A table is what the kernel has of ours.
type table struct {
	exists bool
	// intact says that it is active, and has our chains and sets and no others.
	intact bool
	// These are by the name of the chain or set, and empty unless the table is intact.
	comments map[string][]string
	elements map[string]map[element]bool
}

func readTable(conn *nftables.Conn) (table, error) {
	tables, err := conn.ListTablesOfFamily(ourTable.Family)
	at := slices.IndexFunc(tables, func(t *nftables.Table) bool { return t.Name == ourTable.Name })
	if err != nil || at < 0 {
		return table{}, err
	}
	t := table{exists: true, intact: tables[at].Flags == 0, comments: map[string][]string{}, elements: map[string]map[element]bool{}}
	// What can't be read back is not of our making, or was removed just now.
	if !t.intact || !t.readChains(conn) || !t.readSets(conn) {
		return table{exists: true}, nil
	}
	return t, nil
}

func (t table) readChains(conn *nftables.Conn) (ok bool) {
	found, err := conn.ListChainsOfTableFamily(ourTable.Family)
	found = slices.DeleteFunc(found, func(c *nftables.Chain) bool { return c.Table.Name != ourTable.Name })
	if err != nil || !slices.EqualFunc(found, chains(0, nil), sameChain) {
		return false
	}
	return t.readComments() == nil
}

// readComments asks the kernel itself, since the library fails on a rule that names a direction of conntrack's.
func (t table) readComments() error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	header := []byte{byte(ourTable.Family), unix.NFNETLINK_V0, 0, 0}
	name, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.NFTA_RULE_TABLE, Data: []byte(ourTable.Name + "\x00")}}) // it is short enough
	rules, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETRULE, Flags: netlink.Request | netlink.Dump},
		Data:   slices.Concat(header, name),
	})
	for _, rule := range rules {
		var chain, comment string
		attributes, _ := netlink.UnmarshalAttributes(rule.Data[len(header):]) // a rule with none is not ours
		for _, a := range attributes {
			switch a.Type {
			case unix.NFTA_RULE_CHAIN:
				chain = unix.ByteSliceToString(a.Data)
			case unix.NFTA_RULE_USERDATA:
				comment, _ = userdata.GetString(a.Data, userdata.TypeComment)
			}
		}
		t.comments[chain] = append(t.comments[chain], comment)
	}
	return err
}

func sameChain(found *nftables.Chain, ours *chain) bool {
	return found.Name == ours.Name && found.Type == ours.Type && *found.Priority == *ours.Priority && *found.Policy == nftables.ChainPolicyAccept
}

func (t table) readSets(conn *nftables.Conn) (ok bool) {
	for _, set := range sets() {
		found, err := conn.GetSetElements(set)
		if err != nil {
			return false
		}
		t.elements[set.Name] = make(map[element]bool, len(found))
		for _, e := range found {
			t.elements[set.Name][element{string(e.Key), string(e.Val)}] = true
		}
	}
	return true
}

// become changes what differs, in one transaction. A forward that stays is not touched, so it loses no packet.
func (t table) become(conn *nftables.Conn, settings Settings, rules []Rule) (changed bool, err error) {
	if t.exists && (!t.intact || len(rules) == 0) {
		conn.DelTable(ourTable)
	}
	if len(rules) == 0 {
		return t.exists, conn.Flush()
	}
	changed = !t.intact
	if changed {
		conn.AddTable(ourTable)
	}
	wanted := elements(rules)
	for _, f := range families {
		if len(missing(wanted[homesSet+f.suffix], t.elements[homesSet+f.suffix], keyOnly)) > 0 {
			err = errors.Join(err, f.addFlowSets(conn, ourTable, f.openConnections(rules)))
		}
	}
	for _, set := range sets() {
		if !t.intact {
			err = errors.Join(err, conn.AddSet(set, nil))
		}
		for surplus := range slices.Chunk(missing(t.elements[set.Name], wanted[set.Name], keyOnly), elementsPerMessage) {
			changed, err = true, errors.Join(err, conn.SetDeleteElements(set, surplus))
		}
		for lacking := range slices.Chunk(missing(wanted[set.Name], t.elements[set.Name], whole), elementsPerMessage) {
			changed, err = true, errors.Join(err, conn.SetAddElements(set, lacking))
		}
	}
	for _, c := range chains(settings.Mark, rules) {
		if t.intact && slices.EqualFunc(c.statements, t.comments[c.Name], func(s statement, comment string) bool { return s.comment == comment }) {
			continue
		}
		changed = true
		c.replace(conn)
	}
	if err != nil {
		return false, err
	}
	return changed, conn.Flush()
}

// replace adds the chain, with exactly its statements, to a transaction.
func (c *chain) replace(conn *nftables.Conn) {
	conn.FlushChain(conn.AddChain(c.Chain))
	for _, s := range c.statements {
		conn.AddRule(&nftables.Rule{Table: c.Table, Chain: c.Chain, Exprs: s.exprs, UserData: userdata.AppendString(nil, userdata.TypeComment, s.comment)})
	}
}

// missing returns the elements of these that are not among those.
func missing(these, those map[element]bool, encode func(element) nftables.SetElement) (list []nftables.SetElement) {
	for e := range these {
		if !those[e] {
			list = append(list, encode(e))
		}
	}
	return list
}

func keyOnly(e element) nftables.SetElement { return nftables.SetElement{Key: []byte(e.key)} }

func whole(e element) nftables.SetElement {
	return nftables.SetElement{Key: []byte(e.key), Val: []byte(e.value)}
}

// changed returns each forward that rules add to t, take from it or send elsewhere.
func (t table) changed(rules []Rule) (changed []Rule) {
	wanted := elements(rules)
	for _, f := range families {
		for _, set := range []string{forwardsSet, homesSet} {
			before, after := t.elements[set+f.suffix], wanted[set+f.suffix]
			for _, e := range slices.Concat(missing(before, after, whole), missing(after, before, whole)) {
				changed = append(changed, f.rule(element{string(e.Key), string(e.Val)}))
			}
		}
	}
	return changed
}
