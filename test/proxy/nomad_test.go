package proxy_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// A node is a host with Consul, readdress and Nomad, all of which start on eth0.
type node struct {
	*lab.Host
	eth0   *lab.Link
	consul *lab.Consul
	front  *lab.Front // the agent, to readdress and Nomad alike
	daemon *lab.Daemon
	nomad  *nomadlab.Agent
}

// forEachNomad runs a story once per version, on a node where only Consul has started.
func forEachNomad(t *testing.T, story func(n *node, version nomadlab.Version)) {
	t.Parallel()
	for _, version := range []nomadlab.Version{nomadlab.V1_6, nomadlab.V1_11} {
		t.Run(string(version), func(t *testing.T) {
			lab.Run(t, func(h *lab.Host) {
				n := &node{Host: h}
				n.consul, n.eth0 = twoLinks(h)
				n.front = nomadlab.StartFront(n.consul)
				story(n, version)
			})
		})
	}
}

func (n *node) on(link string, blocks ...string) string {
	return on(link, append(blocks, block("consul", "address", n.front.Address))...)
}

func (n *node) startNomad(version nomadlab.Version, consul string, hcl ...string) {
	n.Helper()
	n.nomad = nomadlab.Start(n.Host, nomadlab.Config{Version: version, Interface: "eth0", Consul: consul, HCL: strings.Join(hcl, "\n")})
}

func (n *node) waitServing(job, address string) {
	n.Helper()
	n.nomad.WaitServing(n.consul, job, address)
}

// differingViews returns the services that Nomad would move back without the proxy.
func (n *node) differingViews() (ids []string) {
	for _, service := range n.daemon.Status().Services {
		if service.OwnerAddress != "" {
			ids = append(ids, service.ID)
		}
	}
	return ids
}

// advertiseOnEth0 gives Nomad's own services an address that follows, as on most hosts.
const advertiseOnEth0 = `
	addresses { http = "0.0.0.0" }
	advertise { http = "` + oldIP + `" }`

func TestNomadKeepsASwap(t *testing.T) {
	forEachNomad(t, func(n *node, version nomadlab.Version) {
		n.daemon = n.StartDaemon(n.on("eth0", plainProxy))
		n.startNomad(version, proxyAddress, advertiseOnEth0)
		n.nomad.Run(nomadlab.Job{Name: "web", Tag: "v1"})
		id, allocation := n.nomad.ServiceID("web"), n.nomad.Allocation("web")
		require.NoError(n, n.consul.API.Agent().EnableServiceMaintenance(id, "repairs"))
		nomadsWrites := n.nomad.WritingSyncs()
		require.Positive(n, nomadsWrites)
		require.Equal(n, lab.Pending, n.daemon.Plan("--interface", "eth1").Service(id).State)
		n.daemon.Stop() // On a new connection, only the rhythm of its reads shows that Nomad is there.
		n.daemon.Start()

		n.daemon.SIGHUP(n.on("eth1", plainProxy))
		n.waitServing("web", newIP)
		n.consul.WaitDNS("nomad-client", newIP)
		n.eth0.Remove(oldIP + "/24")
		n.daemon.WaitHealthy()
		services, checks := n.consul.Services(), n.consul.Checks()
		n.front.Reset()

		n.nomad.WaitSyncs(3) // longer than a silent Nomad is trusted
		n.daemon.WaitHealthy()
		require.Empty(n, n.daemon.Logged("service contested"))
		require.Empty(n, n.front.Writes(), "nothing reached the agent")
		require.Equal(n, nomadsWrites, n.nomad.WritingSyncs(), "Nomad found nothing to repair")
		require.Equal(n, services, n.consul.Services())
		require.Equal(n, checks[maintenance(id)], n.consul.Checks()[maintenance(id)])
		n.waitServing("web", newIP)

		// An update in place: Nomad registers the old address again, 1.11 with replace-existing-checks.
		n.nomad.Submit(nomadlab.Job{Name: "web", Tag: "v2"})
		n.WaitFor("the update", func() bool { return slices.Contains(n.consul.Service(id).Tags, "v2") })
		require.Equal(n, newIP, n.consul.Service(id).Address)
		n.waitServing("web", newIP)
		require.Contains(n, n.consul.Checks(), maintenance(id))
		require.Equal(n, "repairs", n.consul.Checks()[maintenance(id)].Notes)
		require.Equal(n, allocation, n.nomad.Allocation("web"), "no task was restarted")
	})
}

func TestNomadJobsComeAndGoAfterASwap(t *testing.T) {
	forEachNomad(t, func(n *node, version nomadlab.Version) {
		n.daemon = n.StartDaemon(n.on("eth0", plainProxy))
		n.startNomad(version, proxyAddress)
		n.nomad.Run(nomadlab.Job{Name: "db"}, nomadlab.Job{Name: "watcher", Watch: "db"})
		n.WaitFor("the template to have the old address", func() bool { return n.nomad.Rendered("watcher") == oldIP })

		// Neither the template nor the trust in Nomad is lost in a crash.
		n.daemon.Kill()
		n.daemon.WriteConfig(n.on("eth1", plainProxy))
		n.daemon.Start()
		require.NotEqual(n, lab.Contested, n.daemon.Status().Service(n.nomad.ServiceID("db")).State)
		n.WaitFor("the template to have the new address", func() bool { return n.nomad.Rendered("watcher") == newIP })

		n.nomad.Run(nomadlab.Job{Name: "late"}, nomadlab.Job{Name: "narrow", BindNomadIP: true})
		n.waitServing("late", newIP)
		n.waitServing("narrow", oldIP)
		n.daemon.WaitState(n.nomad.ServiceID("narrow"), lab.Held)

		for _, job := range []string{"db", "late", "narrow"} {
			id := n.nomad.ServiceID(job)
			n.nomad.StopJob(job)
			n.daemon.WaitStatus(func(t require.TestingT, status lab.Status) {
				require.Zero(t, status.Service(id))
				require.NotContains(t, n.consul.Services(), id)
				require.Empty(t, checkIDs(n.consul, id))
				require.NotContains(t, n.daemon.Records(), id)
			})
		}
		n.daemon.WaitHealthy()
	})
}

// This is the way that docs/nomad.md describes.
func TestNomadGoesFromConsulToTheProxyAndBack(t *testing.T) {
	forEachNomad(t, func(n *node, version nomadlab.Version) {
		// With no service of its own to register, Nomad must be prompted to show itself.
		n.startNomad(version, n.front.Address, `consul { auto_advertise = false }`)
		n.nomad.Run(nomadlab.Job{Name: "early"})
		id, allocation := n.nomad.ServiceID("early"), n.nomad.Allocation("early")

		// While Nomad talks to Consul, a proxy block changes nothing.
		n.front.Reset()
		n.daemon = n.StartDaemon(n.on("eth0"))
		for _, config := range []string{n.on("eth0"), n.on("eth1"), n.on("eth1", plainProxy)} {
			n.daemon.Reload(config)
			require.Contains(n, n.daemon.WaitState(id, lab.Contested).Reason, "proxy")
			require.Equal(n, 2, n.daemon.Status().Exit)
		}
		require.Contains(n, n.daemon.WaitProblem("nomad_direct").Cure, proxyAddress)
		require.Empty(n, n.front.Writes())

		// Pointed at the proxy, it has its earlier services moved.
		n.nomad.Consul = proxyAddress
		n.nomad.Restart()
		n.waitServing("early", newIP)
		n.daemon.WaitHealthy()
		require.Equal(n, []string{id}, n.differingViews())

		// Restarted on the new interface, it knows the new address for new allocations only.
		n.nomad.Interface = "eth1"
		n.nomad.Restart()
		n.eth0.Remove(oldIP + "/24")
		n.nomad.Run(nomadlab.Job{Name: "late", BindNomadIP: true})
		n.waitServing("late", newIP)
		n.waitServing("early", newIP)
		n.daemon.WaitHealthy()
		require.Equal(n, allocation, n.nomad.Allocation("early"), "no task was restarted")
		require.Equal(n, []string{id}, n.differingViews())

		// Once no view differs, the proxy can go.
		n.nomad.Replace("early")
		n.waitServing("early", newIP)
		n.WaitFor("no view to differ", func() bool { return len(n.differingViews()) == 0 })
		n.nomad.Consul = n.front.Address
		n.nomad.Restart()
		n.nomad.Run(nomadlab.Job{Name: "last"})
		n.daemon.WaitProblem("nomad_direct")
		n.daemon.Reload(n.on("eth1", `follow { exclude = ["_nomad-*"] }`))
		for _, job := range []string{"early", "late", "last"} {
			n.waitServing(job, newIP)
		}
		n.daemon.WaitHealthy()
	})
}

func TestWithANomadBlockNomadsOwnWordCounts(t *testing.T) {
	forEachNomad(t, func(n *node, version nomadlab.Version) {
		const asked = "nomad {}\nsync_interval = \"1s\""
		n.daemon = n.StartDaemon(n.on("eth0", plainProxy, asked))
		n.startNomad(version, proxyAddress, `consul { auto_advertise = false }`)
		n.nomad.Run(nomadlab.Job{Name: "web"})
		id := n.nomad.ServiceID("web")

		// With no state, nothing else shows that Nomad uses the proxy.
		n.daemon.Stop()
		require.NoError(n, os.RemoveAll(n.daemon.StateDir))
		require.Equal(n, lab.Pending, n.daemon.Plan("--interface", "eth1").Service(id).State)
		writes := n.nomad.WritingSyncs()
		n.daemon.Start()
		n.daemon.WaitState(id, lab.Current)
		require.Equal(n, writes, n.nomad.WritingSyncs(), "Nomad was not prompted")

		// And nothing else would show for 75 s that it has stopped.
		n.nomad.Consul = n.front.Address
		n.nomad.Restart()
		n.daemon.WaitProblem("nomad_direct")
	})
}

// A Nomad that has fallen silent may come back with Consul's own address.
func TestASilentNomadIsNoLongerTrusted(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		const id = "_nomad-task-web"
		newOwner(h).put(registerService, `{"ID":"`+id+`","Name":"web","Address":"`+oldIP+`"}`)
		daemon.WaitState(id, lab.Current)

		h.EventuallyWithin(75*time.Second+lab.Patience, func(t require.TestingT) {
			require.NotEmpty(t, daemon.Logged("service contested"))
		})
		daemon.Reload(on("eth1", plainProxy))
		daemon.Sync(2)

		require.Equal(h, oldIP, consul.Service(id).Address)
	})
}

func TestAProgramThatReadsAsNomadDoesIsNotTakenForIt(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		const id = "_nomad-task-web"
		consul.Register(&api.AgentServiceRegistration{ID: id, Name: "web", Address: oldIP})
		daemon := h.StartDaemon(on("eth0", plainProxy))
		daemon.Reload(on("eth1", plainProxy))
		require.Empty(h, newOwner(h).view()[id].Meta, "a caller that only lists is not prompted")

		lookalike := newOwner(h)
		for _, route := range []string{"self", "services", "checks", "services", "checks"} {
			require.Equal(h, http.StatusOK, lookalike.call("GET", "/v1/agent/"+route, "").Status)
		}
		require.Contains(h, lookalike.view()[id].Meta, "readdress")
		daemon.Sync(2)

		require.Equal(h, lab.Contested, daemon.Status().Service(id).State)
		require.Equal(h, oldIP, consul.Service(id).Address)
	})
}

const nomadPolicy = `
	agent_prefix ""   { policy = "read" }
	node_prefix ""    { policy = "read" }
	service_prefix "" { policy = "write" }`

func TestNomadWithACLsAndMutualTLS(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca, n := h.NewCA("ca"), &node{Host: h}
		n.consul, n.eth0 = twoLinks(h, lab.WithACL(), lab.WithTLS(ca))
		secured := []string{tlsProxy(ca, "ca_file", ca.File), tlsAgent(ca, "token", n.consul.Token(leastPolicy))}
		n.daemon = h.StartDaemon(on("eth0", secured...))
		cert, token := ca.Issue("nomad"), n.consul.Token(nomadPolicy)
		holding := func(token string) string {
			return fmt.Sprintf("consul {\n ssl = true\n token = %q\n ca_file = %q\n cert_file = %q\n key_file = %q\n}", token, ca.File, cert.File, cert.KeyFile)
		}
		n.startNomad(nomadlab.V1_6, proxyAddress, holding(token))
		n.nomad.Run(nomadlab.Job{Name: "web"})
		allocation, nomadsWrites := n.nomad.Allocation("web"), n.nomad.WritingSyncs()

		n.daemon.Reload(on("eth1", secured...))
		n.waitServing("web", newIP)
		n.eth0.Remove(oldIP + "/24")
		n.nomad.WaitSyncs(1)
		n.daemon.WaitHealthy()
		waitInCatalog(h, n.consul, "web", newIP)
		require.Equal(h, nomadsWrites, n.nomad.WritingSyncs(), "Nomad found nothing to repair")
		requireShutOut(h, ca)

		// With its token rotated, the next move needs Nomad to register again.
		n.nomad.HCL = holding(n.consul.Token(nomadPolicy))
		n.nomad.Restart()
		revoke(h, n.consul, token)
		h.AddLink("eth2", thirdIP+"/24")
		n.daemon.Reload(on("eth2", secured...))
		n.waitServing("web", thirdIP)
		n.daemon.WaitHealthy()
		require.Equal(h, allocation, n.nomad.Allocation("web"), "no task was restarted")
	})
}
