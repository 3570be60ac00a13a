package addressfile

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/netwatch"
)

var lost, fresh, other = netip.MustParseAddr("10.1.0.10"), netip.MustParseAddr("10.1.0.77"), netip.MustParseAddr("10.2.0.10")

var host = Host{
	Network: netwatch.Snapshot{Links: []netwatch.Link{
		{Index: 2, Name: "eth0", Addresses: []netwatch.Address{{Prefix: netip.PrefixFrom(fresh, 24)}}},
		{Index: 3, Name: "eth1", Addresses: []netwatch.Address{{Prefix: netip.PrefixFrom(other, 24)}}},
	}},
	Evaluate: func(template string) (string, error) {
		if output, known := map[string]string{"{{eth0}}": "10.1.0.77", "{{eth1}}": "10.2.0.10", "{{all}}": "10.1.0.77 10.2.0.10"}[template]; known {
			return output, nil
		}
		return "", errors.New("no address")
	},
}

func placedUnder(key string) Placement {
	return Placement{Replace: map[netip.Addr]netip.Addr{lost: fresh}, Wanted: map[string][]netip.Addr{key: {fresh}}}
}

func TestOnlyWhatWouldComeOutWrongIsOverriddenAndKeepsItsForm(t *testing.T) {
	for _, c := range []struct {
		key      string
		own      Setting
		override string
	}{
		{"bind_addr", Setting{Value: "10.1.0.10"}, "10.1.0.77"},
		{"bind_addr", Setting{Value: "0.0.0.0"}, ""},
		{"bind_addr", Setting{Value: "{{eth0}}"}, ""},
		{"bind_addr", Setting{Value: "{{eth1}}"}, "10.1.0.77"},
		{"bind_addr", Setting{Value: "{{eth1}}", IsEdited: true}, ""},
		{"bind_addr", Setting{Value: "{{none}}"}, "10.1.0.77"},
		{"advertise_addr", Setting{Value: "203.0.113.7"}, ""},
		{"advertise.rpc", Setting{Value: "10.1.0.10:4747"}, "10.1.0.77:4747"},
		{"client_addr", Setting{Value: "127.0.0.1 10.1.0.10"}, "127.0.0.1 10.1.0.77"},
		{"client_addr", Setting{Value: "10.1.0.77 10.1.0.10"}, "10.1.0.77"},
		{"client_addr", Setting{Value: "{{all}}"}, ""},
		{"addresses.http", Setting{Value: "unix:///run/consul.sock 10.1.0.10"}, "unix:///run/consul.sock 10.1.0.77"},
		{NetworkInterface, Setting{Value: "eth0"}, ""},
		{NetworkInterface, Setting{Value: "eth1"}, "eth0"},
		{"node_meta.bind_addr", Setting{Value: "10.1.0.10"}, ""},
	} {
		require.Equal(t, c.override, host.WorkOut(Own{c.key: c.own}, placedUnder(c.key)).Overrides[c.key], "%s = %+v", c.key, c.own)
	}
}

func TestWhatWouldKeepTheAgentFromStartingIsForeseen(t *testing.T) {
	for cure, own := range map[string]Own{
		"take the flag off":      {"bind_addr": {Value: "10.1.0.77", Source: "-bind", IsFlag: true}},
		"rename that file":       {"bind_addr": {Value: "10.1.0.77", IsLate: true}},
		"correct that setting":   {"addresses.dns": {Value: "10.7.7.7"}},
		"serf_lan_allowed_cidrs": {AllowedCIDRs: {Value: "10.1.0.0/24"}},
	} {
		p := placedUnder("bind_addr")
		p.Wanted["advertise_addr"] = p.Wanted["bind_addr"]
		obstacles := host.Obstacles(own, host.WorkOut(own, p), p, "zz.json", true)
		require.Len(t, obstacles, 1, cure)
		require.Contains(t, obstacles[0].Cure, cure)
	}
}

func TestAPlacementHoldsNothingButAddressesOfTheHost(t *testing.T) {
	require.NoError(t, placedUnder("bind_addr").Check(host.Network))
	for _, p := range []Placement{
		{Wanted: map[string][]netip.Addr{"bind_addr": {lost}}},
		{Replace: map[netip.Addr]netip.Addr{lost: netip.IPv4Unspecified()}},
		{Raft: netip.AddrPortFrom(lost, 4647)},
		{Join: []netip.AddrPort{netip.AddrPortFrom(netip.IPv6Loopback().WithZone("{{x}}"), 8301)}},
	} {
		require.Error(t, p.Check(host.Network), "%+v", p)
	}
}

func TestAFileIsReadBackAndAnotherOwnersIsLeftAlone(t *testing.T) {
	file := File{Overrides: map[string]string{"bind_addr": "10.1.0.77", NetworkInterface: "eth0"}, Join: []netip.AddrPort{netip.AddrPortFrom(other, 8301)}, Rejoin: true}
	for _, name := range []string{"zz.json", "zz.hcl"} {
		path := filepath.Join(t.TempDir(), name)
		for _, isFirst := range []bool{true, false} {
			changed, err := file.Write(path)
			require.NoError(t, err)
			require.Equal(t, isFirst, changed)
		}
		own, err := Read(path)
		require.NoError(t, err)
		require.Equal(t, "eth0", own[NetworkInterface].Value)
		require.Equal(t, file.Join, own.Join())

		require.NoError(t, os.WriteFile(path, []byte(`{"encrypt": "key"}`), 0o600))
		_, err = file.Write(path)
		require.ErrorContains(t, err, "more than addresses")
		require.Error(t, Remove(path))
		require.FileExists(t, path)
	}
}
