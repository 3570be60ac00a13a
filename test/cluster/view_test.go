package cluster

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const withTelemetry = `telemetry { listen = "127.0.0.1:9550" }` + "\n"

func (s site) fetch(path string) (status int, body string) {
	s.Helper()
	response, err := s.HTTPClient().Get("http://127.0.0.1:9550" + path)
	require.NoError(s, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(s, err)
	return response.StatusCode, string(text)
}

// waitAlarm waits until the metrics and /healthz have a problem. Unlike status, neither makes the daemon look.
func (s site) waitAlarm(code string) {
	s.Helper()
	s.Eventually(func(t require.TestingT) {
		_, metrics := s.fetch("/metrics")
		require.True(t, strings.Contains(metrics, fmt.Sprintf("readdress_problems{code=%q} 1", code)), code)
		status, _ := s.fetch("/healthz")
		require.Equal(t, http.StatusServiceUnavailable, status)
	})
}

func (s site) firewall(rules string) {
	s.Helper()
	result := s.Router.Exec(s.Router.AsRoot("nft", "flush ruleset; table inet lab { chain forward { type filter hook forward priority 0; "+rules+"; }; }"))
	require.Zero(s, result.Exit, result.Output())
}

func TestANodeThatTheServersTakeForFailedIsAProblem(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		// Without gossip, each side finds the other failed. An agent that did so first could not ask the server.
		const slowToSuspect = "gossip_lan { suspicion_mult = 1000 }\n"
		s := newSite(h.StartCluster(), lab.Wildcard(lab.OnEth0)+slowToSuspect, lab.OnEth0)
		d := s.start(lab.UseEth0 + withTelemetry + `sync_interval = "1s"` + "\n" + s.Agent.Block())

		s.firewall("th dport 8301 drop")

		s.waitAlarm("node_failed")
		require.Contains(s, d.Status().Problem("node_failed").Cure, "8301")

		s.firewall("drop")

		s.waitAlarm("servers_unreachable")
		s.requireNoRestart(d)
	})
}

func TestACatalogThatKeepsDisagreeingIsAProblem(t *testing.T) {
	run(t, func(s site) {
		token := s.Server.Token(`service "revoked" { policy = "write" }`)
		require.NoError(s, s.Agent.Client(token).Agent().ServiceRegister(web("revoked", "127.0.0.1")))
		s.Eventually(func(t require.TestingT) {
			instances, _, _ := s.Server.API.Catalog().Service("revoked", "", nil)
			require.Len(t, instances, 1)
		})
		d := s.start(lab.UseEth0 + withTelemetry + fmt.Sprintf("consul { token = %q }", s.Agent.RootToken))
		self, _, err := s.Server.Client(token).ACL().TokenReadSelf(nil)
		require.NoError(s, err)
		_, err = s.Server.API.ACL().TokenDelete(self.AccessorID, nil)
		require.NoError(s, err)

		// With its token gone, the agent can't put it back.
		_, err = s.Server.API.Catalog().Deregister(&api.CatalogDeregistration{Node: s.Name, ServiceID: "revoked"}, nil)
		require.NoError(s, err)

		require.Zero(s, d.Status().Exit, "the catalog may lag")
		s.waitAlarm("catalog_differs")
		require.Contains(s, d.Status().Problem("catalog_differs").Message, "lacks revoked")

		renewed := web("revoked", "127.0.0.1")
		renewed.Tags = []string{"renewed"} // a current agent sends nothing for a new token alone
		s.Agent.Register(renewed)
		d.WaitHealthy()
	}, lab.WithACL())
}

func TestATokenThatCannotAskIsAWarning(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", lab.OnEth0+"/24")
		token := h.StartConsul(lab.WithACL()).Token(`agent_prefix "" { policy = "read" }` + "\n" + `service_prefix "" { policy = "read" }`)

		d := h.StartDaemon(lab.UseEth0 + fmt.Sprintf("consul { token = %q }", token))

		require.Contains(h, d.WaitHealthy().Warning("cluster_unknown").Cure, "node:read")
	})
}

func TestAnIdleHostMakesOneStaleReadForEachSyncAtMost(t *testing.T) {
	run(t, func(s site) {
		front := s.Agent.StartFront()
		s.start(lab.UseEth0 + s.Agent.Block() + `sync_interval = "1s"` + "\n" + fmt.Sprintf("consul { address = %q }", front.Address))
		front.WaitSyncs(1)
		front.Reset()

		front.WaitSyncs(4)

		syncs := 0
		reads := slices.DeleteFunc(front.Requests(), func(r lab.Request) bool {
			if r.Path == "/v1/agent/services" {
				syncs++
			}
			return strings.HasPrefix(r.Path, "/v1/agent/")
		})
		require.NotEmpty(s, reads)
		require.LessOrEqual(s, len(reads), syncs)
		for _, read := range reads {
			require.Contains(s, read.Query, "stale", read.Path)
		}
	})
}

// This is the manual's swap on a host without systemd, and then the old address going.
func TestWithoutAWayToRestartStatusWarnsAndThenGivesACureThatWorks(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h.StartCluster(), lab.Wildcard(lab.OnEth0), lab.OnEth0)
		d := s.start(lab.UseEth0)
		require.Contains(s, d.Status().Warning("agent_not_moved").Cure, "agent.restart")
		require.NotZero(s, d.Plan().Warning("agent_not_moved"))
		d.Reload(lab.UseEth1)
		require.Contains(s, d.CLI("move-agent").Stderr, "agent.restart")
		d.WaitWarning("agent_address_leaving")

		s.DHCP.Release()

		require.Contains(s, d.WaitProblem("agent_address_gone").Cure, "agent.restart")
		d.Reload(lab.UseEth1 + s.Agent.Block())
		s.waitMoved(d, lab.OnEth1)
	})
}

func TestWhatWouldMakeARestartCostlyIsSaidBeforehand(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster(lab.WithACL())
		agent := c.StartAgent(lab.Wildcard(lab.OnEth0))
		d := c.StartDaemon(lab.UseEth0 + agent.Block() + fmt.Sprintf("consul { token = %q }", agent.RootToken))
		require.Empty(h, d.WaitHealthy().Warnings)

		require.NoError(h, os.Remove(agent.ConfigDir+"/1.hcl")) // as if its tokens had been set through the API

		require.Contains(h, fmt.Sprint(d.Plan().Warnings), "enable_token_persistence")
	})
}
