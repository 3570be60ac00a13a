package soak

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// quietPoint ends every fault, and waits until the world matches the model.
func (c *campaign) quietPoint() {
	bound := c.decideBinding()
	c.trail.note("quiet point %d: the binding should have %s", c.trail.count("quiet points"), bound)
	if c.consulPaused {
		c.resumeConsul()
	}
	if c.consulDown {
		c.startConsul()
	}
	if c.daemonDown {
		c.startDaemon()
	}

	c.Eventually(func(t require.TestingT) {
		c.watcher.requireNoViolation()
		require.True(c, c.daemon.Running(), "readdress ended by itself")
		for _, id := range c.watcher.races.takeLosers() {
			c.repair(id)
		}
		// Asking for the status causes a sync, so the agent has to be right first.
		writes := c.watcher.writes.Load()
		held, err := inspect(c.consul)
		require.NoError(t, err)
		if differences := c.differences(held, bound); len(differences) > 0 {
			require.FailNow(t, "promise 1 or 2 is broken: the agent differs from the model", strings.Join(differences, "\n"))
		}
		c.checkStatus(t, held, bound)
		c.checkOwnersView(t)
		require.Equal(t, writes, c.watcher.writes.Load(), "promise 5 is broken: readdress writes although all is current")
	})
	c.watcher.requireNoViolation()
	if bound.IsValid() { // Until then, the declared service's upsert may still be to come.
		c.watcher.startBurst()
		c.settled, c.steady = bound, true
	}
}

// place returns where a service belongs.
func (c *campaign) place(s *service, have facts, bound netip.Addr) string {
	switch {
	case s.bystander:
		return s.address
	case s.anchored:
		return s.home.String()
	case c.works(s.home) && have["Address"] == s.home.String():
		return have["Address"] // Its address has failed and come back; readdress may have seen either.
	default:
		return bound.String()
	}
}

func (c *campaign) differences(held holdings, bound netip.Addr) (found []string) {
	unexpected := maps.Clone(held)
	compare := func(subject string, expected func(address string) facts, address string) {
		delete(unexpected, subject)
		have := held[subject]
		var differences []string
		if bound.IsValid() {
			differences = append(expected(address).differences(have), have.strays(address)...)
		} else { // A move may have ended halfway when the last address went.
			differences = expected(c.settled.String()).masked().differences(have.masked())
		}
		for _, difference := range differences {
			found = append(found, subject+": "+difference)
		}
	}
	for _, s := range c.services {
		expected := s.expected
		if s.bystander {
			expected = func(string) facts { return s.expected(s.address) }
		}
		if s.route == file {
			expected = func(address string) facts { return s.expected(address).asFarAsStored(held[s.id]) }
		}
		compare(s.id, expected, c.place(s, held[s.id], bound))
	}
	compare(node, c.expectedOfNode, bound.String())
	for subject := range unexpected {
		found = append(found, fmt.Sprintf("%s should be gone, but there is %q and %q", subject, held[subject]["ID"], held[subject][sidecarPath+"ID"]))
	}
	slices.Sort(found)
	return found
}

func (c *campaign) expectedOfNode(address string) facts {
	want := facts{}
	want.addCheck("", nodeCheck(address), c.consul.RootToken)
	want.addMaintenance("_node_maintenance", c.nodeMaintenance)
	return want
}

func (c *campaign) checkStatus(t require.TestingT, held holdings, bound netip.Addr) {
	const broken = "promise 6 is broken: %s in %+v"
	status := c.daemon.Status()
	if !bound.IsValid() {
		require.NotEmpty(t, status.Problem("no_address").Cure, broken, "no_address", status)
		return
	}
	require.Equal(t, []string{bound.String()}, status.Binding("default").Addresses, broken, "the binding", status)
	for _, s := range c.services {
		address, state := held[s.id]["Address"], lab.Current
		if s.bystander {
			state = lab.Ignored
		} else if address != bound.String() {
			state = lab.Held
		}
		said := status.Service(s.id)
		require.Equal(t, []string{state, address}, []string{said.State, said.Address}, broken, s.id, said)
		assert.NotEmpty(t, said.Reason, broken, s.id, said)
	}
}

// checkOwnersView makes sure that an owner behind the proxy finds nothing to repair.
func (c *campaign) checkOwnersView(t require.TestingT) {
	for _, s := range c.services {
		if s.route == proxied {
			seen, _, err := c.client(proxied, s.token).Agent().Service(s.id, nil)
			require.NoError(t, err)
			require.Equal(t, s.address, seen.Address, "the address that the proxy shows the owner of %s", s.id)
		}
	}
}
