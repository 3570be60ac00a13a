package nomad

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// A transparent proxy needs root and CNI, so these answers stand in for Nomad's. test/renumber asks the real one.
const allocations = `[
	{"ID": "b", "Namespace": "shop", "JobID": "mesh", "TaskGroup": "app", "ClientStatus": "running",
	 "AllocatedResources": {"Shared": {"Ports": [{"HostIP": "192.0.2.10"}]}},
	 "NetworkStatus": {"DNS": {"Servers": ["192.0.2.53"]}},
	 "Job": {"TaskGroups": [{"Name": "app", "Services": [{"Connect": {"SidecarService": {"Proxy": {"TransparentProxy": {}}}}}]}]}},
	{"ID": "a", "Namespace": "default", "JobID": "no-dns", "TaskGroup": "app", "ClientStatus": "running",
	 "AllocatedResources": {"Shared": {"Ports": [{"HostIP": "192.0.2.10"}]}},
	 "Job": {"TaskGroups": [{"Name": "app", "Services": [{"Connect": {"SidecarService": {"Proxy": {"TransparentProxy": {"NoDNS": true}}}}}]}]}},
	{"ID": "c", "JobID": "ended", "ClientStatus": "complete"}
]`

func write(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// agent serves TLS, and takes the token "secret" for all but other namespaces.
func agent(t *testing.T, self string) Settings {
	t.Helper()
	answers := map[string]string{
		"/v1/agent/self":          self,
		"/v1/node/n1":             `{"HTTPAddr": "192.0.2.10:4646", "NodeResources": {"NodeNetworks": [{"Addresses": [{"Address": "192.0.2.53", "Alias": "default"}]}]}}`,
		"/v1/node/n1/allocations": allocations,
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodGet, r.Method)
		answer, known := answers[r.URL.Path]
		if !known || r.Header.Get("X-Nomad-Token") != "secret" {
			http.Error(w, "Permission denied", http.StatusForbidden)
			return
		}
		_, _ = io.WriteString(w, answer)
	}))
	t.Cleanup(server.Close)
	return Settings{
		Address:   server.Listener.Addr().String(),
		CAFile:    write(t, "ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		TokenFile: write(t, "token", []byte("\uFEFFsecret\r\n")),
	}
}

const aClient = `{"stats": {"client": {"node_id": "n1"}}}`

func TestATransparentProxyNeedsTheAddressOfItsResolver(t *testing.T) {
	own, resolver := netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("192.0.2.53")

	node, err := Read(t.Context(), agent(t, aClient))

	require.ErrorIs(t, err, ErrPartial)
	require.Len(t, node.Allocations, 2)
	assert.Equal(t, own, node.Advertised)
	assert.Empty(t, node.Allocations[0].Needs(own))
	mesh, _ := node.Allocation("b")
	assert.Empty(t, mesh.Needs(own))
	assert.Contains(t, mesh.Needs(resolver), "the job mesh has a transparent proxy")
	assert.Equal(t, InterfaceCure+". Then replace the allocation with `nomad alloc stop -namespace shop b`", node.Replacement(mesh, resolver))
}

func TestAnAllocationIsAWarningUntilItsAddressGoes(t *testing.T) {
	resolver := netip.MustParseAddr("192.0.2.53")
	node, _ := Read(t.Context(), agent(t, aClient))
	onHost := netwatch.Snapshot{Links: []netwatch.Link{{Index: 2, Addresses: []netwatch.Address{{Prefix: netip.PrefixFrom(resolver, 24)}}}}}
	annotated := func(network netwatch.Snapshot, former ...netip.Addr) (s services.Report) {
		s.FormerAddresses, s.Services = former, []services.Service{{Allocation: "b", Reason: "run `nomad alloc stop b`"}}
		node.Annotate(&s, network)
		return s
	}

	inUse, left, gone := annotated(onHost), annotated(onHost, resolver), annotated(netwatch.Snapshot{}, resolver)

	assert.Equal(t, []services.Service{{Allocation: "b", Job: "mesh", Reason: "run `nomad alloc stop -namespace shop b`"}}, inUse.Services)
	assert.Equal(t, []int{0, 1, 0}, []int{len(inUse.Warnings), len(left.Warnings), len(gone.Warnings)})
	assert.Equal(t, []int{0, 0, 1}, []int{len(inUse.Problems), len(left.Problems), len(gone.Problems)})
}

func TestErrorsNameTheirCause(t *testing.T) {
	wrongToken, twoTokens := agent(t, aClient), agent(t, aClient)
	wrongToken.Token, wrongToken.TokenFile = "wrong", ""
	twoTokens.TokenFile = write(t, "token", []byte("secret secret"))
	for cause, settings := range map[string]Settings{
		"refuses the token":          wrongToken,
		"the token and nothing else": twoTokens,
		"is not a client":            agent(t, `{"stats": {"nomad": {"server": "true"}}}`),
		"does not answer":            {Address: "unix://" + filepath.Join(t.TempDir(), "none")},
	} {
		_, err := Read(t.Context(), settings)
		require.ErrorContains(t, err, cause)
		assert.NotRegexp(t, "secret|wrong", err.Error())
	}
}

func TestACommandInACureGetsItsNamespace(t *testing.T) {
	report := services.Report{Warnings: []problem.Problem{problem.AllocationForwarded.With("web", "`nomad alloc stop b`")}}

	Node{Allocations: []Allocation{{ID: "b", Namespace: "shop"}}}.Annotate(&report, netwatch.Snapshot{})

	assert.Contains(t, report.Warnings[0].Cure, "`nomad alloc stop -namespace shop b`")
}
