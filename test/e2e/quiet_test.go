package e2e

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestServicesOnOtherAddressesGetNoWrite(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add("192.0.2.200/32")
		others := map[string]string{
			"loopback":      "127.0.0.1",
			"host-name":     "db.example.com",
			"other-machine": "192.0.2.20",
			"other-link":    onEth1,
			"floating":      "192.0.2.200",
			"longer":        onEth0 + "0",
			"name-like":     onEth0 + ".example.com",
		}
		for name, address := range others {
			s.Consul.Register(service(name, address, &api.AgentServiceCheck{HTTP: healthURL(address), Interval: "1s"}))
		}
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		s.requireWritten(d, "web")
		status := d.WaitHealthy()
		for name := range others {
			require.Equal(s, lab.Ignored, status.Service(name).State, name)
		}
	})
}

// requireUnnoticed expects that events cause no write. The move that follows
// shows that the daemon has got past them.
func requireUnnoticed(t *testing.T, events func(s *site, d *lab.Daemon)) {
	t.Helper()
	run(t, func(s *site) {
		s.ServeHTTP(":8080")
		s.Consul.Register(service("web", onEth0, httpCheck(onEth0)))
		d := s.StartDaemon(lab.UseEth0)

		events(s, d)
		s.requireNoWrite(d)

		s.Renumber(onEth0, fresh)
		s.Consul.WaitAddress("web", fresh)
		s.requireWritten(d, "web")
	})
}

func TestALeaseRenewalCausesNoWrite(t *testing.T) {
	requireUnnoticed(t, func(s *site, d *lab.Daemon) {
		for range 3 {
			s.Eth0.Add(onEth0+"/24", lab.Lease(3600))
			d.Sync(1)
		}
	})
}

func TestAnAddressThatComesStraightBackCausesNoWrite(t *testing.T) {
	requireUnnoticed(t, func(s *site, d *lab.Daemon) {
		s.Eth0.Remove(onEth0 + "/24")
		d.WaitProblem("no_address")
		s.Eth0.Add(onEth0 + "/24")
		d.WaitHealthy()
	})
}

func TestContainersComingAndGoingCauseNoWrite(t *testing.T) {
	requireUnnoticed(t, func(s *site, _ *lab.Daemon) {
		var links []*lab.Link
		for i := range 200 {
			links = append(links, s.AddLink(fmt.Sprint("veth", i), fmt.Sprintf("10.88.%d.1/24", i)))
		}
		for _, link := range links {
			link.Delete()
		}
	})
}

func TestAReloadOrRestartWithNoChangeCausesNoWrite(t *testing.T) {
	requireUnnoticed(t, func(_ *site, d *lab.Daemon) {
		d.Reload(lab.UseEth0)
		d.Stop()
		d.Start()
	})
}
