package lab_test

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestAHostSeesOnlyItsOwnLinks(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", "192.0.2.10/24", "2001:db8::10/64")
		h.NewHost("other").AddLink("eth1")

		links, err := h.Netlink.LinkList()
		require.NoError(h, err)
		require.Len(h, links, 2)
		require.Equal(h, "eth0", links[1].Attrs().Name)
	})
}

func TestProcessesHaveNoPrivilege(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		status := h.Exec(h.Command("cat", "/proc/self/status")).Stdout
		require.Contains(h, status, "Uid:\t65534\t65534")
		require.Contains(h, status, "CapEff:\t0000000000000000")
	})
}

func TestOnlyConsulCanUseAHiddenDataDir(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul := h.StartConsul()
		reveal := consul.HideDataDir()
		consul.Register(&api.AgentServiceRegistration{Name: "web"})
		require.NotZero(h, h.Exec(h.Command("ls", consul.DataDir+"/services")).Exit)
		reveal()
		require.NotEmpty(h, h.Exec(h.Command("ls", consul.DataDir+"/services")).Stdout)
	})
}

func TestConsulChecksAWorkloadOnAnotherHost(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		other := h.NewHost("other")
		h.AddLink("eth0", "192.0.2.10/24").Plug("lan")
		other.AddLink("eth0", "192.0.2.20/24").Plug("lan")
		workload := other.ServeHTTP(":8080")
		consul := h.StartConsul()

		consul.Register(&api.AgentServiceRegistration{
			Name: "web", Address: "192.0.2.20",
			Check: &api.AgentServiceCheck{HTTP: "http://192.0.2.20:8080/health", Interval: "1s"},
		})

		require.Equal(h, "/health", workload.WaitRequestOn("192.0.2.20").Path)
		consul.WaitDNS("web", "192.0.2.20")
	})
}

func TestAFrontRecordsWritesToASecuredAgent(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul := h.StartConsul(lab.WithACL(), lab.WithTLS(h.NewCA("ca")))
		front := consul.StartFront()
		owner, err := api.NewClient(&api.Config{Address: front.Address, Token: consul.Token(`service "web" { policy = "write" }`)})
		require.NoError(h, err)

		require.NoError(h, owner.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "web"}))
		require.Error(h, owner.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "db"}))

		require.Len(h, front.Writes(), 2)
		consul.Restart()
		require.Len(h, consul.Services(), 1)
	})
}
