package etcd

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

const a, b, c = "192.0.2.1", "192.0.2.2", "192.0.2.3"

// A world is the keys of a host whose eth0 has one address.
type world struct {
	keys
	host binder.Host
}

func newWorld() *world {
	return (&world{keys: keys{ours: map[string]key{}, others: map[string]other{}}}).on(a)
}

func (w *world) on(address string) *world {
	eth0 := netwatch.Link{Index: 1, Name: "eth0", Up: true, Carrier: true, Addresses: []netwatch.Address{{Prefix: netip.MustParsePrefix(address + "/24"), Global: true}}}
	selector, _ := binder.ParseSelector("eth0")
	w.host = w.host.History.Bind(netwatch.Snapshot{Links: []netwatch.Link{eth0}}, []binder.Spec{{Name: binder.Default, Selectors: []binder.Selector{selector}}}, time.Now())
	return w
}

func (w *world) putAs(name, value string, lease, created int64) *world {
	kv := &mvccpb.KeyValue{Key: []byte(name), Value: []byte(value), Lease: lease, CreateRevision: created, ModRevision: created}
	w.observe(kv, namedBy(kv), w.host)
	return w
}

func (w *world) put(value string, lease, created int64) *world {
	return w.putAs("k", value, lease, created)
}

func (w *world) deleted() *world {
	w.remove("k", time.Now())
	return w
}

func TestWhoseAKeyIs(t *testing.T) {
	const notOurs = ""
	for name, test := range map[string]struct {
		world *world
		want  string
	}{
		"seen while the host had the address":      {newWorld().put(a+" "+a+"0", 7, 1).on(b), b + " " + a + "0"},
		"first seen after the loss":                {newWorld().on(b).put(a, 7, 1), notOurs},
		"written again by its owner":               {newWorld().put(a, 7, 1).on(b).put(b, 7, 1).on(c).put(a, 7, 1), c},
		"deleted, and put under the same lease":    {newWorld().put(a, 7, 1).on(b).put(b, 7, 1).deleted().put(a, 7, 9), b},
		"put under another lease":                  {newWorld().put(a, 7, 1).on(b).put(a, 8, 1), notOurs},
		"made anew with no lease":                  {newWorld().put(a, 0, 1).on(b).put(a, 0, 9), notOurs},
		"another host's in between":                {newWorld().put(a, 0, 1).put("192.0.2.99", 0, 1).on(b).put(a, 0, 1), notOurs},
		"ours, with the next holder as a peer":     {newWorld().on(b).put(a+" "+b, 7, 1).on(c), a + " " + c},
		"of a host that has swapped with this one": {newWorld().on(b).put(b, 7, 1).put(a, 7, 1), notOurs},
	} {
		k := test.world.ours["k"]
		require.Equal(t, test.want, rewrite(k.value, k.moves(test.world.host)), name)
		require.Equal(t, test.want == notOurs, len(test.world.others) == 1, name)
	}
}

func TestNoKeyIsDueWhileItsAddressIsAnothers(t *testing.T) {
	w, isAnothers := newWorld().put(a, 0, 1).on(b), true
	m := New(Options{IsAnothers: func(addr netip.Addr) bool { return isAnothers && addr.String() == a }})
	m.Update(&Settings{Prefixes: []string{"k"}}, w.host)
	m.keys = w.keys

	due, _, _ := m.prepare(w.host, m.guard(t.Context(), w.host))
	require.Empty(t, due)
	require.Equal(t, Held, m.Keys()[0].State)

	isAnothers = false
	due, _, _ = m.prepare(w.host, m.guard(t.Context(), w.host))
	require.Len(t, due, 1)
}

func TestWhatIsRememberedIsBounded(t *testing.T) {
	w := newWorld().put(a, 7, 1)
	for i := range 3 * maxTies {
		address := fmt.Sprint("192.0.2.", 100+i)
		w.on(address).put(address, 7, 1)
	}
	require.Len(t, w.ours["k"].Ties, maxTies)
	require.Equal(t, binder.Default, w.ours["k"].bindingOf(netip.MustParseAddr(a)), "the address that its owner believes in")

	w.on(b)
	for i := range maxKeys + 10 {
		w.putAs(fmt.Sprint("far", i), "172.16.0.1", 1, 1).putAs(fmt.Sprint("next", i), a, 1, 1).putAs(fmt.Sprint("ours", i), b, 1, 1)
	}
	require.Equal(t, []int{maxKeys, maxOthers}, []int{len(w.ours), len(w.others)})
}

func TestAValueOfExactlyTheLimitIsMoved(t *testing.T) {
	value := a + strings.Repeat(" ", maxValue-len(a))
	require.NotEmpty(t, newWorld().put(value, 0, 1).ours["k"].value)
	require.Empty(t, newWorld().put(value+" ", 0, 1).ours["k"].value)
}

func TestDeletedKeysMakeRoomForLiveOnes(t *testing.T) {
	now := time.Now()
	ks := keys{ours: map[string]key{"live": {}, "deleted": {deletedAt: now}}}
	ks.forgetDeleted(now)
	require.Len(t, ks.ours, 2)

	for n := range maxKeys {
		ks.ours[fmt.Sprint(n)] = key{deletedAt: now}
	}
	ks.forgetDeleted(now)
	require.Equal(t, map[string]key{"live": {}}, ks.ours)
}
