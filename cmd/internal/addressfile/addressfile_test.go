package addressfile

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/netwatch"
)

var (
	old      = netip.MustParseAddr("10.1.0.10")
	to       = netip.MustParseAddr("10.1.0.77")
	public   = netip.MustParseAddr("203.0.113.7")
	loopback = netip.MustParseAddr("127.0.0.1")
	all      = netip.IPv4Unspecified()
)

func network(addresses ...netip.Addr) netwatch.Snapshot {
	link := netwatch.Link{Index: 2, Name: "eth0", Up: true, Carrier: true}
	for _, addr := range addresses {
		link.Addresses = append(link.Addresses, netwatch.Address{Prefix: netip.PrefixFrom(addr, 24), Global: true})
	}
	return netwatch.Snapshot{Links: []netwatch.Link{link}}
}

func TestMoved(t *testing.T) {
	bound := File{Advertise: old, Bind: old, Gossip: old}
	for name, c := range map[string]struct {
		from        File
		network     netwatch.Snapshot
		allowPublic bool
		want        File
	}{
		"a bound agent is bound to all":     {bound, network(to), false, File{Advertise: to, Bind: all, Gossip: all}},
		"but not onto a public link":        {bound, network(to, public), false, File{Advertise: to, Bind: to, Gossip: to}},
		"unless that is allowed":            {bound, network(to, public), true, File{Advertise: to, Bind: all, Gossip: all}},
		"or it was there already":           {File{Advertise: old, Bind: all, Gossip: all}, network(to, public), false, File{Advertise: to, Bind: all, Gossip: all}},
		"other addresses stay Consul's own": {File{Advertise: old, AdvertiseWAN: public, Client: List{loopback}}, network(to), false, File{Advertise: to, Bind: all}},
		"a list keeps its other members":    {File{Advertise: old, Client: List{loopback, old}}, network(to), false, File{Advertise: to, Bind: all, Client: List{loopback, to}}},
		"and names none twice":              {File{Advertise: old, Client: List{old, to}}, network(to), false, File{Advertise: to, Bind: all, Client: List{to}}},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, c.from.Moved(to, c.network, c.allowPublic)) })
	}
}

func TestWriteRefusesWhatWouldHarmTheAgent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "zz.json")
	template := netip.MustParseAddr("fe80::1").WithZone("{{ GetPublicIP }}")
	for cause, f := range map[string]File{
		"other hosts can reach":   {Advertise: loopback},
		"has a zone":              {Advertise: to, Bind: template},
		"opened on all addresses": {Advertise: to, Listeners: Listeners{HTTP: List{netip.MustParseAddr("::ffff:0.0.0.0")}}},
	} {
		require.ErrorContains(t, Write(path, f), cause)
		require.NoFileExists(t, path)
	}
}

func TestAFileIsReadAsItWasWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "zz.json")
	f := File{Advertise: to, Client: List{loopback, to}, RetryJoin: []netip.AddrPort{netip.MustParseAddrPort("[fd00::2]:8301")}}
	require.NoError(t, Write(path, f))

	read, err := Read(path)

	require.NoError(t, err)
	require.Equal(t, f, read)
}

func TestAFileOfSomebodyElseIsKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "zz.json")
	require.NoError(t, os.WriteFile(path, []byte(`{"encrypt": "secret"}`), 0o600))

	require.ErrorContains(t, Write(path, File{Advertise: to}), "more than addresses")
	require.ErrorContains(t, Remove(path), "more than addresses")
	require.FileExists(t, path)
}

func TestStale(t *testing.T) {
	for text, want := range map[string]string{
		`bind_addr = "10.1.0.10"`:                            "is 10.1.0.10, which is not on this host",
		"\ufeff{\"Advertise_Addr\": \"10.1.0.10\"}\r\n":      "advertise_addr in ",
		`bind_addr = "{{ GetInterfaceIP \"nosuchlink0\" }}"`: "finds no address",
		`bind_addr = "10.1.0.77"`:                            "",
		`bind_addr = "0.0.0.0"`:                              "",
		`# bind_addr = "10.1.0.10"`:                          "",
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "consul.hcl"), []byte(text), 0o600))

		stale := Stale(filepath.Join(dir, "zz.json"), network(to))

		require.Contains(t, stale, want, text)
		require.Equal(t, want == "", stale == "", text)
	}
}
