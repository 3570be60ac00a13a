package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	onEth0 = "192.0.2.10"
	onEth1 = "198.51.100.10"
	fresh  = "192.0.2.77" // what eth0 is renumbered to

)

// A site is the usual host: two links, and an agent behind a front that records
// what readdress sends it.
type site struct {
	*lab.Site
	eth1 *lab.Link
}

func run(t *testing.T, story func(s *site), options ...lab.ConsulOption) {
	t.Helper()
	lab.Run(t, func(h *lab.Host) { story(newSite(h, options...)) })
}

func newSite(h *lab.Host, options ...lab.ConsulOption) *site {
	h.Helper()
	s := &site{h.NewSite(onEth0+"/24", options...), h.AddLink("eth1", onEth1+"/24")}
	s.Front = s.Consul.StartFront()
	return s
}

// written returns the IDs in the writes since the front's last Reset, in order.
func (s *site) written() []string {
	s.Helper()
	var ids []string
	for _, write := range s.Front.Writes() {
		body := struct{ ID string }{ID: write.Path}
		_ = json.Unmarshal([]byte(write.Body), &body) // A write with no body goes by its path.
		ids = append(ids, body.ID)
	}
	return ids
}

// requireWritten expects exactly one write for each of ids, and no more in two
// further syncs.
func (s *site) requireWritten(d *lab.Daemon, ids ...string) {
	s.Helper()
	d.WaitStatus(func(t require.TestingT, _ lab.Status) {
		require.GreaterOrEqual(t, len(s.written()), len(ids), "wanted writes of %q, got %q", ids, s.written())
	})
	d.Sync(2)
	require.ElementsMatch(s, ids, s.written(), "writes to the agent")
}

func (s *site) requireNoWrite(d *lab.Daemon) {
	s.Helper()
	s.requireWritten(d)
}

// waitEmpty waits until the agent neither has nor stores a service or a check.
func (s *site) waitEmpty() {
	s.Helper()
	s.Eventually(func(t require.TestingT) {
		require.Empty(t, s.Consul.Services())
		require.Empty(t, s.Consul.Checks())
		require.Empty(t, s.stored("services"))
		require.Empty(t, s.stored("checks"))
	})
}

// put calls the agent with a body that Consul's library has no fitting type for.
func (s *site) put(token, path string, body map[string]any) {
	s.Helper()
	raw, err := json.Marshal(body)
	require.NoError(s, err)
	request, err := http.NewRequest(http.MethodPut, s.Consul.URL+path, bytes.NewReader(raw))
	require.NoError(s, err)
	request.Header.Set("X-Consul-Token", token)
	response, err := s.HTTPClient().Do(request)
	require.NoError(s, err)
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	require.Equal(s, http.StatusOK, response.StatusCode, "%s", answer)
}

// waitBinding waits until the default binding is on this link and addresses.
func waitBinding(d *lab.Daemon, link string, addresses ...string) {
	d.WaitStatus(func(t require.TestingT, status lab.Status) {
		require.Equal(t, link, status.Binding("default").Interface)
		require.ElementsMatch(t, addresses, status.Binding("default").Addresses)
	})
}

// service returns a registration on port 8080.
func service(name, address string, checks ...*api.AgentServiceCheck) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{Name: name, Address: address, Port: 8080, Checks: checks}
}

// httpCheck returns a check of port 8080 that passes until it has run.
func httpCheck(address string) *api.AgentServiceCheck {
	return &api.AgentServiceCheck{HTTP: healthURL(address), Interval: "1s", Status: api.HealthPassing}
}

func ttlCheck(id, ttl string) *api.AgentServiceCheck {
	return &api.AgentServiceCheck{CheckID: id, TTL: ttl, Status: api.HealthPassing}
}

func healthURL(address string) string {
	return "http://" + net.JoinHostPort(address, "8080") + "/health"
}

// A record is a file in which the agent stores a service or a check.
type record struct {
	Token   string
	Service map[string]any
	Check   struct{ CheckID string }
	ChkType map[string]any
}

// stored returns what the agent keeps in "services" or "checks", by ID. Only
// there do tokens and check definitions show.
func (s *site) stored(folder string) map[string]record {
	s.Helper()
	paths, err := filepath.Glob(filepath.Join(s.Consul.DataDir, folder, "*"))
	require.NoError(s, err)
	records := map[string]record{}
	for _, path := range paths {
		var r record
		if raw, err := os.ReadFile(path); err != nil || json.Unmarshal(raw, &r) != nil {
			continue // a folder, or a file that is being written
		}
		if id, ok := r.Service["ID"].(string); ok {
			records[id] = r
		} else {
			records[r.Check.CheckID] = r
		}
	}
	return records
}
