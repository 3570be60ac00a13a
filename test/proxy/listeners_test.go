package proxy_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const tlsProxyURL = "https://" + proxyAddress

// tlsProxy returns a proxy block with a certificate from ca, and further settings.
func tlsProxy(ca *lab.CA, settings ...string) string {
	cert := ca.Issue("proxy")
	return block("proxy", append(settings, "listen", proxyAddress, "cert_file", cert.File, "key_file", cert.KeyFile)...)
}

// tlsAgent returns a consul block for an agent with [lab.WithTLS].
func tlsAgent(ca *lab.CA, settings ...string) string {
	cert := ca.Issue("readdress")
	return block("consul", append(settings,
		"address", "https://"+lab.ConsulHTTPS, "ca_file", ca.File, "cert_file", cert.File, "key_file", cert.KeyFile)...)
}

func overTLS(h *lab.Host, config *tls.Config) *http.Transport {
	transport := h.Transport()
	transport.TLSClientConfig = config
	return transport
}

func overSocket(h *lab.Host, path string) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return h.Dial(ctx, "unix", path)
	}}
}

// requireSwap runs a daemon with these blocks, and has it move a service of owner's.
func requireSwap(h *lab.Host, consul *lab.Consul, owner *owner, blocks ...string) {
	h.Helper()
	daemon := h.StartDaemon(on("eth0", blocks...))
	owner.register(web())
	daemon.Reload(on("eth1", blocks...))
	consul.WaitAddress("web", newIP)
	require.Equal(h, oldIP, owner.view()["web"].Address)
}

func TestFromTLSToAnAgentOnAUnixSocket(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca, socket := h.NewCA("ca"), "unix://"+h.Path("consul.sock")
		consul, _ := twoLinks(h, lab.WithConfig(fmt.Sprintf(`addresses { http = "127.0.0.1 %s" }`, socket)))
		owner := ownerAt(h, tlsProxyURL, overTLS(h, ca.ClientConfig()), "")

		requireSwap(h, consul, owner, tlsProxy(ca), block("consul", "address", socket))
	})
}

func TestFromAUnixSocketToAnAgentThatWantsACertificate(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca, socket := h.NewCA("ca"), h.Path("proxy.sock")
		consul, _ := twoLinks(h, lab.WithTLS(ca))
		owner := ownerAt(h, "http://socket", overSocket(h, socket), "")

		requireSwap(h, consul, owner, block("proxy", "listen", "unix://"+socket), tlsAgent(ca))

		file, err := os.Stat(socket)
		require.NoError(h, err)
		require.Equal(h, os.FileMode(0o660), file.Mode().Perm(), "its permissions stand in for the certificate")
	})
}

func TestAUnixSocketIsServedAgainAfterAKill(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		twoLinks(h)
		socket := h.Path("proxy.sock")
		daemon := h.StartDaemon(on("eth0", block("proxy", "listen", "unix://"+socket, "socket_mode", "0600")))

		daemon.Kill()
		daemon.Start()

		ownerAt(h, "http://socket", overSocket(h, socket), "").register(web())
		file, err := os.Stat(socket)
		require.NoError(h, err)
		require.Equal(h, os.FileMode(0o600), file.Mode().Perm())
	})
}

func TestOurCertificateServesOnlyCallersThatHaveOne(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca := h.NewCA("ca")
		consul, _ := twoLinks(h, lab.WithTLS(ca))
		owner := ownerAt(h, tlsProxyURL, overTLS(h, ca.ClientConfig(ca.Issue("owner"))), "")

		requireSwap(h, consul, owner, tlsProxy(ca, "ca_file", ca.File), tlsAgent(ca))

		requireShutOut(h, ca)
	})
}

// requireShutOut shows that a caller without a certificate from ca gets nothing.
func requireShutOut(h *lab.Host, ca *lab.CA) {
	h.Helper()
	foreign := h.NewCA("foreign").Issue("owner").TLS
	insistent := ca.ClientConfig() // Go would hold back a certificate that the server does not ask for.
	insistent.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &foreign, nil }

	for _, config := range []*tls.Config{ca.ClientConfig(), insistent} {
		_, err := ownerAt(h, tlsProxyURL, overTLS(h, config), "").NodeName()
		_, refused := errors.AsType[*net.OpError](err)
		require.True(h, refused, "the handshake should fail, but: %v", err)
	}
	require.Equal(h, http.StatusBadRequest, newOwner(h).call("GET", "/v1/status/leader", "").Status, "without TLS")
}

func TestAListenerThatChecksNoCertificateDoesNotLendOurs(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca := h.NewCA("ca")
		twoLinks(h, lab.WithTLS(ca))
		// From the environment, the certificate is not in the config for `validate` to see.
		cert := ca.Issue("readdress")
		daemon := h.NewDaemon(on("eth0", plainProxy))
		daemon.Env = []string{
			"CONSUL_HTTP_ADDR=https://" + lab.ConsulHTTPS, "CONSUL_CACERT=" + ca.File,
			"CONSUL_CLIENT_CERT=" + cert.File, "CONSUL_CLIENT_KEY=" + cert.KeyFile,
		}
		daemon.Start()
		require.True(h, daemon.Status().Agent.Reachable)

		got := newOwner(h).call("GET", "/v1/status/leader", "")

		require.Equal(h, http.StatusForbidden, got.Status)
		require.Contains(h, got.Body, "certificate")
		require.Contains(h, daemon.WaitProblem("listener").Cure, "ca_file")
	})
}

func TestListeningBeyondLoopbackTakesASetting(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		// Consul sees the proxy's address, not its caller's.
		consul, eth0 := twoLinks(h, lab.WithConfig(`http_config { allow_write_http_from = ["127.0.0.0/8"] }`))
		eth0.Plug("lan")
		neighbour := h.NewHost("neighbour")
		neighbour.AddLink("eth0", "192.0.2.20/24").Plug("lan")

		for _, listen := range []string{oldIP + ":8550", "0.0.0.0:8550", ":8550", "[::]:8550"} {
			refusal := h.NewDaemon(on("eth0", block("proxy", "listen", listen))).CLI("validate")
			require.Equal(h, 1, refusal.Exit, listen)
			require.Contains(h, refusal.Output(), "allow_remote")
		}

		h.StartDaemon(on("eth0", "proxy {\n listen = \":8550\"\n allow_remote = true\n}"))
		remote := ownerAt(h, "http://"+oldIP+":8550", neighbour.Transport(), "")
		h.Eventually(func(t require.TestingT) { require.NoError(t, remote.ServiceRegister(web())) })
		require.Contains(h, consul.Services(), "web")
	})
}
