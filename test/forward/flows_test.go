package forward

import (
	"context"
	"io"
	"net"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

// dialFrom connects the client from a given port, which it may use for several connections at once.
func (s *site) dialFrom(protocol string, port int, address string) net.Conn {
	s.Helper()
	conn, err := s.tryFrom(protocol, port, address, judgePatience)
	require.NoError(s, err)
	return conn
}

func (s *site) tryFrom(protocol string, port int, address string, patience time.Duration) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: patience, KeepAlive: -1, LocalAddr: &net.TCPAddr{Port: port}, Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
	}}
	if protocol == "udp" {
		dialer.LocalAddr = &net.UDPAddr{Port: port}
	}
	err = s.far.Do(func() (err error) {
		conn, err = dialer.DialContext(context.Background(), protocol, address)
		return err
	})
	return conn, err
}

func (s *site) requireAnswer(conns ...net.Conn) {
	s.Helper()
	for _, conn := range conns {
		_, err := lab.AskMirrorOver(conn, judgePatience)
		require.NoError(s, err, "from %s to %s", conn.LocalAddr(), conn.RemoteAddr())
	}
}

func TestAClientMayUseOnePortTowardsBothAddresses(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.StartDocker(s.gateway) // so that the host tracks connections
		s.bound()
		s.Eth0.Add(s.fresh + s.bits)
		d := s.StartDaemon(use(s.old) + forwarding)
		old, fresh := at(s.old, 8080), at(s.fresh, 8080)
		idle := s.dialFrom("tcp", 40000, old)
		s.requireAnswer(idle)
		d.Reload(use(s.fresh) + forwarding)
		s.waitServed("web", s.fresh)

		s.requireAnswer(s.dialFrom("tcp", 40000, fresh), idle)
		for port, order := range map[int][2]string{40001: {old, fresh}, 40002: {fresh, old}} {
			for _, protocol := range protocols {
				first := s.dialFrom(protocol, port, order[0])
				s.requireAnswer(first)
				s.requireAnswer(s.dialFrom(protocol, port, order[1]), first)
			}
		}
	})
}

func TestAUDPClientFollowsAServiceThereAndBackFromOnePort(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.bound()
		s.Eth0.Add(s.fresh + s.bits)
		s.Eth0.Add(s.third + s.bits)
		d := s.StartDaemon(use(s.old) + forwarding)
		conns := map[string]net.Conn{}
		for _, address := range []string{s.fresh, s.third} {
			conns[address] = s.dialFrom("udp", 40000, at(address, 8080))
		}

		for _, address := range []string{s.fresh, s.third, s.fresh} {
			d.Reload(use(address) + forwarding)
			s.waitServed("web", address)
			s.requireAnswer(conns[address])
		}
	}, "IPv4 with a firewall", "IPv6 with a firewall")
}

// Conntrack keeps a call that got no answer for two minutes, and takes the next from that port for the same one.
func TestAnUnansweredCallDoesNotSpoilTheNextFromItsPort(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.StartDocker(s.gateway) // so that the host tracks connections
		s.bound()
		s.Eth0.Add(s.fresh + s.bits)
		s.Eth0.Add(s.third + s.bits)
		d := s.StartDaemon(use(s.old) + forwarding)
		callInVain := func(port int) {
			s.Root("nft", "table inet deaf { chain output { type filter hook output priority -250; tcp sport 8080 drop; }; }")
			_, err := s.tryFrom("tcp", port, at(s.fresh, 8080), 300*time.Millisecond)
			require.ErrorContains(s, err, "timeout")
			s.Root("nft", "delete table inet deaf")
		}
		swapAndCall := func(port int) {
			for _, address := range []string{s.third, s.fresh} {
				d.Reload(use(address) + forwarding)
				s.waitServed("web", address)
				conn := s.dialFrom("tcp", port, at(address, 8080))
				s.requireAnswer(conn)
				require.NoError(s, conn.Close())
			}
		}

		callInVain(20000) // before there is a forward
		swapAndCall(20000)

		callInVain(20001) // through one
		swapAndCall(20001)
	})
}

func TestAnIdleConnectionIsKeptAndAClosedOneIsNot(t *testing.T) {
	runEachWay(t, func(s *site) {
		listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", at(s.old, 8080))
		require.NoError(s, err)
		s.Consul.Register(&api.AgentServiceRegistration{Name: "web", Address: s.old, Port: 8080})
		d := s.StartDaemon(lab.UseEth0 + forwarding)
		s.Renumber(s.old, s.fresh)
		s.Consul.WaitAddress("web", s.fresh)
		d.Kill()
		connect := func(port int) (client, server net.Conn) {
			client = s.dialFrom("tcp", port, at(s.fresh, 8080))
			for server == nil || server.RemoteAddr().String() != at(s.client, port) { // the others are readdress's
				server, err = listener.Accept()
				require.NoError(s, err)
			}
			return client, server
		}
		idleClient, idleServer := connect(40000)
		closedByClient, _ := connect(40001)
		_, closedByServer := connect(40002)
		require.NoError(s, closedByClient.Close())
		require.NoError(s, closedByServer.Close())

		if s.mayRewrite() {
			s.Eventually(func(t require.TestingT) {
				var longLived []string
				for _, element := range expiresInDays.FindAllStringSubmatch(s.Root("nft", "list", "table", "inet", "readdress"), -1) {
					longLived = append(longLived, element[1])
				}
				require.Equal(t, []string{"40000", "40000"}, longLived, "in the two sets")
			})
		}
		if lab.IsSoak() {
			time.Sleep(130 * time.Second) // longer than any flow but an open connection is remembered
		}

		_, err = io.WriteString(idleServer, "!")
		require.NoError(s, err)
		require.NoError(s, idleClient.SetDeadline(time.Now().Add(judgePatience)))
		_, err = idleClient.Read(make([]byte, 1))
		require.NoError(s, err, "the server speaks first")
	}, "IPv4 with a firewall", "IPv6 with a firewall")
}

// expiresInDays finds the client's port in such an element of a set.
var expiresInDays = regexp.MustCompile(` \. (4000\d) \. tcp \. 8080 [^,}]*expires \d+d`)

// Some people save their firewall with `nft list ruleset`. If it did not load again, they would have none.
// With IPv6 behind a firewall it does not: nft 1.0.6 can't load a rule that fills a map under so long a key.
func TestASavedRulesetLoadsAgain(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.forwarded()
		saved := s.Root("nft", "list", "ruleset")

		s.NewHost("rebooted").Root("nft", "--file", s.WriteFile("saved.nft", saved))
	}, "IPv4", "IPv6", "IPv4 with a firewall")
}
