// Package etcd tests the registrations in etcd, on real etcd and CoreDNS.
package etcd

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/etcdlab"
	"github.com/readdress/readdress/test/internal/lab"
)

const first, second, third, onEth1 = "192.0.2.10", "192.0.2.20", "192.0.2.30", "198.51.100.10"

// A site is a host with no Consul, and etcd beside it on eth0's network.
type site struct {
	*lab.Site
	etcd *etcdlab.Etcd
	// far is etcd's host.
	far *lab.Host
}

func newSite(h *lab.Host) site {
	h.Helper()
	s := site{Site: &lab.Site{Host: h, Eth0: h.AddLink("eth0", first+"/24").Plug("lan")}, far: h.NewHost("far")}
	s.far.AddLink("eth0", "192.0.2.2/24").Plug("lan")
	s.etcd = etcdlab.New(s.far, "192.0.2.2", s.far.Dir("etcd"))
	return s
}

func run(t *testing.T, story func(s site)) {
	t.Helper()
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h)
		s.etcd.Start()
		story(s)
	})
}

// start starts readdress, and waits until it has read the keys.
func (s site) start(config string) *lab.Daemon {
	s.Helper()
	d := s.StartDaemon(lab.UseEth0 + s.etcd.Block() + config)
	d.WaitHealthy()
	return d
}

func (s site) renumber(from, to string) {
	s.Helper()
	s.Eth0.Renumber(from+"/24", to+"/24")
}

// keysOf returns the keys that status shows, by name.
func (s site) keysOf(d *lab.Daemon) map[string]lab.Service {
	s.Helper()
	var shown struct {
		Keys []lab.Service `json:"etcd_keys"`
	}
	result := d.CLI("status", "--json")
	require.NoError(s, json.Unmarshal([]byte(result.Stdout), &shown), result.Output())
	keys := map[string]lab.Service{}
	for _, key := range shown.Keys {
		keys[key.ID] = key
	}
	return keys
}

func (s site) waitState(d *lab.Daemon, name, state string) (key lab.Service) {
	s.Helper()
	s.Eventually(func(t require.TestingT) {
		key = s.keysOf(d)[name]
		require.Equal(t, state, key.State, "%s: %+v", name, key)
	})
	return key
}
