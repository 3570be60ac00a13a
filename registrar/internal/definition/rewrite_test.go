package definition_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
)

type object = map[string]any

// A generator makes registrations. Two with one seed make the same one, but for
// the host in the fields that follow, and so one is the oracle for the other.
type generator struct {
	*rand.Rand
	host string
	// decoy is the old address where it must stay: in text that is no address field.
	decoy string
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// spell returns a key in one of the ways that Consul reads it.
func (g generator) spell(key string) string {
	return pick(g, key, strings.ToLower(key), strings.ToUpper(key), strings.ToLower(wordStart.ReplaceAllString(key, "${1}_$2")))
}

// object has each of the pairs with a chance of 2 in 3, and a field of the future.
func (g generator) object(pairs ...any) object {
	o := object{"FieldOfTheFuture": object{"Address": g.decoy, "Big": json.Number("9007199254740993"), "Zero": false}}
	for i := 0; i < len(pairs); i += 2 {
		if key := g.spell(pairs[i].(string)); g.IntN(3) > 0 {
			o[key] = pairs[i+1]
		}
	}
	return o
}

func (g generator) anyHost() string {
	return pick(g, g.host, g.host, g.host, "127.0.0.1", "db.example.com", "192.0.2.100", "2001:db8::100")
}

func (g generator) target() string {
	host := g.anyHost()
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}

func (g generator) check() object {
	url := pick(g, "http://", "HTTPS://", "http://user:p%40ss@") + g.target() + pick(g, "", ":8080") + pick(g, "", "/a%2Fb", "?next=http://"+g.decoy, "#"+g.decoy)
	check := g.object("HTTP", url, "TCP", g.target()+":80", "UDP", g.target()+":53", "GRPC", g.target()+":9090/"+g.decoy, "H2PING", g.target()+":443",
		"Header", object{"Host": []any{g.decoy}, "HTTP": []any{g.decoy}}, "Notes", g.decoy, "Args", []any{"ping", g.decoy})
	check[g.spell("Interval")] = "10s"
	return check
}

func (g generator) part() object {
	checks := make([]any, g.IntN(3))
	for i := range checks {
		checks[i] = g.check()
	}
	part := g.object("Port", 8080, "Tags", []any{g.decoy}, "Meta", object{"Address": g.decoy, "empty": ""},
		"TaggedAddresses", object{"lan": g.object("Address", g.anyHost(), "Port", 81), "My_Tag": g.object("Address", g.anyHost())},
		"Proxy", g.object("LocalServiceAddress", g.anyHost(), "Config", object{"bind_address": g.decoy}),
		"Check", g.check(), "Checks", checks)
	part[g.spell("Address")] = g.anyHost()
	return part
}

func (g generator) service() object {
	service := g.part()
	service[g.spell("Name")] = "web"
	service[g.spell("Connect")] = g.object("SidecarService", g.part())
	return service
}

func marshal(t testing.TB, value any) string {
	t.Helper()
	raw, err := json.Marshal(value)
	require.NoError(t, err)
	return string(raw)
}

func parse(t testing.TB, raw string) definition.Request {
	t.Helper()
	request, err := definition.ParseServiceRequest([]byte(raw))
	require.NoError(t, err)
	return request
}

// placement puts every field of s that is on from on to.
func placement(s definition.Service, from, to string) definition.Placement {
	p := definition.Placement{}
	for _, field := range s.Fields() {
		if field.Addr == netip.MustParseAddr(from).Unmap() {
			p[field.Path] = to
		}
	}
	return p
}

func all(definition.Check) bool { return true }

// forAllMoves gives property a registration before a move, and as it should be after it.
func forAllMoves(t *testing.T, property func(t *testing.T, before, after, from, to string)) {
	for _, move := range [][2]string{
		{"192.0.2.10", "198.51.100.7"},
		{"2001:db8::10", "2001:db8:b::7"},
		{"2001:0DB8:0:0:0:0:0:0010", "2001:db8:b::7"},
		{"::ffff:192.0.2.10", "198.51.100.7"},
	} {
		t.Run(fmt.Sprint("from ", move[0]), func(t *testing.T) {
			for seed := range uint64(25) {
				generate := func(host string) string {
					return marshal(t, generator{rand.New(rand.NewPCG(seed, 0)), host, move[0]}.service())
				}
				property(t, generate(move[0]), generate(move[1]), move[0], move[1])
			}
		})
	}
}

func TestAMovedRequestDiffersOnlyInItsAddresses(t *testing.T) {
	forAllMoves(t, func(t *testing.T, before, after, from, to string) {
		request := parse(t, before)
		moved, err := request.Moved(placement(request.Definition(""), from, to))
		require.NoError(t, err)
		require.Equal(t, after, string(moved))
	})
}

func TestAMovedServiceDiffersOnlyInItsAddresses(t *testing.T) {
	forAllMoves(t, func(t *testing.T, before, after, from, to string) {
		s := parse(t, before).Definition("secret")
		require.Equal(t, parse(t, after).Definition("secret"), s.Moved(placement(s, from, to)))
		require.Equal(t, parse(t, before).Definition("secret"), s, "Moved changed its receiver")
	})
}

func TestASecondMoveChangesNothing(t *testing.T) {
	forAllMoves(t, func(t *testing.T, before, _, from, to string) {
		s := parse(t, before).Definition("")
		first := placement(s, from, to)
		moved := s.Moved(first)
		require.Empty(t, placement(moved, from, to))
		require.True(t, moved.Equal(moved.Moved(first)))
	})
}

func TestWhatIsSentRegistersTheSameDefinition(t *testing.T) {
	forAllMoves(t, func(t *testing.T, before, _, _, _ string) {
		s := parse(t, before).Definition("secret")
		calls := s.Calls(true, all)
		require.Len(t, calls, 1)
		require.Equal(t, s, parse(t, marshal(t, calls[0].Body)).Definition(calls[0].Token))
	})
}

func TestADefinitionSurvivesTheStateFile(t *testing.T) {
	forAllMoves(t, func(t *testing.T, before, _, _, _ string) {
		s := parse(t, before).Definition("secret")
		var loaded definition.Service
		require.NoError(t, json.Unmarshal([]byte(marshal(t, s)), &loaded))
		require.Equal(t, s, loaded)
	})
}
