package nft

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// CheckRewriting returns why no Rule can be Rewritten here, if that is so. That takes Linux 5.4, and
// the newest kernels refuse it in a user namespace. It changes nothing: it sends a transaction that must fail.
func CheckRewriting() error {
	conn, err := dialTables()
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseLasting() }()

	trial := conn.AddTable(&nftables.Table{Family: ourTable.Family, Name: "readdress_trial"})
	err = ipv4.addFlowSets(conn, trial, nil)
	for _, set := range sets() {
		set.Table = trial
		err = errors.Join(err, conn.AddSet(set, nil))
	}
	for _, c := range rewritingChains(1, []Rule{{To: netip.AddrPortFrom(netip.IPv4Unspecified(), 0), Rewritten: true}}) {
		c.Table = trial
		c.replace(conn)
	}
	conn.CreateTable(trial) // which exists by then

	err = errors.Join(err, conn.Flush())
	if first, _ := errors.AsType[unix.Errno](err); first == unix.EEXIST {
		return nil
	}
	return err
}

// Firewall names something of somebody else's that may drop packets for this host's sockets, or returns "".
func Firewall() string {
	if hasLegacyFilter("ip_tables_names", "iptable_filter") || hasLegacyFilter("ip6_tables_names", "ip6table_filter") {
		return "the filter table of iptables-legacy"
	}
	conn, err := dialTables()
	if err != nil {
		return ""
	}
	defer func() { _ = conn.CloseLasting() }()

	all, _ := conn.ListChains() // what can't be listed can't be written either
	for _, c := range all {
		isIP := slices.Contains([]nftables.TableFamily{nftables.TableFamilyINet, nftables.TableFamilyIPv4, nftables.TableFamilyIPv6}, c.Table.Family)
		if !isIP || c.Type != nftables.ChainTypeFilter || *c.Hooknum != *nftables.ChainHookInput || c.Table.Name == ourTable.Name {
			continue
		}
		if rules, err := conn.GetRules(c.Table, c); err != nil || len(rules) > 0 || *c.Policy == nftables.ChainPolicyDrop {
			return fmt.Sprintf("the chain %s of the table %s", c.Name, c.Table.Name)
		}
	}
	return ""
}

// hasLegacyFilter goes by the kernel's list of tables, and where that is closed to us, by the module.
func hasLegacyFilter(list, module string) bool {
	names, err := os.ReadFile("/proc/self/net/" + list)
	if errors.Is(err, os.ErrPermission) {
		_, err := os.Stat("/sys/module/" + module)
		return err == nil
	}
	return slices.Contains(strings.Fields(string(names)), "filter")
}
