package cluster

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A server that starts compares itself with its own catalog, while that is still on its way through the Raft log.
func TestAServerThatFindsItsBarriersInItsPastStillSendsThem(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		tour := newTour(newTrio(h, false, lab.WithACL()).site)
		for _, service := range []string{"billing", "ledger"} { // as an earlier move had them
			barrier := &api.AgentCheckRegistration{
				ID: "_readdress:maintenance:" + service, Name: "In maintenance while readdress restarts the agent", ServiceID: service,
				AgentServiceCheck: api.AgentServiceCheck{TTL: "87600h", Status: api.HealthCritical},
			}
			require.NoError(h, tour.Agent.API.Agent().CheckRegister(barrier))
			tour.waitMaintenance(service, barrier.ID)
		}
		tour.makeReplaySlow()

		tour.requireSeamless(tour.plannedMove)
	})
}

func TestTheOnlyServerGivesNoClientAnAnswerFromItsPast(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.NewCluster()
		c.StartLoneServer(lab.BoundTo(lab.OnEth0))
		tour := newTour(withWeb(c, lab.OnEth0))
		tour.makeReplaySlow()

		tour.whileDrained(tour.plannedMove)

		tour.waitServed(lab.OnEth1, lab.OnEth1)
		require.False(h, tour.web.Answers().Any(tour.hasCopy), "a lone server is the catalog, and needs no placeholder")
		tour.waitNoTrace()
	})
}

// makeReplaySlow has the host's server start from the present state, and then spend a second or so on other writes.
func (s site) makeReplaySlow() {
	s.Helper()
	writes := make(api.TxnOps, 64) // the most that one transaction takes
	write := func(n int) {
		for i := range writes {
			writes[i] = &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVSet, Key: fmt.Sprint("filler/", n, "/", i)}}
		}
		_, _, _, err := s.Server.API.Txn().Txn(writes, nil)
		require.NoError(s, err)
	}
	snapshot, _, err := s.Agent.API.Snapshot().Save(&api.QueryOptions{AllowStale: true})
	require.NoError(s, err)
	require.NoError(s, snapshot.Close())
	for n := range 1000 {
		write(n)
	}
}
