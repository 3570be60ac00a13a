package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A path is a client, and a workload that it reaches on another host.
type path struct {
	client   *lab.Host
	address  string
	listener net.Listener
}

// forward compares a host that has been renumbered with one that has not, and has no rule of ours.
// Both have Docker's rules, and so track connections.
func (b *bench) forward() {
	direct := b.paths(0, false)
	for _, n := range []int{1, 1000} {
		forwarded := b.paths(n, false)
		for i, kind := range []string{"a socket", "a container"} {
			what := fmt.Sprintf("forward to %s (table of %d + 1): ", kind, n)
			ours, theirs := alternate(forwarded[i].stream, direct[i].stream)
			b.report.times(what+"64 MiB", ours, theirs, 1/0.9)
			ours, theirs = alternate(forwarded[i].connect, direct[i].connect)
			b.report.times(what+"500 connections", ours, theirs, 1/0.9)
		}
	}

	// Behind a firewall, the kernel rewrites each packet for a socket, which costs more than NAT.
	const what = "forward to a socket, both hosts with ufw: "
	directly, forwarded := b.paths(0, true)[0], b.paths(1, true)[0]
	ours, theirs := alternate(forwarded.stream, directly.stream)
	b.report.times(what+"64 MiB", ours, theirs, 1/0.9)
	ours, theirs = alternate(forwarded.connect, directly.connect)
	b.report.times(what+"500 connections", ours, theirs, 1/0.9)
}

// alternate has two tasks take turns, and returns their times in the round with the median ratio.
// The machine's speed changes from round to round by more than they differ.
func alternate(tasks ...func()) (first, second time.Duration) {
	rounds := make([][2]time.Duration, 101)
	for round := range rounds {
		for turn := range 2 {
			which, start := (round+turn)%2, time.Now()
			tasks[which]()
			rounds[round][which] = time.Since(start)
		}
	}
	ratio := func(took [2]time.Duration) float64 { return float64(took[0]) / float64(took[1]) }
	slices.SortFunc(rounds, func(a, b [2]time.Duration) int { return cmp.Compare(ratio(a), ratio(b)) })
	middle := rounds[len(rounds)/2]
	return middle[0], middle[1]
}

// paths returns the way to a socket and to a container on a new host, which forwards so many ports to
// sockets, and then one to the container.
func (b *bench) paths(forwards int, withUFW bool) []path {
	const old, fresh, containerPort = "10.0.0.1", "10.0.0.2", firstPort - 1
	name := fmt.Sprintf("host-%d", b.hosts.Add(1))
	h, client := b.NewHost(name), b.NewHost(name+"-client")
	link := h.AddLink("eth0", old+"/16").Plug(name)
	client.AddLink("eth0", "10.0.1.1/16").Plug(name)
	container := h.StartDocker("172.17.0.1/16").Run(name+"-app", "172.17.0.2", fmt.Sprintf("%s:%d", old, containerPort))
	listeners := []net.Listener{listen(h, old, firstPort), listen(container.Host, "", lab.ContainerPort)}
	address := old
	if withUFW {
		h.StartUFW().Allow(fmt.Sprint(firstPort))
	}

	if forwards > 0 {
		consul := h.StartConsul()
		for port := containerPort; port < firstPort+forwards; port++ {
			if port > firstPort {
				listener := listen(h, old, port)
				h.Cleanup(func() { _ = listener.Close() })
			}
			consul.Register(&api.AgentServiceRegistration{Name: fmt.Sprint("web-", port), Address: old, Port: port})
		}
		d := h.NewDaemon("client_interface = \"eth0\"\nforward {}")
		d.NetAdmin = true
		d.Start()
		link.Renumber(old+"/16", fresh+"/16")
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			for _, service := range status.Services {
				require.Equal(t, fresh, service.Address)
				require.NotEmpty(t, service.Forwards)
			}
		})
		if !withUFW {
			const aftermath, idle = 10 * time.Second, 30 * time.Second // the second is one sync interval
			time.Sleep(aftermath)
			before := d.CPU()
			time.Sleep(idle)
			b.report.amount(fmt.Sprintf("idle with %d + 1 forwards: share of a core", forwards), "%.2f %%", 100*float64(d.CPU()-before)/float64(idle), noTarget)
		}
		// Packets need neither, and they would take the processor from both contenders.
		d.Kill()
		consul.Kill()
		address = fresh
	}
	paths := []path{{client, fmt.Sprintf("%s:%d", address, firstPort), listeners[0]}, {client, fmt.Sprintf("%s:%d", address, containerPort), listeners[1]}}
	for _, p := range paths {
		p.skipProbes()
	}
	return paths
}

func listen(h *lab.Host, address string, port int) (listener net.Listener) {
	require.NoError(h, h.Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp4", fmt.Sprintf("%s:%d", address, port))
		return err
	}))
	return listener
}

// skipProbes accepts the connections that readdress has made.
func (p path) skipProbes() {
	ours, err := p.client.Dial(context.Background(), "tcp", p.address)
	require.NoError(p.client, err)
	defer ours.Close()
	for from := ""; from != ours.LocalAddr().String(); {
		conn, err := p.listener.Accept()
		require.NoError(p.client, err)
		from = conn.RemoteAddr().String()
		_ = conn.Close()
	}
}

// open must be called on the client's host.
func (p path) open() (near, far net.Conn) {
	near, err := new(net.Dialer).DialContext(context.Background(), "tcp", p.address)
	require.NoError(p.client, err)
	far, err = p.listener.Accept()
	require.NoError(p.client, err)
	// A reset leaves no TIME_WAIT behind to use up the client's ports.
	require.NoError(p.client, near.(*net.TCPConn).SetLinger(0))
	return near, far
}

func (p path) connect() {
	require.NoError(p.client, p.client.Do(func() error {
		for range 500 {
			near, far := p.open()
			_, _ = near.Close(), far.Close()
		}
		return nil
	}))
}

// stream sends and receives on one thread, so that the scheduler adds no noise.
func (p path) stream() {
	require.NoError(p.client, p.client.Do(func() (err error) {
		near, far := p.open()
		defer far.Close()
		defer near.Close()
		chunk := make([]byte, 32<<10)
		for sent := 0; sent < 64<<20 && err == nil; sent += len(chunk) {
			if _, err = near.Write(chunk); err == nil {
				_, err = io.ReadFull(far, chunk)
			}
		}
		return err
	}))
}
