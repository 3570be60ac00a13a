// Package faults shows that readdress loses nothing when the kernel, the disk
// or the agent fails it, and that it refuses input past its limits.
package faults

import (
	"fmt"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	first  = "192.0.2.10"
	second = "192.0.2.20"
	third  = "192.0.2.30"
)

// A site is a host whose services are on its first address, and a daemon that
// has yet to start. The daemon reaches the agent through a front.
type site struct {
	*lab.Site
	daemon   *lab.Daemon
	services []string
}

func newSite(h *lab.Host, services int) *site {
	s := &site{Site: h.NewSite(first + "/24")}
	s.Front = s.Consul.StartFront()
	s.daemon = h.NewDaemon(config(""))
	h.ServeHTTP(":8080")
	for i := range services {
		id := fmt.Sprint("web-", i)
		s.Consul.Register(web(id))
		s.services = append(s.services, id)
	}
	return s
}

// config leaves it to retries, and not to the next sync, to finish a move.
func config(consulSettings string) string {
	return fmt.Sprintf(`
		client_interface = "eth0"
		sync_interval    = "1h"
		proxy { listen = %q }
		consul {
			address = %q
			%s
		}
		`, proxyAddress, lab.FrontAddress, consulSettings)
}

const proxyAddress = "127.0.0.1:8550"

func web(id string) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		ID: id, Name: "web", Address: first, Port: 8080, Tags: []string{"v1"},
		Check: &api.AgentServiceCheck{HTTP: "http://" + first + ":8080/", Interval: "1s"},
	}
}

// waitWholeOn waits until every service is on an address, with its tags and with a check that reaches it there.
func (s *site) waitWholeOn(address string) {
	s.Helper()
	target := "http://" + address + ":8080"
	for _, id := range s.services {
		s.Consul.WaitAddress(id, address)
		s.Eventually(func(t require.TestingT) {
			require.Contains(t, s.Consul.Checks()["service:"+id].Output, target+"/: 200 OK")
		})
		require.Equal(s, web(id).Tags, s.Consul.Service(id).Tags)
	}
}
