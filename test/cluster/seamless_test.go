package cluster

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// isSeamless reports whether each service had a healthy instance throughout a change, and until all is as before it.
func (a *audience) isSeamless(change func()) bool {
	a.Helper()
	for _, w := range a.served() {
		w.Reset()
	}
	change()
	a.waitNothingAdded()
	gap := slices.IndexFunc(a.served(), func(w *lab.Watcher) bool { return w.Answers().Any(lab.Answer.IsEmpty) })
	if gap >= 0 {
		a.Logf("a move had a gap:%s", a.served()[gap].Answers())
	}
	return gap < 0
}

// requireSeamless expects [audience.isSeamless].
func (a *audience) requireSeamless(change func()) {
	a.Helper()
	a.isSeamless(change)
	for _, w := range a.served() {
		w.RequireNever("without a healthy instance", lab.Answer.IsEmpty)
	}
}

// waitNothingAdded waits until neither the catalog nor the agent has a node or a check of readdress's.
// A server's barrier can be needed until Consul's next full sync.
func (s site) waitNothingAdded() {
	s.Helper()
	s.EventuallyWithin(3*lab.Patience, func(t require.TestingT) {
		node, _, err := s.Server.API.Catalog().Node(s.placeholder(), nil)
		require.NoError(t, err)
		require.Nil(t, node, "the placeholder")
		listed, _, err := s.Server.API.Health().Node(s.Name, nil)
		require.NoError(t, err)
		for _, check := range listed {
			require.NotContains(t, check.CheckID, "_readdress:", "in the catalog")
		}
		held, err := s.Agent.API.Agent().Checks()
		require.NoError(t, err)
		for id := range held {
			require.NotContains(t, id, "_readdress:", "in the agent")
		}
	})
}
