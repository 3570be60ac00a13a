package forward

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestWorkloadsComeThroughARenumbering(t *testing.T) {
	runEachWay(t, func(s *site) {
		docker := s.StartDocker(s.gateway)
		neighbour := docker.Run("neighbour", s.neighbour)
		s.bound()
		app := s.published(docker)
		s.ServeMirror(at(s.old, 9000)) // no service names it
		d := s.StartDaemon(lab.UseEth0 + forwarding + lab.EventsOnly)

		s.Renumber(s.old, s.fresh)

		for id, port := range map[string]int{"web": 8080, "app": 8081} {
			s.waitServed(id, s.fresh)
			s.waitAnswers(s.Host, at(s.fresh, port))
			s.waitAnswers(neighbour.Host, at(s.fresh, port))
			s.waitCheckPasses("service:"+id, at(s.fresh, port))
		}
		s.waitAnswers(app.Host, at(s.fresh, 8080), s.container)
		s.waitClosed(at(s.fresh, 9000))
		status := d.WaitHealthy()
		require.Equal(s, []string{s.fresh}, status.Binding("default").Addresses)
		require.Equal(s, []lab.Forward{
			{Protocol: "tcp", From: at(s.fresh, 8081), To: at(s.container, 80), Replaces: at(s.old, 8081)},
			{Protocol: "udp", From: at(s.fresh, 8081), To: at(s.container, 80), Replaces: at(s.old, 8081)},
		}, status.Service("app").Forwards)
	})
}

// waitCheckPasses waits for a result that was got from address.
func (s *site) waitCheckPasses(id, address string) {
	s.Helper()
	s.Eventually(func(t require.TestingT) {
		check := s.Consul.Checks()[id]
		require.Contains(t, check.Output, address)
		require.Equal(t, api.HealthPassing, check.Status)
	})
}

func TestAPlannedSwapLosesNoRequest(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.bound()
		s.published(s.StartDocker(s.gateway))
		s.Eth0.Add(s.apart(s.fresh))
		s.Eth0.Add(s.apart(s.third))
		untouched := s.kernel()
		d := s.StartDaemon(use(s.old) + forwarding)
		j := s.startJudge("web", "app")
		var lasting []func()
		connect := func(address string) {
			for _, port := range []int{8080, 8081} {
				conn, err := s.far.Dial(context.Background(), "tcp", at(address, port))
				require.NoError(s, err)
				lasting = append(lasting, func() {
					_, err := lab.AskMirrorOver(conn, judgePatience)
					require.NoError(s, err, "the connection to %s", conn.RemoteAddr())
				})
			}
		}
		swap := func(to string) {
			d.Reload(use(to) + forwarding)
			s.waitServed("web", to)
			s.waitServed("app", to)
			j.requireNoLoss(s)
		}

		connect(s.old)
		swap(s.fresh)
		connect(s.fresh)
		swap(s.third)
		s.waitClosed(at(s.fresh, 8080))
		for _, ask := range lasting {
			ask()
		}

		swap(s.old)
		s.waitKernel(untouched)
		lasting[0]()

		swap(s.fresh)
		d.Kill()
		s.Eth0.Remove(s.old + s.bits) // the shadow is there already
		j.requireNoLoss(s)
	})
}

func TestEveryPortOfAMoveIsForwarded(t *testing.T) {
	run(t, func(s *site) {
		for _, port := range []int{8080, 8090, 8091, 21000} {
			s.ServeMirror(at(s.old, port))
		}
		s.ServeHTTP(":8092")
		web := service("web", s.old, 8080)
		web.Checks = api.AgentServiceChecks{{TCP: at(s.old, 8090), Interval: "1s"}, {TCP: at(s.old, 8092), Interval: "1s"}}
		web.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Port: 21000}}
		s.Consul.Register(web)
		require.NoError(s, s.Consul.API.Agent().CheckRegister(&api.AgentCheckRegistration{Name: "ssh",
			AgentServiceCheck: api.AgentServiceCheck{TCP: at(s.old, 8091), Interval: "1s"}}))
		d := s.StartDaemon(lab.UseEth0 + forwarding)

		s.Renumber(s.old, s.fresh)

		s.waitServed("web-sidecar-proxy", s.fresh)
		s.waitCheckPasses("ssh", at(s.fresh, 8091))
		var forwarded []string
		status := d.WaitHealthy()
		require.Len(s, status.Service("web-sidecar-proxy").Forwards, 2)
		for _, f := range append(status.Service("web").Forwards, status.Service("web-sidecar-proxy").Forwards...) {
			forwarded = append(forwarded, strings.TrimPrefix(f.From, s.fresh+":")+"/"+f.Protocol)
		}
		require.ElementsMatch(s, []string{"8080/tcp", "8080/udp", "8090/tcp", "21000/tcp", "21000/udp"}, forwarded)
	})
}

func TestADeclaredServiceComesThroughTwoRenumberingsAndARestart(t *testing.T) {
	run(t, func(s *site) {
		s.ServeMirror(at(s.old, 8080))
		d := s.StartDaemon(lab.UseEth0 + forwarding + "service {\nname = \"web\"\nport = 8080\n}")
		s.waitServed("web", s.old)

		s.Renumber(s.old, s.fresh)
		s.waitServed("web", s.fresh)
		d.Kill()
		s.Renumber(s.fresh, s.third)
		d.Start()

		s.waitServed("web", s.third)
		require.NotContains(s, s.kernel(), s.fresh)
	})
}

func TestAJobThatStartsOnTheOldAddressAfterTheMoveIsForwarded(t *testing.T) {
	run(t, func(s *site) {
		docker := s.StartDocker(s.gateway)
		s.Eth0.Add(s.fresh + s.bits)
		d := s.StartDaemon(use(s.old) + forwarding + lab.EventsOnly + withProxy)
		d.Reload(use(s.fresh) + forwarding + lab.EventsOnly + withProxy)
		owner := s.throughProxy()
		register := func(name string, port int) {
			require.NoError(s, owner.ServiceRegister(service(name, s.old, port)))
		}

		s.ServeMirror(at(s.old, 8079))
		register("early", 8079)
		register("web", 8080)
		register("app", 8081)
		s.ServeMirror(at(s.old, 8080))
		docker.Run("app", s.container, at(s.old, 8081)).ServeMirror(":80")

		for _, id := range []string{"early", "web", "app"} {
			s.waitServed(id, s.fresh)
		}
		j := s.startJudge("early", "web", "app")
		register("web", 8080)
		require.Equal(s, s.fresh, s.Consul.Service("web").Address)
		s.Eth0.Remove(s.old + s.bits)
		j.requireNoLoss(s)
		for _, move := range d.Logged("service moved") {
			require.Equal(s, s.fresh, move["to"], "no service goes back while its forward is being made")
		}

		j.during(func() { j.ids = j.ids[1:] })
		require.NoError(s, owner.ServiceDeregister("early"))
		s.waitClosed(at(s.fresh, 8079))
	})
}

func TestAUDPClientThatKeepsSendingFollowsTheForward(t *testing.T) {
	run(t, func(s *site) {
		s.StartDocker(s.gateway) // so that the host tracks connections
		s.bound()
		s.Eth0.Add(s.fresh + s.bits)
		d := s.StartDaemon(use(s.old) + forwarding)
		conn, err := s.far.Dial(context.Background(), "udp", at(s.fresh, 8080))
		require.NoError(s, err)
		answered := func() bool {
			_, err := lab.AskMirrorOver(conn, time.Second)
			return err == nil
		}
		require.False(s, answered())

		d.Reload(use(s.fresh) + forwarding)
		s.WaitFor("an answer", answered)

		require.NoError(s, s.Consul.API.Agent().ServiceDeregister("web"))
		d.Sync(1)
		s.WaitFor("no answer", func() bool { return !answered() })
	})
}

func TestLargeAnswersFitANarrowPath(t *testing.T) {
	runEachWay(t, func(s *site) {
		router, beyond := s.far, s.NewHost("beyond")
		router.Sysctl("net/ipv4/ip_forward", "1")
		router.Sysctl("net/ipv6/conf/all/forwarding", "1")
		router.Sysctl("net/ipv6/conf/default/accept_dad", "0")
		gateway := netip.MustParsePrefix(s.gateway).Addr().String()
		router.AddLink("eth1", s.gateway).Plug("narrow")
		router.Root("ip", "link", "set", "eth1", "mtu", "1300")
		beyond.AddLink("eth0", s.container+s.bits).Plug("narrow")
		beyond.Root("ip", "route", "add", "default", "via", gateway)
		const size = 1 << 20
		s.Serve(at(s.old, 8080), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) }))
		s.Consul.Register(&api.AgentServiceRegistration{Name: "web", Address: s.old, Port: 8080})
		s.StartDaemon(lab.UseEth0 + forwarding)
		s.Renumber(s.old, s.fresh)
		s.Root("ip", "route", "add", "default", "via", s.client)
		s.Consul.WaitAddress("web", s.fresh)

		// The router's "fragmentation needed" has to reach a socket on an address that is gone.
		client := beyond.HTTPClient()
		client.Timeout = lab.Patience
		response, err := client.Get(fmt.Sprintf("http://%s/", at(s.fresh, 8080)))
		require.NoError(s, err)
		defer response.Body.Close()
		n, err := io.Copy(io.Discard, response.Body)
		require.NoError(s, err)
		require.EqualValues(s, size, n)
	})
}
