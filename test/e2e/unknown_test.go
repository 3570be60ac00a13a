package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAMoveThatCouldNotWatchTheDataDirIsWarnedOf(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(lab.UseEth0 + `service { name = "web" }`)
		s.Consul.WaitAddress("web", onEth0)
		reveal := s.Consul.HideDataDir()

		s.Renumber(onEth0, fresh)
		require.Contains(s, d.WaitWarning("unwatched").Message, "permission denied")

		reveal()
		s.Eth0.Renumber(fresh+"/24", onEth0+"/24")
		d.WaitStatus(func(t require.TestingT, status lab.Status) { require.Zero(t, status.Warning("unwatched")) })
	})
}

func TestADeclaredTokenMayEndInALineBreak(t *testing.T) {
	run(t, func(s *site) {
		token := s.writerOf("web", "db")
		d := s.StartDaemon(lab.UseEth0 + s.tokenFile(s.Consul.Token(s.leastPolicy())) + fmt.Sprintf(`
			service { name = "web", token = %q }
			service { name = "db", token = %q }`, token+"\n", "two\nlines"))

		s.Consul.WaitAddress("web", onEth0)
		d.WaitState("db", lab.Failed)
		require.Zero(s, d.Status().Problem("agent_unreachable"))
	}, lab.WithACL())
}

func TestAFormerAddressIsForgottenWhileReaddressIsDown(t *testing.T) {
	run(t, func(s *site) {
		const forgetAfter = 2 * time.Second
		d := s.StartDaemon(lab.UseEth0 + fmt.Sprintf("follow { forget_after = %q }", forgetAfter))
		s.Renumber(onEth0, fresh)
		waitBinding(d, "eth0", fresh)
		d.Sync(1)
		require.Zero(s, d.Stop())
		stopped := time.Now()
		require.Contains(s, s.ReadFile(d.StateDir+"/state.json"), onEth0)

		s.Consul.Register(&api.AgentServiceRegistration{Name: "next-holder", Address: onEth0})
		s.WaitFor("forget_after to run out", func() bool { return time.Since(stopped) > forgetAfter })
		d.Start()

		d.WaitState("next-holder", lab.Ignored)
		s.requireNoWrite(d)
	})
}
