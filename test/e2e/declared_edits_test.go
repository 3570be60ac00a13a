package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// webBlock declares the service web on port 8080, with more settings.
func webBlock(more string) string {
	return fmt.Sprintf("service {\n name = \"web\"\n port = 8080\n %s\n}\n", more)
}

func TestADeclaredCheckThatChangesItsTypeLeavesNoCheckerBehind(t *testing.T) {
	run(t, func(s *site) {
		old, next := s.ServeHTTP(":8080"), s.ServeTCP(":8081")
		d := s.StartDaemon(lab.UseEth0 + webBlock(`check { http = "http://${host}:8080", interval = "1s" }`))
		old.WaitRequestOn(onEth0)

		d.Reload(lab.UseEth0 + webBlock(`check { tcp = "${host}:8081", interval = "1s" }`))

		next.WaitRequestOn(onEth0)
		old.Reset()
		for range 3 {
			next.WaitRequestOn(onEth0)
		}
		require.Empty(s, old.Requests())
	})
}

func TestADeclaredSidecarsOwnCheckReplacesTheDefaultOnes(t *testing.T) {
	run(t, func(s *site) {
		config := lab.UseEth0 + webBlock(`connect { sidecar_service {} }`)
		d := s.StartDaemon(config)
		d.WaitHealthy()
		d.Stop()
		d.Start()
		d.WaitHealthy()
		require.Len(s, s.Consul.Checks(), 2)

		d.Reload(lab.UseEth0 + webBlock(`connect { sidecar_service { check { id = "own", ttl = "1h" } } }`))

		require.Equal(s, []string{"own"}, slices.Collect(maps.Keys(s.Consul.Checks())))
	})
}

func TestACheckThatSomebodyAddsToADeclaredServiceMovesWithIt(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + webBlock(""))
		d.WaitHealthy()
		guest := &api.AgentCheckRegistration{ID: "guest", Name: "guest", ServiceID: "web", AgentServiceCheck: *httpCheck(onEth0)}
		require.NoError(s, s.Consul.API.Agent().CheckRegister(guest))
		s.Front.Reset()

		s.Renumber(onEth0, fresh)

		s.requireWritten(d, "web")
		require.Equal(s, healthURL(fresh), s.stored("checks")["guest"].ChkType["HTTP"])
		d.Reload(lab.UseEth0 + webBlock(`tags = ["edited"]`))
		require.Contains(s, s.Consul.Checks(), "guest")
	})
}

func TestANewDeclaredCheckKeepsTheAddressThatItSpellsOut(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add("2001:db8::10/64")
		s.ServeHTTP("0.0.0.0:8080")
		d := s.StartDaemon(lab.UseEth0 + webBlock(""))
		d.WaitHealthy()

		d.Reload(lab.UseEth0 + webBlock(`check { id = "v6", tcp = "[2001:db8::10]:8080", interval = "1s" }`))

		d.WaitHealthy()
		require.Equal(s, "[2001:db8::10]:8080", s.stored("checks")["v6"].ChkType["TCP"])
	})
}

func TestAnAddressThatABlockSpellsOutIsNotForgotten(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + `follow { forget_after = "1ms" }` + "\n" + webBlock(`address = "192.0.2.10"`))
		d.WaitHealthy()
		s.Front.Reset()

		s.Renumber(onEth0, fresh)

		s.requireWritten(d, "web")
		d.Sync(3)
		require.Equal(s, fresh, s.Consul.Service("web").Address)
	})
}

func TestABlockThatSpellsOutAnotherLinksAddressStaysThere(t *testing.T) {
	run(t, func(s *site) {
		block := webBlock(`address = "198.51.100.10"`)
		d := s.StartDaemon(lab.UseEth0 + block)
		d.WaitHealthy()

		d.Reload(lab.UseEth1 + block)
		d.Reload(lab.UseEth0 + block)

		require.Equal(s, "eth1", d.WaitHealthy().Service("web").PinnedTo)
		require.Equal(s, onEth1, s.Consul.Service("web").Address)
	})
}

func TestAHeldDeclaredServiceComesBackWhereItAnswers(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(onEth0 + ":8080")
		d := s.StartDaemon(lab.UseEth0 + webBlock(""))
		d.WaitHealthy()
		d.Reload(lab.UseEth1 + webBlock(""))

		require.NoError(s, s.Consul.API.Agent().ServiceDeregister("web"))

		d.WaitState("web", lab.Held)
		require.Equal(s, onEth0, s.Consul.Service("web").Address)
	})
}

func TestRemovingABlockSparesAServiceThatSomebodyHasTakenOver(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + webBlock(""))
		d.WaitHealthy()
		d.Stop()
		d.WriteConfig(lab.UseEth0)
		s.Consul.Register(&api.AgentServiceRegistration{Name: "web", Address: onEth0, Port: 9090})

		d.Start()

		require.Equal(s, "adopted", d.WaitHealthy().Service("web").Kind)
	})
}

func TestACheckStaysWhenTheAgentRefusesItsSuccessor(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + webBlock(`check { ttl = "1h" }`))
		d.WaitHealthy()

		d.Reload(lab.UseEth0 + webBlock(`check { args = ["true"], interval = "1s" }`)) // scripts are off

		d.WaitState("web", lab.Failed)
		require.Contains(s, s.Consul.Checks(), "service:web")
	})
}

func TestACheckThatIsEditedAwayFromLoopbackLeavesIt(t *testing.T) {
	run(t, func(s *site) {
		s.ServeTCP("127.0.0.1:9000")
		d := s.StartDaemon(lab.UseEth0 + webBlock(`check { tcp = "127.0.0.1:9000", interval = "1s" }`))
		d.WaitHealthy()

		d.Reload(lab.UseEth0 + webBlock(`check { tcp = "${host}:9000", interval = "1s" }`))

		require.Equal(s, onEth0+":9000", s.stored("checks")["service:web"].ChkType["TCP"])
	})
}

func TestABlockThatNeedsNoAddressDoesNotWaitForOne(t *testing.T) {
	run(t, func(s *site) {
		s.StartDaemon(`client_interface = "absent0"` + "\n" + webBlock(`address = "web.example"`))

		s.Consul.WaitAddress("web", "web.example")
	})
}

func TestADeclaredServiceStaysHeldWhenTheStateIsLost(t *testing.T) {
	run(t, func(s *site) {
		s.ServeHTTP(onEth0 + ":8080")
		s.Consul.Register(service("web", onEth0))

		d := s.StartDaemon(lab.UseEth1 + webBlock(""))

		d.WaitState("web", lab.Held)
		require.Equal(s, onEth0, s.Consul.Service("web").Address)
	})
}
