package proxy_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

func portBarrier(serviceID string) string { return "_readdress:port:" + serviceID }

// watchPassing reports whether a load balancer's blocking query has ever been given an instance of a service.
func watchPassing(h *lab.Host, consul *lab.Consul, service string) (wasPassing func() bool) {
	ctx, cancel := context.WithCancel(context.Background())
	h.Cleanup(cancel)
	var seen atomic.Bool
	go func() {
		for query := new(api.QueryOptions).WithContext(ctx); ctx.Err() == nil; {
			if entries, meta, err := consul.API.Health().Service(service, "", true, query); err == nil {
				query.WaitIndex = meta.LastIndex
				seen.CompareAndSwap(false, len(entries) > 0)
			}
		}
	}()
	return seen.Load
}

// jobAt returns the job whose task answers a new connection, or the error.
func jobAt(h *lab.Host, address string, port int) string {
	client := http.Client{Transport: &http.Transport{DialContext: h.Dial, DisableKeepAlives: true}}
	response, err := client.Get("http://" + net.JoinHostPort(address, strconv.Itoa(port)))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return response.Header.Get(nomadlab.JobHeader)
}

func TestAPortStaysWithTheJobThatHadIt(t *testing.T) {
	forEachNomad(t, func(n *node, version nomadlab.Version) {
		n.daemon = n.NewDaemon(n.on("eth0", plainProxy, "forward {}"))
		n.daemon.NetAdmin = true
		n.daemon.Start()
		n.startNomad(version, proxyAddress)
		earlier := []nomadlab.Job{{Name: "billing", Port: 8003, BindNomadIP: true}, {Name: "search", Port: 8004}}
		later := []nomadlab.Job{{Name: "reports", Port: 8003, BindNomadIP: true}, {Name: "mail", Port: 8004, Stubborn: true}}
		n.nomad.Run(earlier...)
		n.daemon.Reload(n.on("eth1", plainProxy, "forward {}"))
		n.nomad.Interface = "eth1"
		n.nomad.Restart()
		n.eth0.Remove(oldIP + "/24")

		wasPassing := map[string]func() bool{}
		for _, job := range later {
			wasPassing[job.Name] = watchPassing(n.Host, n.consul, job.Name)
			n.nomad.Submit(job)
		}
		n.waitServing("reports", newIP) // its own checks pass, since billing answers them
		n.WaitFor("the task of reports to listen", func() bool { return strings.Contains(n.Root("ss", "-Hltn"), newIP+":8003") })
		n.daemon.Kill()
		n.daemon.Start()
		n.daemon.Sync(2)
		n.daemon.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Len(t, status.Problems, 2)
			for i, p := range status.Problems {
				require.Equal(t, "nomad_port", p.Code)
				require.Regexp(t, fmt.Sprintf("port %d .* leads to %s .* from %s ", earlier[i].Port, earlier[i].Name, later[i].Name), p.Message)
			}
		})
		for i, job := range earlier {
			n.waitServing(job.Name, newIP)
			n.consul.WaitDNS(job.Name, newIP)
			require.Equal(n, job.Name, jobAt(n.Host, newIP, job.Port))
			require.False(n, wasPassing[later[i].Name](), "clients of %s were sent to %s", later[i].Name, job.Name)
		}

		for i, job := range later {
			n.nomad.StopJob(earlier[i].Name)
			n.WaitFor(job.Name+" to be listed", wasPassing[job.Name])
			require.NotEqual(n, earlier[i].Name, jobAt(n.Host, newIP, job.Port))
			n.WaitFor(job.Name+" to answer", func() bool { return jobAt(n.Host, newIP, job.Port) == job.Name })
		}
		n.daemon.WaitHealthy()
	})
}

// ofAllocation is a service with no checks, as Nomad registers one of a task group.
func ofAllocation(n int, name, address string) *api.AgentServiceRegistration {
	id := fmt.Sprintf("_nomad-task-%08d-0000-0000-0000-000000000000-group-app-%s-http", n, name)
	return &api.AgentServiceRegistration{ID: id, Name: name, Address: address, Port: 8003}
}

func TestANewcomerIsKeptFromClientsUntilTheEarlierTaskHasStopped(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h, lab.WithACL())
		own := block("consul", "token", consul.Token(leastPolicy))
		daemon := h.StartDaemon(on("eth0", plainProxy, own))
		nomad := ownerAt(h, proxyURL, h.Transport(), consul.Token(nomadPolicy))
		billing, reports := ofAllocation(2, "billing", oldIP), ofAllocation(1, "reports", newIP)
		task := h.Serve(":8003", http.NotFoundHandler())
		nomad.register(billing)
		daemon.Reload(on("eth1", plainProxy, own))

		wasPassing := watchPassing(h, consul, "reports")
		nomad.register(reports)
		require.Contains(h, consul.Checks()[portBarrier(reports.ID)].Notes, "billing")
		waitInCatalog(h, consul, "reports", newIP)

		require.NoError(h, nomad.ServiceDeregister(billing.ID)) // as at the start of a shutdown_delay
		daemon.Kill()
		daemon.Start()
		daemon.Sync(2)
		require.False(h, wasPassing())

		task.Close()
		h.WaitFor("reports to be listed", wasPassing)
		daemon.WaitHealthy()
		require.NotContains(h, daemon.Records(), billing.ID)
	})
}

func TestAServiceWithNoForwardIsNotSentToTheNewcomersPort(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, eth0 := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		nomad := newOwner(h)
		billing, reports := ofAllocation(1, "billing", oldIP), ofAllocation(2, "reports", newIP)
		h.Serve(oldIP+":8003", http.NotFoundHandler())
		nomad.register(billing)
		daemon.Reload(on("eth1", plainProxy))
		daemon.WaitState(billing.ID, lab.Held)

		nomad.register(reports)
		h.Serve(newIP+":8003", http.NotFoundHandler())
		daemon.Sync(2)
		consul.WaitDNS("billing", oldIP)
		consul.WaitDNS("reports", newIP)

		eth0.Remove(oldIP + "/24")
		consul.WaitAddress(billing.ID, newIP)
		require.Contains(h, consul.Checks(), portBarrier(billing.ID))
		require.NotContains(h, consul.Checks(), portBarrier(reports.ID))
		daemon.WaitProblem("not_served")
	})
}
