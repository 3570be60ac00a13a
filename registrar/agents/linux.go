package agents

import (
	"context"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/problem"
)

// linux is the real System.
type linux struct{}

func (linux) Nomad(settings nomad.Settings, host binder.Host) NomadAPI {
	return nomad.API{Settings: settings, Host: host}
}

func (linux) Do(ctx context.Context, a admin.Admin, r admin.Request) (admin.Answer, error) {
	return a.Do(ctx, r)
}

func (linux) FindCommand(command []string) error {
	_, err := exec.LookPath(command[0])
	return err
}

func (linux) RunCommand(ctx context.Context, command []string, stateDir string, hasStarted func() bool) error {
	return launch.RunCommand(ctx, command, stateDir, hasStarted)
}

func (linux) WatchFiles(changed func()) (follow func([]string), stop func()) {
	watcher := new(stored.Watcher)
	return watcher.FollowConfig, watcher.Start(changed)
}

func (linux) Listener(port uint16) uint32 { return launch.Listener(port) }

func (linux) SaysGoodbye() bool { return nft.SaysGoodbye() }

func (linux) GoodbyeShadow() netip.Addr { return nft.GoodbyeShadow() }

func (linux) Connects(ctx context.Context, from netip.Addr, to netip.AddrPort) bool {
	var local netip.AddrPort
	if from.IsValid() && from.Is4() == to.Addr().Is4() { // or else the cluster is not on the family that is changing
		local = netip.AddrPortFrom(from, 0)
	}
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", local, to)
	return err == nil && conn.Close() == nil
}

func (linux) Listens(ctx context.Context, address string) bool {
	network := "tcp"
	if path, isUnix := strings.CutPrefix(address, "unix://"); isUnix {
		network, address = "unix", path
	}
	conn, err := (&net.Dialer{Timeout: quickLook}).DialContext(ctx, network, address)
	return err == nil && conn.Close() == nil
}

func (linux) Lookup(ctx context.Context, name string) []netip.Addr {
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	return addrs
}

func (linux) DeadRoute(network netwatch.Snapshot, to netip.Addr) problem.Problem {
	via := network.Link(netwatch.RouteTo(to).LinkIndex)
	if via.Index == 0 || via.Carrier { // with no route at all, the servers do not answer, and that is said
		return problem.Problem{}
	}
	family := "ipv4"
	if to.Is6() {
		family = "ipv6"
	}
	return problem.DeadRoute.With(netwatch.DescribeRouteTo(to, via.Name), via.Name, family)
}

func (linux) Dialed() ([]netip.Addr, error) { return netwatch.Dialed() }

func (linux) MayHaveConnections(addr netip.Addr, spare []uint16) bool {
	open, err := netwatch.Connections(0)
	return err != nil || slices.ContainsFunc(open, func(conn netwatch.Connection) bool {
		return conn.Local.Addr() == addr && !slices.Contains(spare, conn.Local.Port())
	})
}
