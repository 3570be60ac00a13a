package renumber

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A survey is what `readdress fleet --json` prints.
type survey struct {
	Exit            int `json:"-"`
	Nodes, Services []entry
	Unhealthy       []struct {
		Node, ID string
		Checks   []string
	}
	Placeholders []struct{ Node, For string }
	ACLFiltered  bool `json:"acl_filtered"`
	Gaps         []string
}

type entry struct{ Node, ID, Address, Field string }

// fleet runs the command with no config and no state, as on an operator's own machine.
func fleet(h *lab.Host, env []string, args ...string) lab.Result {
	h.Helper()
	cmd := h.Command(h.Readdress(), append([]string{"fleet"}, args...)...)
	cmd.Env = append(cmd.Env, env...)
	return h.Exec(cmd)
}

func surveyOf(h *lab.Host, token string, prefixes ...string) survey {
	h.Helper()
	result := fleet(h, []string{"CONSUL_HTTP_TOKEN=" + token}, append(prefixes, "--json")...)
	s := survey{Exit: result.Exit}
	require.NoError(h, json.Unmarshal([]byte(result.Stdout), &s), result.Output())
	return s
}

func enter(h *lab.Host, consul *lab.Consul, registrations ...*api.CatalogRegistration) {
	h.Helper()
	for _, registration := range registrations {
		_, err := consul.API.Catalog().Register(registration, nil)
		require.NoError(h, err)
	}
}

func instance(node, nodeAddress, name, address string) *api.CatalogRegistration {
	return &api.CatalogRegistration{Node: node, Address: nodeAddress, Service: &api.AgentService{ID: name, Service: name, Address: address}}
}

func TestFleetFindsAnAddressWhereverTheCatalogHasIt(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul := h.StartConsul()
		tagged, wan := instance("new", "10.1.16.1", "tagged", "10.1.16.1"), instance("edge", "10.1.16.2", "clean", "")
		tagged.Service.TaggedAddresses = map[string]api.ServiceAddress{"wan": {Address: "10.1.0.9"}}
		wan.TaggedAddresses = map[string]string{"wan": "10.1.0.2"}
		consul.Register(&api.AgentServiceRegistration{Name: "sick", Check: &api.AgentServiceCheck{Name: "alive", TTL: "1h"}})
		h.WaitFor("the catalog to have the check", func() bool { return len(surveyOf(h, "", oldNet).Unhealthy) > 0 })
		enter(h, consul, tagged, wan,
			instance("old", "10.1.15.1", "heir", ""),
			instance("old", "10.1.15.1", "moved", "10.1.16.1"),
			instance("new", "10.1.16.1", "left/behind? yes", "10.1.0.7"),
			instance("new", "10.1.16.1", "named", "10.1.0.7.example.com"),
			instance("new", "10.1.16.1", "six", "2001:0DB8:A:0::5"),
			instance("new", "10.1.16.1", "six-moved", "2001:db8:a:100::5"),
		)
		prefixes := []string{"10.1.0.0/20", "2001:db8:a::/56"}
		front := consul.StartFront()
		front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			assert.True(h, r.Method == http.MethodGet && r.URL.Query().Has("stale"), "%s %s", r.Method, r.URL)
			agent.ServeHTTP(w, r)
		})

		s := surveyOf(h, "", prefixes...)
		text := fleet(h, []string{"CONSUL_HTTP_ADDR=" + front.Address}, prefixes...)

		assert.Equal(h, 2, s.Exit)
		assert.Equal(h, []entry{{"edge", "", "10.1.0.2", "TaggedAddresses[wan]"}, {"old", "", "10.1.15.1", "Address"}}, s.Nodes)
		assert.Equal(h, []entry{
			{"new", "left/behind? yes", "10.1.0.7", "Address"},
			{"new", "six", "2001:0DB8:A:0::5", "Address"},
			{"new", "tagged", "10.1.0.9", "TaggedAddresses[wan]"},
			{"old", "heir", "10.1.15.1", "Node.Address"},
		}, s.Services)
		require.Len(h, s.Unhealthy, 1)
		assert.Equal(h, []string{"alive"}, s.Unhealthy[0].Checks)
		assert.Empty(h, s.Gaps)
		assert.Regexp(h, `\nheir +old +10.1.15.1 +it uses its node's address\n`, text.Stdout)
		assert.True(h, strings.HasSuffix(text.Stdout, "\nStill in 10.1.0.0/20 2001:db8:a::/56: 2 nodes and 4 services. Unhealthy: 0 nodes and 1 service.\n"), text.Stdout)
		assert.Empty(h, text.Stderr, "progress is for a terminal")

		assert.Zero(h, surveyOf(h, "", "10.9.0.0/16").Exit, "ill health alone leaves nothing to move")
		enter(h, consul, instance("new", "10.1.16.1", "a//b", "10.9.0.1"))
		assert.Equal(h, 1, surveyOf(h, "", "10.9.0.0/16").Exit, "with a name that no request can reach")
	})
}

func TestFleetCountsAnAgentThatSaidGoodbyeAndNeverCameBack(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.StartCluster()
		m := addMember(c, 1)
		m.agent.Stop()

		h.Eventually(func(t require.TestingT) {
			s := surveyOf(c.FarHost, "", "10.1.0.0/16")
			require.Equal(t, []entry{{m.Name, "", m.old, "Member.Addr"}}, s.Nodes)
			require.Equal(t, 2, s.Exit)
		})
		assert.Contains(h, fleet(c.FarHost, nil, "10.1.0.0/16").Stdout, "it has left; start its agent, or if it is gone for good, run `consul force-leave -prune app-1`")

		require.NoError(h, c.Far.API.Agent().ForceLeavePrune(m.Name))
		h.WaitFor("the member to be forgotten", func() bool { return surveyOf(c.FarHost, "", "10.1.0.0/16").Exit == 0 })
	})
}

func TestFleetSaysHowToRemoveThePlaceholderOfADeadHost(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		left := instance("web-1-moving", "10.2.0.5", "web", "10.2.0.5")
		left.NodeMeta = map[string]string{"readdress-placeholder-for": "web-1"}
		enter(h, h.StartConsul(), left, instance("still-moving", "10.2.0.6", "web", "10.2.0.6"))

		require.Equal(h, []struct{ Node, For string }{{"web-1-moving", "web-1"}}, surveyOf(h, "", "10.1.0.0/16").Placeholders)

		_, advice, _ := strings.Cut(fleet(h, nil, "10.1.0.0/16").Stdout, "If that host has died, run: ")
		command, _, _ := strings.Cut(advice, "\n")
		h.Exec(h.Command("sh", "-c", command))
		assert.Empty(h, surveyOf(h, "", "10.1.0.0/16").Placeholders)
	})
}

func TestFleetNeverExitsZeroOnWhatItCouldNotSee(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const nodes, services = `node_prefix "" { policy = "read" }` + "\n", `service_prefix "" { policy = "read" }` + "\n"
		consul := h.StartConsul(lab.WithACL())
		policy := h.Policy("fleet-policy")
		reader := consul.Token(policy)
		enter(h, consul, instance("db-1", "10.2.0.1", "db", "10.1.0.1"))

		assert.Equal(h, 2, surveyOf(h, reader, "10.1.0.0/16").Exit)
		assert.Zero(h, surveyOf(h, reader, "10.9.0.0/16").Exit)
		assert.Zero(h, surveyOf(h, consul.RootToken, "10.9.0.0/16").Exit)
		for what, token := range map[string]string{
			"no token":         "",
			"some services":    consul.Token(nodes + `service_prefix "web" { policy = "read" }`),
			"some nodes":       consul.Token(services + `node_prefix "web" { policy = "read" }`),
			"a service denied": consul.Token(policy + `service "db" { policy = "deny" }`),
			"a node denied":    consul.Token(policy + `node_prefix "db-" { policy = "deny" }`),
			"a service denied, by rules that it may not read": consul.Token(nodes + services + `service "db" { policy = "deny" }`),
		} {
			s := surveyOf(h, token, "10.1.0.0/16")
			assert.True(h, s.ACLFiltered, what)
			assert.Equal(h, 1, s.Exit, what)
		}

		for cause, result := range map[string]lab.Result{
			"ACLs may have filtered":   fleet(h, nil, "10.1.0.0/16"),
			"refuses the token":        fleet(h, []string{"CONSUL_HTTP_TOKEN=2f0e4a52-5c1b-4c6d-9a55-0b1d7c3e8f90"}, "10.1.0.0/16"),
			"does not answer":          fleet(h, []string{"CONSUL_HTTP_ADDR=unix://" + h.Path("none")}, "10.1.0.0/16"),
			"No path to datacenter":    fleet(h, nil, "10.1.0.0/16", "--datacenter", "far"),
			`"10.1.0" is not a prefix`: fleet(h, nil, "10.1.0"),
			"name the old networks":    fleet(h, nil),
		} {
			assert.Equal(h, 1, result.Exit, cause)
			assert.Contains(h, result.Stderr, cause)
		}
	})
}
