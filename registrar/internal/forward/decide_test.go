package forward

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/services/follow"
)

const old, fresh = "10.0.0.1", "10.0.0.2"

// hostWith has the given addresses on one link, and a TCP socket on each of sockets.
func hostWith(addresses []string, sockets ...string) host {
	link := netwatch.Link{Index: 2, Name: "eth0", Up: true, Carrier: true}
	for _, text := range addresses {
		addr := netip.MustParseAddr(text)
		link.Addresses = append(link.Addresses, netwatch.Address{Prefix: netip.PrefixFrom(addr, addr.BitLen())})
	}
	tcp := map[uint16][]netwatch.Listener{}
	for _, text := range sockets {
		at := netip.MustParseAddrPort(text)
		tcp[at.Port()] = append(tcp[at.Port()], netwatch.Listener{Addr: at})
	}
	return newHost(netwatch.Snapshot{Links: []netwatch.Link{link}}, listeners{netwatch.TCP: tcp})
}

func need(port uint16, at, goal string) Need {
	return Need{Protocols: []netwatch.Protocol{netwatch.TCP, netwatch.UDP}, Port: port, At: netip.MustParseAddr(at), Goal: netip.MustParseAddr(goal)}
}

func TestWhatIsForwarded(t *testing.T) {
	const public, tailnet = "203.0.113.7", "100.64.0.9"
	both := []string{old, fresh}
	onAnotherLink := hostWith(both, old+":80")
	onAnotherLink.listeners[netwatch.TCP][80][0].Link = 9
	published := hostWith(both, old+":80")
	published.targets[follow.Port{Protocol: netwatch.TCP, At: netip.MustParseAddrPort(old + ":80")}] = Target{To: netip.MustParseAddrPort("172.17.0.2:8000")}
	natOnly, rewriting := hostWith(both, old+":80"), hostWith(both, old+":80")
	natOnly.firewall, rewriting.firewall, rewriting.rewrites = "INPUT", "INPUT", true
	toFresh, oneToPublic := []Need{need(80, old, fresh)}, []Need{need(80, old, fresh), need(81, old, public)}

	for name, c := range map[string]struct {
		host     host
		needs    []Need
		forwards []string
		refusal  string
	}{
		"a socket on the old address":     {hostWith(both, old+":80"), toFresh, []string{"10.0.0.2:80 10.0.0.1:80"}, ""},
		"once, however many fields":       {hostWith(both, old+":80"), append(toFresh, toFresh...), []string{"10.0.0.2:80 10.0.0.1:80"}, ""},
		"a container before its proxy":    {published, toFresh, []string{"10.0.0.2:80 172.17.0.2:8000"}, ""},
		"no socket on all addresses":      {hostWith(both, "0.0.0.0:80"), toFresh, nil, ""},
		"no port that is served":          {hostWith(both, old+":80", fresh+":80"), toFresh, nil, ""},
		"no socket of another address":    {hostWith(both, "10.0.0.3:80"), toFresh, nil, ""},
		"no socket of another link":       {onAnotherLink, toFresh, nil, ""},
		"no NAT behind a firewall":        {natOnly, toFresh, nil, "(INPUT) would misjudge"},
		"rewriting behind one":            {rewriting, toFresh, []string{"10.0.0.2:80 10.0.0.1:80"}, ""},
		"not between families":            {hostWith(both, old+":80"), []Need{need(80, old, "fd00::2")}, nil, "IPv4 and IPv6"},
		"not from a tailnet to public":    {hostWith(both, tailnet+":80"), []Need{need(80, tailnet, public)}, nil, "allow_public"},
		"from public to public":           {hostWith(both, public+":80"), []Need{need(80, public, "203.0.113.8")}, []string{"203.0.113.8:80 203.0.113.7:80"}, ""},
		"no port of a service that stays": {hostWith(both, old+":80", old+":81"), oneToPublic, nil, "allow_public"},
		"what can be, when it can't stay": {hostWith([]string{fresh}, old+":80", old+":81"), oneToPublic, []string{"10.0.0.2:80 10.0.0.1:80"}, "allow_public"},
	} {
		t.Run(name, func(t *testing.T) {
			outcome := c.host.decide(Settings{Enabled: true}, []Service{{ID: "web", Needs: c.needs}}, nil)["web"]
			var forwards []string
			for _, f := range outcome.Forwards {
				forwards = append(forwards, f.From.String()+" "+f.To.String())
			}
			require.Equal(t, c.forwards, forwards)
			require.Contains(t, outcome.Refusal, c.refusal)
			require.Equal(t, c.refusal == "", outcome.Refusal == "")
		})
	}
}

func TestALinkWithTheSameIndexAndAnotherNameIsAnotherContainers(t *testing.T) {
	h := hostWith(nil)
	require.True(t, h.isAlive(netwatch.TCP, Target{LinkIndex: 2, LinkName: "eth0"}))
	require.False(t, h.isAlive(netwatch.TCP, Target{LinkIndex: 2, LinkName: "veth1"}), "indexes begin anew at each boot")
}
