package consul

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

const ourToken = "0d6bb4a1-ours"

// clientOf returns a client of an agent that is played by handler. The lab's tests have the real one.
func clientOf(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := New(Settings{Address: server.URL, Token: ourToken}, nil)
	require.NoError(t, err)
	return client
}

func TestACallCarriesExactlyTheTokenThatItWasGiven(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "from the environment")
	tokens := make(chan []string, 1)
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		tokens <- r.Header.Values("X-Consul-Token")
		fmt.Fprint(w, "{}")
	})
	for caller, want := range map[*Client][]string{client: {ourToken}, client.Aside: {ourToken}, client.As("owner"): {"owner"}, client.As(""): nil} {
		_, err := caller.Checks(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, <-tokens)
	}

	_, err := client.As("a\nb").Checks(t.Context())
	assert.True(t, IsDenied(err), err)
	assert.Empty(t, tokens)
}

func TestARefusalIsClassifiedAndLosesTheToken(t *testing.T) {
	for status, want := range map[int][2]bool{400: {}, 403: {true, false}, 429: {false, true}, 500: {}, 503: {false, true}} {
		client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no: "+ourToken, status) })

		_, err := client.Checks(t.Context())

		assert.Equal(t, want, [2]bool{IsDenied(err), IsUnavailable(err)}, status)
		assert.ErrorContains(t, err, "no: <token>")
	}
}

func TestAnAddressThatIsNoneIsNotRepeated(t *testing.T) {
	for _, address := range []string{"ftp://127.0.0.1", "http://user:secret@127.0.0.1:8500", "127.0.0.1:port"} {
		_, err := New(Settings{Address: address}, nil)
		assert.Equal(t, errAddress, err, address)
	}
}

func TestSelfIsReadIntoAddressesByKey(t *testing.T) {
	var answer self
	require.NoError(t, json.Unmarshal([]byte(`{
		"Config": {"NodeName": "web-1", "Server": true},
		"Member": {"Addr": "10.1.0.10", "Port": 8301, "Status": 1},
		"Stats": {"raft": {"latest_configuration": "[{Suffrage:Voter ID:a Address:10.1.0.10:8300}]"}},
		"DebugConfig": {
			"BootstrapExpect": 1, "BindAddr": "0.0.0.0", "SerfBindAddrLAN": "tcp://0.0.0.0:8301", "RPCBindAddr": "tcp://0.0.0.0:8300",
			"HTTPAddrs": ["unix:///run/consul.sock", "tcp://10.1.0.10:8500"], "DNSAddrs": ["tcp://[::1]:8600", "udp://[::1]:8600"],
			"DNSNodeTTL": "5s", "DNSServiceTTL": {"*": "1s", "web*": "2s", "web-b*": "3s", "web-beta": "0s"}
		}}`), &answer))

	info := answer.info()

	assert.Equal(t, []Key{AddressesHTTP, AdvertiseAddr}, info.KeysOf(netip.MustParseAddr("10.1.0.10")))
	assert.Equal(t, "[[::1]:8600 10.1.0.10:8500 0.0.0.0:8301 0.0.0.0:8300]", fmt.Sprint(info.Listeners))
	assert.False(t, info.HasPeers)
	assert.Equal(t, 5*time.Second, info.NodeTTL)
	for name, want := range map[string]string{"db": "1s", "web": "2s", "web-blue": "3s", "web-beta": "0s"} {
		assert.Equal(t, want, info.ServiceTTLs.Of(name).String(), name)
	}

	answer.DebugConfig.BootstrapExpect = 3
	assert.True(t, answer.info().HasPeers, "a server that waits for others")
}

func TestANodeIsAliveOnlyIfGossipSaysSo(t *testing.T) {
	addr := netip.MustParseAddr("10.1.0.10")
	for checks, want := range map[string]bool{
		`{"CheckID": "serfHealth", "Status": "passing", "ModifyIndex": 7}`:  true,
		`{"CheckID": "serfHealth", "Status": "critical", "ModifyIndex": 7}`: false,
		`{"CheckID": "_node_maintenance", "Status": "critical"}`:            false,
	} {
		client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"Address": %q, "Checks": [%s]}`, addr, checks)
		})

		node, err := client.Node(t.Context(), "web-1")

		require.NoError(t, err)
		assert.Equal(t, want, node.IsAliveOn(addr), checks)
		assert.Empty(t, node.Critical)
	}
}

func TestANodeIsAskedForOnceMoreAfterABrokenConnection(t *testing.T) {
	for failures, succeeds := range map[int32]bool{1: true, 2: false} {
		var calls atomic.Int32
		client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
			if calls.Add(1) <= failures {
				http.Error(w, "rpc error making call: EOF", http.StatusInternalServerError)
				return
			}
			fmt.Fprint(w, "{}")
		})

		_, err := client.Node(t.Context(), "web-1")

		assert.Equal(t, succeeds, err == nil, err)
	}
}

func TestATurnThatEndsBetweenTheTwoCallsIsTaken(t *testing.T) {
	var writes atomic.Int32
	ours := Turn{Node: "web-1"}
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		switch value, _ := json.Marshal(ours); {
		case r.Method == http.MethodPut:
			fmt.Fprint(w, writes.Add(1) > 1)
		case writes.Load() == 1:
			http.NotFound(w, r)
		default:
			_ = json.NewEncoder(w).Encode(api.KVPairs{{Key: TurnKey, Value: value}})
		}
	})

	holder, err := client.TakeTurn(t.Context(), ours)

	require.NoError(t, err)
	assert.Equal(t, ours, holder)
}

func TestDenialsAreFoundInEachSpellingOfAPolicy(t *testing.T) {
	denied, err := denials([]string{
		"",
		`service_prefix "" { policy = "read" intentions = "deny" }  key "x" { policy = "deny" }  # node "n" { policy = "deny" }`,
		`service "db" { policy = "deny" }  service "web" { policy = "write" }  acl = "read"`,
		`{"node_prefix": {"": {"policy": "read"}, "vault-": {"policy": "deny"}}}`,
	})

	require.NoError(t, err)
	assert.Equal(t, []string{`node_prefix "vault-"`, `service "db"`}, denied)
}

func TestCallsFollowTheAgentAndNeverGoToTheNextHolder(t *testing.T) {
	selector, err := binder.ParseSelector("eth0")
	require.NoError(t, err)
	var host binder.Host
	for i, prefix := range []string{"10.1.0.10/24", "10.1.0.77/24"} {
		addresses := []netwatch.Address{{Prefix: netip.MustParsePrefix(prefix), Global: true}}
		network := netwatch.Snapshot{Links: []netwatch.Link{{Index: 2, Name: "eth0", Up: true, Carrier: true, Addresses: addresses}}}
		host = host.History.Bind(network, []binder.Spec{{Name: binder.Default, Selectors: []binder.Selector{selector}}}, time.Unix(int64(1+i), 0))
	}
	var where whereabouts
	where.host.Store(&host)
	lost, other := netip.MustParseAddr("10.1.0.10"), netip.MustParseAddr("10.9.0.2")

	assert.Equal(t, "[10.1.0.77]", fmt.Sprint(where.places(lost)))
	assert.Equal(t, []netip.Addr{other}, where.places(other))

	where.shadow.Store(&lost)
	assert.Equal(t, "[10.1.0.77 10.1.0.10]", fmt.Sprint(where.places(lost)))
}
