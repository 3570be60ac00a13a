package lab

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// Lines of config that most stories use.
const (
	UseEth0 = `client_interface = "eth0"` + "\n"
	UseEth1 = `client_interface = "eth1"` + "\n"
	// EventsOnly keeps the periodic sync from doing what an event should.
	EventsOnly = `sync_interval = "1h"` + "\n"
)

// A Site is a host with a link and an agent, as nearly every story begins.
type Site struct {
	*Host
	Eth0   *Link
	Consul *Consul
	// Front, once it is set, is what further daemons reach the agent through.
	Front *Front
	// NetAdmin is given to further daemons.
	NetAdmin bool

	bits int
}

// NewSite gives the host an eth0 with an address such as "192.0.2.10/24", and starts an agent.
func (h *Host) NewSite(prefix string, options ...ConsulOption) *Site {
	h.Helper()
	return &Site{Host: h, Eth0: h.AddLink("eth0", prefix), Consul: h.StartConsul(options...), bits: netip.MustParsePrefix(prefix).Bits()}
}

// NewDaemon is [Host.NewDaemon] with the site's Front and NetAdmin.
func (s *Site) NewDaemon(config string) *Daemon {
	s.Helper()
	d := s.Host.NewDaemon(config)
	if d.NetAdmin = s.NetAdmin; s.Front != nil {
		d.Env = []string{"CONSUL_HTTP_ADDR=" + s.Front.Address}
	}
	return d
}

// StartDaemon starts what [Site.NewDaemon] returns.
func (s *Site) StartDaemon(config string) *Daemon {
	s.Helper()
	d := s.NewDaemon(config)
	d.Start()
	return d
}

// Renumber replaces an address of eth0 with another of the same prefix length.
func (s *Site) Renumber(from, to string) {
	s.Helper()
	s.Eth0.Renumber(fmt.Sprint(from, "/", s.bits), fmt.Sprint(to, "/", s.bits))
}

// IsSoak reports a run of `make soak`, which takes all the cases of which `make test` takes a few.
func IsSoak() bool { return os.Getenv("SOAK_SEED") != "" }

// SoakOnly leaves a slow test to `make soak`.
func SoakOnly(t *testing.T) {
	t.Helper()
	if !IsSoak() {
		t.Skip("make soak runs this")
	}
}

// Campaign returns the seed in SOAK_SEED, a number or "random", and the steps in another variable. Call it before [Run].
func Campaign(t *testing.T, variable string, usualSteps int) (seed uint64, steps int) {
	t.Helper()
	if os.Getenv("SOAK_SEED") == "random" {
		require.NoError(t, os.Setenv("SOAK_SEED", fmt.Sprint(rand.Uint32()))) // for the lab to inherit
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SOAK_SEED"), "1"), 10, 64)
	require.NoError(t, err)
	steps, err = strconv.Atoi(cmp.Or(os.Getenv(variable), fmt.Sprint(usualSteps)))
	require.NoError(t, err)
	return seed, steps
}
