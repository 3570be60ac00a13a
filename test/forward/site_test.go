// Package forward tests forwarding in the kernel, by what a client on another host sees.
package forward

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A plan is the addresses of a site, in one family. The host's are all on one network, with the client.
type plan struct {
	old, fresh, third, fourth, client, bits string
	gateway, container, neighbour           string // on docker0
	ip, header                              string // the command for this family, and its name in nftables
}

var (
	ipv4 = plan{"10.1.0.10", "10.1.0.77", "10.1.0.88", "10.1.0.99", "10.1.0.2", "/24", "172.17.0.1/16", "172.17.0.2", "172.17.0.3", "ip -4", "ip"}
	ipv6 = plan{"fd00:1::10", "fd00:1::77", "fd00:1::88", "fd00:1::99", "fd00:1::2", "/64", "fd00:17::1/64", "fd00:17::2", "fd00:17::3", "ip -6", "ip6"}
)

const (
	forwarding = "forward {}\n"
)

// apart gives each of the host's addresses a prefix length of its own, so that none is another's secondary. When a
// primary is removed, the kernel takes its secondaries away for an instant, and may lose a packet without readdress too.
func (p plan) apart(address string) string {
	shorter := slices.Index([]string{p.old, p.fresh, p.third, p.fourth}, address)
	return fmt.Sprintf("%s/%d", address, netip.MustParsePrefix(address+p.bits).Bits()-shorter)
}

// use picks one of eth0's addresses, so that a reload can be a planned swap.
func use(address string) string {
	bits := 32
	if strings.Contains(address, ":") {
		bits = 128
	}
	return fmt.Sprintf("client_interface = \"%s/%d\"\n", address, bits)
}

var protocols = []string{"tcp", "udp"}

// A site is a host with an agent, and a client on the same network. The host has no default route.
type site struct {
	*lab.Site
	plan
	far *lab.Host
}

func run(t *testing.T, story func(s *site)) {
	t.Helper()
	lab.Run(t, func(h *lab.Host) { story(newSite(h, ipv4)) })
}

// A way is one in which the kernel forwards to a socket: by NAT, or behind a firewall by rewriting.
type way struct {
	plan
	hasFirewall bool
}

var ways = map[string]way{"IPv4": {ipv4, false}, "IPv6": {ipv6, false}, "IPv4 with a firewall": {ipv4, true}, "IPv6 with a firewall": {ipv6, true}}

func runInBothFamilies(t *testing.T, story func(s *site)) {
	t.Helper()
	runEachWay(t, story, "IPv4", "IPv6")
}

// runEachWay takes all the ways, unless some are named.
func runEachWay(t *testing.T, story func(s *site), names ...string) {
	t.Helper()
	t.Parallel()
	for name, w := range ways {
		if len(names) > 0 && !slices.Contains(names, name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				s := newSite(h, w.plan)
				if w.hasFirewall && s.mayRewrite() { // where it may not, a firewall has each such forward refused
					s.addFirewall()
				}
				story(s)
			})
		})
	}
}

// addFirewall makes the host filter what it receives, if hardly.
func (s *site) addFirewall() {
	s.Helper()
	s.Root("nft", "table inet firewall { chain input { type filter hook input priority 0; ct state invalid drop; tcp dport 23 drop; }; }")
}

func newSite(h *lab.Host, p plan) *site {
	h.Helper()
	h.Sysctl("net/ipv4/conf/all/rp_filter", "1")
	h.Sysctl("net/ipv6/conf/default/accept_dad", "0")
	s := &site{h.NewSite(p.old + p.bits), p, h.NewHost("far")}
	s.NetAdmin = true
	s.Eth0.Plug("lan")
	s.far.AddLink("eth0", p.client+p.bits).Plug("lan")
	return s
}

func at(address string, port int) string { return net.JoinHostPort(address, strconv.Itoa(port)) }

func service(name, address string, port int) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{Name: name, Address: address, Port: port,
		Check: &api.AgentServiceCheck{HTTP: "http://" + at(address, port), Interval: "1s"}}
}

// bound starts the service "web", which listens on port 8080 of the old address alone.
func (s *site) bound() *lab.Mirror {
	s.Helper()
	workload := s.ServeMirror(at(s.old, 8080))
	s.Consul.Register(service("web", s.old, 8080))
	return workload
}

// published starts the service "app", in a container that is published on port 8081 of the old address alone.
func (s *site) published(docker *lab.Docker) *lab.Container {
	s.Helper()
	c := docker.Run("app", s.container, at(s.old, 8081))
	c.ServeMirror(":80")
	s.Consul.Register(service("app", s.old, 8081))
	return c
}

// publishedByCNI is published for the service "cni", on port 8082.
func (s *site) publishedByCNI() *lab.Container {
	s.Helper()
	c := s.RunCNI("cni", at(s.old, 8082))
	c.ServeMirror(":80")
	s.Consul.Register(service("cni", s.old, 8082))
	return c
}

// forwarded returns a daemon that has moved "web" through a renumbering.
func (s *site) forwarded() (*lab.Daemon, *lab.Mirror) {
	s.Helper()
	workload := s.bound()
	d := s.StartDaemon(lab.UseEth0 + forwarding + lab.EventsOnly)
	s.Renumber(s.old, s.fresh)
	s.waitServed("web", s.fresh)
	return d, workload
}

// waitServed waits until Consul has a service on address, and it answers the client there.
func (s *site) waitServed(id, address string) {
	s.Helper()
	s.Consul.WaitAddress(id, address)
	s.waitAnswers(s.far, at(address, s.Consul.Service(id).Port), s.client)
}

// waitAnswers waits for answers by TCP and UDP. If seen is given, that is where the workload must see the client come from.
func (s *site) waitAnswers(client *lab.Host, address string, seen ...string) {
	s.Helper()
	s.Eventually(func(t require.TestingT) {
		for _, protocol := range protocols {
			from, err := client.AskMirror(protocol, address, time.Second)
			require.NoError(t, err, "from %s", client.Name)
			for _, want := range seen {
				require.Equal(t, want, from, "the client's address, as the workload sees it by %s", protocol)
			}
		}
	})
}

// waitClosed waits until the host itself refuses the client.
func (s *site) waitClosed(address string) {
	s.Helper()
	s.Eventually(func(t require.TestingT) {
		_, err := s.far.AskMirror("tcp", address, time.Second)
		require.ErrorContains(t, err, "connection refused")
	})
}

// flows matches the elements of the sets that the kernel fills by itself.
var flows = regexp.MustCompile(`(timeout 5d\n)\s*elements = \{[^}]*\}\n`)

// kernel returns all that forwarding could change. Routes that come with the host's addresses are left out, and so are flows.
func (s *site) kernel() string {
	s.Helper()
	all := s.Root("sh", "-c", `nft --stateless list ruleset; ip -4 rule; ip -6 rule; ip -brief link | cut -d " " -f 1
		(ip -4 route show table all; ip -6 route show table all) | grep -v "proto kernel" || true`)
	return flows.ReplaceAllString(all, "$1")
}

// ours finds a trace of forwarding in [site.kernel].
var ours = regexp.MustCompile(`readdress|\b7323\b`)

func (s *site) waitKernel(want string) {
	s.Helper()
	s.Eventually(func(t require.TestingT) { require.Equal(t, want, s.kernel()) })
}

// throughProxy returns a client of [withProxy].
func (s *site) throughProxy() *api.Agent {
	s.Helper()
	client, err := api.NewClient(&api.Config{Address: proxyAddress})
	require.NoError(s, err)
	return client.Agent()
}
