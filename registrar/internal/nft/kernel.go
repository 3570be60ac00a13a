// Package nft makes the kernel keep sockets usable whose address has left the host. It passes ports on to
// them or to a container, and lets an agent say goodbye from such an address. No packet passes through this process.
//
// It keeps no memory: each call reads what the kernel has, and changes what differs.
package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/google/nftables"

	"github.com/readdress/readdress/netwatch"
)

// Settings names what must not clash with other software on the host.
type Settings struct {
	// Mark is the one bit of the packet mark that is ours.
	Mark uint32
	// Table is the number of our routing table.
	Table int
}

// A Rule passes what arrives at From on to To.
type Rule struct {
	Protocol netwatch.Protocol
	From, To netip.AddrPort
	// Subnet is the network of the container at To. It is zero for a socket of the host.
	Subnet netip.Prefix
	// Client, if set, makes this an exception for one client to the rule with the same From.
	Client netip.Addr
	// Rewritten is for a socket whose port is From's. It then gets its packets without NAT, as a firewall needs: see rewrite.go.
	Rewritten bool
}

// Apply makes rules the only ones in force, and reports whether that took a change.
// With no rules, it removes all that it ever made, whatever the settings were.
func Apply(settings Settings, rules []Rule) (changed bool, err error) {
	conn, err := dialTables()
	if err != nil {
		return false, fmt.Errorf("opening nftables: %w", err)
	}
	defer func() { _ = conn.CloseLasting() }()
	table, err := readTable(conn)
	if err != nil {
		return false, fmt.Errorf("reading the nftables table: %w", err)
	}
	shadows, err := forwarding.read()
	if err != nil {
		return false, err
	}

	// A shadow is in place before the first packet that needs it, and until after the last.
	if err := shadows.add(settings, familiesOf(rules), shadowed(rules)); err != nil {
		return true, err
	}
	tableChanged, err := table.become(conn, settings, rules)
	if err != nil {
		return shadows.changed, fmt.Errorf("writing the nftables table: %w", err)
	}
	err = shadows.prune(settings, familiesOf(rules), shadowed(rules))
	if tableChanged {
		err = errors.Join(err, Forget(table.changed(rules)))
	}
	return tableChanged || shadows.changed, err
}

// Check returns why Apply can't work here, if that is so. It changes nothing.
func Check() error {
	conn, err := dialTables()
	if err == nil {
		defer func() { _ = conn.CloseLasting() }()
		_, err = conn.ListTablesOfFamily(nftables.TableFamilyINet)
	}
	switch {
	case errors.Is(err, os.ErrPermission):
		return errors.New("readdress lacks CAP_NET_ADMIN")
	case err != nil:
		return fmt.Errorf("nftables can't be used: %w", err)
	}
	return nil
}

// InForce returns the settings of what Apply has left in the kernel, if it has left anything.
// It goes by the routing rules, which unlike the table can be read without CAP_NET_ADMIN.
func InForce() (_ Settings, found bool) {
	rules, _ := forwarding.readRules() // a kernel without routing rules has none of ours
	if len(rules) == 0 {
		return Settings{}, false
	}
	return rules[0].Settings, true
}

// Forwards returns the rules that are in force, less their subnets and the exceptions for one client.
func Forwards() (rules []Rule, err error) {
	conn, err := dialTables()
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.CloseLasting() }()
	table, err := readTable(conn)
	for _, f := range families {
		for e := range table.elements[forwardsSet+f.suffix] {
			rules = append(rules, f.rule(e))
		}
		for e := range table.elements[homesSet+f.suffix] {
			if isException := table.elements[portsSet+f.suffix][element{key: e.key}]; !isException {
				rule := f.rule(e)
				rule.Rewritten = true
				rules = append(rules, rule)
			}
		}
	}
	return rules, err
}

// shadowed returns the addresses of the host's own sockets among the targets.
func shadowed(rules []Rule) map[netip.Addr]bool {
	addrs := map[netip.Addr]bool{}
	for _, r := range rules {
		if !r.Subnet.IsValid() {
			addrs[r.To.Addr()] = true
		}
	}
	return addrs
}
