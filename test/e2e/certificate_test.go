package e2e

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"os"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestASwapHoldsAServiceWhoseCertificateNamesTheOldAddressAlone(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca := h.NewCA("workloads")
		require.NoError(h, os.Setenv("SSL_CERT_FILE", ca.File)) // for the agent's checks
		s := newSite(h)
		var cert atomic.Pointer[tls.Certificate]
		cert.Store(new(ca.IssueFor(onEth0).TLS))
		listener, err := tls.Listen("tcp", ":8080", &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return cert.Load(), nil }})
		require.NoError(h, err)
		server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ErrorLog: log.New(io.Discard, "", 0)}
		go func() { _ = server.Serve(listener) }()
		const url = "https://" + onEth0 + ":8080/"
		s.Consul.Register(
			service("web", onEth0, &api.AgentServiceCheck{HTTP: url, Interval: "1s"}),
			service("lax", onEth0, &api.AgentServiceCheck{HTTP: url, Interval: "1s", TLSSkipVerify: true}))
		s.Consul.WaitCheck("service:web", api.HealthPassing)
		d := s.StartDaemon(lab.UseEth0)

		for _, selector := range []string{"eth1", "static:203.0.113.1"} {
			plan := d.Plan("--interface", selector)
			require.Equal(h, []string{lab.Held, lab.Pending}, []string{plan.Service("web").State, plan.Service("lax").State}, selector)
			require.Contains(h, plan.Service("web").Reason, "certificate")
		}
		d.Reload(lab.UseEth1)

		s.Consul.WaitAddress("lax", onEth1)
		require.Contains(h, d.WaitState("web", lab.Held).Reason, "does not name "+onEth1)
		s.Consul.WaitDNS("web", onEth0)

		cert.Store(new(ca.IssueFor(onEth0, onEth1).TLS))
		d.WaitHealthy()
		s.Eventually(func(t require.TestingT) {
			require.Contains(t, s.Consul.Checks()["service:web"].Output, onEth1+":8080/: 200")
		})
	})
}
