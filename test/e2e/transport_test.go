package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func overTLS(ca *lab.CA, cert lab.Cert, more string) string {
	return lab.UseEth0 + fmt.Sprintf(`consul {
	  address   = "https://%s"
	  ca_file   = %q
	  cert_file = %q
	  key_file  = %q
	  %s
	}`, lab.ConsulHTTPS, ca.File, cert.File, cert.KeyFile, more)
}

func TestCertificatesAreReadAgainOnReload(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca, cert := h.NewCA("ca"), h.NewCA("retired").Issue("readdress")
		s := newSite(h, lab.WithTLS(ca))
		s.Consul.Register(service("web", onEth0))
		d := h.StartDaemon(overTLS(ca, cert, ""))
		s.Renumber(onEth0, fresh)
		require.Contains(h, d.WaitProblem("agent_unreachable").Message, "certificate")

		renewed := ca.Issue("readdress")
		require.NoError(h, os.Rename(renewed.File, cert.File))
		require.NoError(h, os.Rename(renewed.KeyFile, cert.KeyFile))
		d.Reload(overTLS(ca, cert, ""))

		s.Consul.WaitAddress("web", fresh)
	})
}

func TestTheAgentsCertificateIsVerified(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca := h.NewCA("ca")
		cert := ca.Issue("readdress")
		newSite(h, lab.WithTLS(ca))
		failure := func(config string) string { return h.NewDaemon(config).CLI("plan").Stderr }

		require.Contains(h, failure(overTLS(h.NewCA("other"), cert, "")), "unknown authority")
		require.Contains(h, failure(overTLS(ca, cert, `tls_server_name = "vault"`)), "not vault")
		require.True(h, h.NewDaemon(overTLS(ca, cert, `tls_server_name = "consul"`)).Plan().Agent.Reachable)
	})
}

func TestConsulsVariablesAreAWholeSetUp(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		ca := h.NewCA("ca")
		cert := ca.Issue("readdress")
		s := newSite(h, lab.WithTLS(ca), lab.WithACL())
		s.registerAsOwner(service("web", onEth0))
		d := h.NewDaemon(lab.UseEth0)
		d.Env = []string{
			"CONSUL_HTTP_ADDR=" + lab.ConsulHTTPS,
			"CONSUL_HTTP_SSL=true",
			"CONSUL_CACERT=" + ca.File,
			"CONSUL_CLIENT_CERT=" + cert.File,
			"CONSUL_CLIENT_KEY=" + cert.KeyFile,
			"CONSUL_TLS_SERVER_NAME=consul",
			"CONSUL_HTTP_TOKEN_FILE=" + h.WriteFile("token", s.Consul.Token(s.leastPolicy())),
		}
		d.Start()

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
	})
}

func TestTheConfigWinsOverConsulsVariables(t *testing.T) {
	run(t, func(s *site) {
		d := s.Host.NewDaemon(lab.UseEth0 + fmt.Sprintf("consul {\naddress = %q\ntoken = \"from-config\"\n}", s.Front.Address))
		d.Env = []string{"CONSUL_HTTP_ADDR=127.0.0.1:1", "CONSUL_HTTP_TOKEN_FILE=" + s.WriteFile("token", "from-variable")}

		d.Start()

		d.WaitHealthy()
		require.Equal(s, "from-config", s.Front.Requests()[0].Header.Get("X-Consul-Token"))
	})
}

func TestAnAgentOnAUnixSocket(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		socket := "unix://" + h.Path("consul.sock")
		s := newSite(h, lab.WithConfig(fmt.Sprintf(`addresses { http = "127.0.0.1 %s" }`, socket)))
		s.Consul.Register(service("web", onEth0))
		d := h.StartDaemon(lab.UseEth0 + fmt.Sprintf("consul { address = %q }", socket))

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		require.Contains(h, d.Status().Agent.Address, "consul.sock")
	})
}

// Only Consul Enterprise takes these, so the front keeps them from the agent.
func TestNamespaceAndPartitionArePassedOn(t *testing.T) {
	run(t, func(s *site) {
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			r.URL.RawQuery = ""
			agent.ServeHTTP(w, r)
		})

		s.StartDaemon(lab.UseEth0 + declaredWeb + "consul {\nnamespace = \"team a\"\npartition = \"eu\"\n}")

		s.Consul.WaitAddress("web", onEth0)
		for _, call := range s.Front.Requests() {
			if strings.HasPrefix(call.Path, "/v1/agent/service") || strings.HasPrefix(call.Path, "/v1/agent/check") {
				query, err := url.ParseQuery(call.Query)
				require.NoError(s, err)
				require.Equal(s, []string{"team a", "eu"}, []string{query.Get("ns"), query.Get("partition")}, call.Path)
			}
		}
	})
}

func TestATokenInTheAgentsAddressIsNeverShown(t *testing.T) {
	const address = "http://" + lab.FrontAddress + "?token=s3cret"
	for name, config := range map[string]string{"in the config": `consul { address = "` + address + `" }`, "in the environment": ""} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				d := s.Host.NewDaemon(lab.UseEth0 + config)
				d.Env = []string{"CONSUL_HTTP_ADDR=" + address}
				d.Start()

				require.True(s, d.WaitHealthy().Agent.Reachable)
				require.NotContains(s, d.CLI("status").Output()+d.CLI("status", "--json").Output()+d.CLI("plan").Output()+d.Log(), "s3cret")
			})
		})
	}
}

// From 1.16 the agent applies a filter to its members, and refuses one that compares a field which is no text.
func TestMembersAreAskedForWithAFilterThatACurrentAgentTakes(t *testing.T) {
	run(t, func(s *site) {
		filters := make(chan string, 100)
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.URL.Path == "/v1/agent/members" {
				filters <- r.URL.Query().Get("filter")
			}
			agent.ServeHTTP(w, r)
		})

		s.StartDaemon(lab.UseEth0).Status()

		s.WaitFor("the question", func() bool { return len(filters) > 0 })
		require.Regexp(s, `^((Name|Tags\.\w+) == "[^"]*"( or |$))+$`, <-filters)
	})
}
