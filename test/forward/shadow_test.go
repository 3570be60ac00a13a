package forward

import (
	"context"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestTheOldAddressIsFreeForItsNextHolder(t *testing.T) {
	runEachWay(t, func(s *site) {
		d, _ := s.forwarded()
		s.ServeMirror(":9000")

		s.far.Root("ip", "neigh", "flush", "all")
		_, err := s.far.AskMirror("tcp", at(s.old, 8080), time.Second)
		require.Error(s, err)
		neighbours, err := s.far.Netlink.NeighList(0, netlink.FAMILY_ALL)
		require.NoError(s, err)
		for _, n := range neighbours {
			require.False(s, n.IP.String() == s.old && n.HardwareAddr != nil, "the host has answered for %s", s.old)
		}

		next := s.NewHost("next")
		next.AddLink("eth0", s.old+s.bits).Plug("lan")
		next.ServeMirror(":8080")
		next.ServeMirror(":9001")
		s.waitAnswers(s.Host, at(s.old, 9001), s.fresh)
		s.waitAnswers(next, at(s.fresh, 9000), s.old)
		s.waitAnswers(next, at(s.fresh, 8080), s.old)
		s.waitAnswers(s.far, at(s.old, 8080), s.client)
		require.NotContains(s, d.CLI("resolve").Stdout, "readdress0")
		require.Equal(s, lab.Current, d.WaitHealthy().Service("web").State)
	})
}

func TestNothingIsSentFromAShadow(t *testing.T) {
	runEachWay(t, func(s *site) {
		socket, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", at(s.old, 5000))
		require.NoError(s, err)
		send := func() error {
			_, err := socket.WriteTo([]byte("hello"), net.UDPAddrFromAddrPort(netip.MustParseAddrPort(at(s.client, 5000))))
			return err
		}
		d, _ := s.forwarded()
		require.Error(s, send())

		d.Kill()
		s.Eth0.Add(s.old + s.bits) // the rules that stay behind must not cut off an address that returns
		s.waitAnswers(s.far, at(s.old, 8080), s.client)
		require.NoError(s, send())
	})
}

func TestNoSelectorPicksAShadow(t *testing.T) {
	run(t, func(s *site) {
		d, _ := s.forwarded()
		for _, selector := range []string{"readdress0", s.old + "/32", `{{ GetAllInterfaces | include "name" "readdress0" | attr "address" }}`} {
			require.Equal(s, 2, d.CLI("resolve", selector).Exit, selector)
		}
	})
}
