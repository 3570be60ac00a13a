package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func (s *site) leastPolicy() string { return s.Policy("policy") }

// tokenFile writes token to the one token file, and returns the config for it.
func (s *site) tokenFile(token string) string {
	return fmt.Sprintf("consul { token_file = %q }\n", s.WriteFile("token", token+"\n"))
}

// registerAsOwner registers a service with a token that may write only that.
func (s *site) registerAsOwner(registration *api.AgentServiceRegistration) (token string) {
	s.Helper()
	token = s.writerOf(registration.Name)
	require.NoError(s, s.Consul.Client(token).Agent().ServiceRegister(registration))
	return token
}

func (s *site) writerOf(names ...string) (token string) {
	var rules strings.Builder
	for _, name := range names {
		fmt.Fprintf(&rules, "service %q { policy = \"write\" }\n", name)
	}
	return s.Consul.Token(rules.String())
}

func TestOnTheLeastPolicyAServiceKeepsItsOwnersToken(t *testing.T) {
	run(t, func(s *site) {
		workload := s.ServeHTTP(":8080")
		owners, sidecars, ours := s.writerOf("web"), s.writerOf("web", sidecarID), s.Consul.Token(s.leastPolicy())
		s.put(owners, "/v1/agent/service/register", map[string]any{
			"Name": "web", "Address": onEth0, "Port": 8080, "Check": httpCheck(onEth0),
			"Connect": map[string]any{"SidecarService": map[string]any{"Token": sidecars}},
		})
		d := s.StartDaemon(lab.UseEth0 + s.tokenFile(ours))

		s.Renumber(onEth0, fresh)

		workload.WaitRequestOn(fresh)
		s.Eventually(func(t require.TestingT) {
			for _, name := range []string{"web", sidecarID} {
				entries, _, err := s.Consul.API.Catalog().Service(name, "", nil)
				require.NoError(t, err)
				require.Len(t, entries, 1)
				require.Equal(t, fresh, entries[0].ServiceAddress)
			}
		})
		d.WaitHealthy()
		require.Equal(s, owners, s.stored("services")["web"].Token)
		require.Equal(s, owners, s.stored("checks")["service:web"].Token)
		require.Equal(s, sidecars, s.stored("services")[sidecarID].Token)
		shown := d.Log() + d.CLI("status").Output() + d.CLI("status", "--json").Output() + d.CLI("plan", "--interface", "eth1").Output()
		for _, secret := range []string{owners, ours, sidecars} {
			require.NotContains(s, shown, secret)
		}
	}, lab.WithACL())
}

func TestEachRuleOfTheLeastPolicyIsNeededAndNamed(t *testing.T) {
	run(t, func(s *site) {
		s.registerAsOwner(service("web", onEth0))
		s.put(s.Consul.RootToken, "/v1/agent/check/register", map[string]any{"Name": "ssh", "TCP": onEth0 + ":22", "Interval": "1h"})
		rules := strings.Split(strings.TrimSpace(s.leastPolicy()), "\n")
		d := s.StartDaemon(lab.UseEth0 + s.tokenFile(s.Consul.Token(s.leastPolicy())))

		for _, rule := range rules {
			resource := regexp.MustCompile(`^[a-z]+`).FindString(rule)
			s.tokenFile(s.Consul.Token(strings.Replace(s.leastPolicy(), rule, "", 1)))
			d.CLI("reload")

			d.WaitStatus(func(t require.TestingT, status lab.Status) {
				problem := status.Problem("acl")
				require.Regexp(t, resource+`\w*(:| .*)read`, problem.Message+problem.Cure, "without %s: %+v", rule, status)
				require.Equal(t, 2, status.Exit)
			})

			d.Reload(lab.UseEth0 + s.tokenFile(s.Consul.Token(s.leastPolicy())))
			d.WaitHealthy()
		}
	}, lab.WithACL())
}

func TestADeclaredServiceNeedsWriteOrATokenOfItsOwn(t *testing.T) {
	run(t, func(s *site) {
		own := s.writerOf("cache")
		services := declaredWeb + fmt.Sprintf("service {\nname = \"cache\"\ntoken = %q\n}", own)
		d := s.StartDaemon(lab.UseEth0 + s.tokenFile(s.Consul.Token(s.leastPolicy())) + services)

		s.Consul.WaitAddress("cache", onEth0)
		require.Equal(s, own, s.stored("services")["cache"].Token)
		require.Regexp(s, `service.*write`, d.WaitState("web", lab.Failed).Reason)

		d.Reload(lab.UseEth0 + s.tokenFile(s.Consul.Token(s.leastPolicy()+s.Policy("declared-policy"))) + services)

		s.Consul.WaitAddress("web", onEth0)
		d.WaitHealthy()
	}, lab.WithACL())
}

func TestOurTokenNeverStandsInForAnOwnersRevokedOne(t *testing.T) {
	run(t, func(s *site) {
		revoked := s.registerAsOwner(service("orphan", onEth0))
		s.registerAsOwner(service("web", onEth0))
		token, _, err := s.Consul.Client(revoked).ACL().TokenReadSelf(nil)
		require.NoError(s, err)
		_, err = s.Consul.API.ACL().TokenDelete(token.AccessorID, nil)
		require.NoError(s, err)
		d := s.StartDaemon(lab.UseEth0 + s.tokenFile(s.Consul.RootToken))

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		require.Contains(s, d.WaitState("orphan", lab.Failed).Reason, "token")
		require.Equal(s, onEth0, s.Consul.Service("orphan").Address)
	}, lab.WithACL())
}

func TestAServiceRegisteredWithoutATokenIsNotGivenOurs(t *testing.T) {
	run(t, func(s *site) {
		_, err := s.Consul.API.Agent().UpdateDefaultACLToken(s.writerOf("web"), nil)
		require.NoError(s, err)
		require.NoError(s, s.Consul.Client("").Agent().ServiceRegister(service("web", onEth0)))
		before := s.stored("services")["web"].Token
		d := s.NewDaemon(lab.UseEth0)
		d.Env = append(d.Env, "CONSUL_HTTP_TOKEN="+s.Consul.RootToken)
		d.Start()

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		d.WaitHealthy()
		require.Equal(s, before, s.stored("services")["web"].Token)
	}, lab.WithACL())
}

func TestAProxiedServiceKeepsItsCallersToken(t *testing.T) {
	run(t, func(s *site) {
		owners := s.writerOf("web")
		d := s.StartDaemon(lab.UseEth0 + s.tokenFile(s.Consul.Token(s.leastPolicy())) + `proxy { listen = "127.0.0.1:8550" }`)
		owner, err := api.NewClient(&api.Config{Address: "127.0.0.1:8550", Token: owners})
		require.NoError(s, err)
		require.NoError(s, owner.Agent().ServiceRegister(service("web", onEth0)))

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		require.Equal(s, "proxied", d.WaitHealthy().Service("web").Kind)
		require.Equal(s, owners, s.stored("services")["web"].Token)
	}, lab.WithACL())
}

func TestTheLeastPolicyCanBeNarrowedToOneNode(t *testing.T) {
	run(t, func(s *site) {
		sshd := s.ServeTCP(":22")
		s.put(s.Consul.RootToken, "/v1/agent/check/register", map[string]any{"Name": "ssh", "TCP": onEth0 + ":22", "Interval": "1s"})
		narrow := strings.NewReplacer(`agent_prefix ""`, `agent "web-1"`, `node_prefix ""`, `node "web-1"`).Replace(s.leastPolicy())
		require.NotEqual(s, s.leastPolicy(), narrow)
		d := s.StartDaemon(lab.UseEth0 + s.tokenFile(s.Consul.Token(narrow)))

		s.Renumber(onEth0, fresh)

		sshd.WaitRequestOn(fresh)
		d.WaitHealthy()
	}, lab.WithACL())
}

func TestAnEmptyListIsNotTakenForNoServicesEvenWithoutTheDataDir(t *testing.T) {
	run(t, func(s *site) {
		s.registerAsOwner(service("web", onEth0))
		s.Consul.HideDataDir()

		d := s.StartDaemon(lab.UseEth0 + s.tokenFile(s.Consul.Token(`agent_prefix "" { policy = "read" }`)))

		require.Contains(s, d.WaitProblem("acl").Message, "service:read")
	}, lab.WithACL())
}

func TestAnAgentWithNoServicesIsNoProblemOnTheLeastPolicy(t *testing.T) {
	run(t, func(s *site) {
		s.StartDaemon(lab.UseEth0 + s.tokenFile(s.Consul.Token(s.leastPolicy()))).WaitHealthy()
	}, lab.WithACL())
}
