package binder

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// randomLink draws from few addresses, so that one is often still there in the next draw.
func randomLink(random *rand.Rand, n int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "eth%d %s", n, pick(random, "", "", "", "", "down", "unplugged"))
	for _, i := range random.Perm(3)[:random.IntN(3)] {
		fmt.Fprintf(&text, " 10.%d.0.%d%s", n, i+1, pick(random, "/24", "/24", "/24 leased", "/24 secondary", "/32"))
	}
	for _, i := range random.Perm(3)[:random.IntN(3)] {
		fmt.Fprintf(&text, " %s:%d::%d/64 %s", pick(random, "fd00", "fd00", "fe80"), n, i+1, pick(random, "", "", "temporary", "deprecated", "tentative", "duplicate"))
	}
	return text.String()
}

func TestPropertiesHoldOverRandomHistories(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		selectors := pick(random, "eth0", "eth0 eth1", "eth2 eth0 eth1", "eth*", "10.0.0.0/8", "eth0:inet6 eth1", "10.1.0.0/16 eth0", "inet")
		s, links, now := spec(t, selectors), []string{"eth0", "eth1", "eth2"}, epoch
		var past Past
		for step := range 40 {
			n := random.IntN(len(links))
			links[n], now = randomLink(random, n), now.Add(time.Duration(random.IntN(4000))*time.Millisecond)
			snap := host(strings.Join(links, ";"))
			where := fmt.Sprintf("seed %d, step %d: %s on %q", seed, step, selectors, links)
			var b Binding
			b, past = Bind(snap, s, past, now)

			for _, addr := range b.Addresses() {
				link, _ := snap.Find(addr)
				require.True(t, snap.Works(addr) && addr.IsGlobalUnicast() && link.Name == b.Interface, "%s is not usable; %s", addr, where)
			}
			require.True(t, len(b.Addresses()) > 0 || b.Reason != "", "no reason; %s", where)
			require.True(t, b.RecheckAt.IsZero() || b.RecheckAt.After(now), "a delay that is over; %s", where)

			again, _ := Bind(snap, s, past, now)
			require.Equal(t, b, again, "a second look differs; %s", where)

			crowded, _ := Bind(host(strings.Join(links, ";")+"; veth0 down 172.17.0.1/16"), s, past, now)
			require.Equal(t, place(b), place(crowded), "another link matters; %s", where)

			if len(b.Addresses()) > 0 {
				stored, err := json.Marshal(past)
				require.NoError(t, err)
				var restored Past
				require.NoError(t, json.Unmarshal(stored, &restored))
				restarted, _ := Bind(snap, s, restored, now)
				require.Equal(t, place(b), place(restarted), "a restart moves; %s", where)
			}

			settled, later := b, past
			for waits := 0; !settled.RecheckAt.IsZero(); waits++ {
				require.Less(t, waits, len(s.Selectors)+4, "it never settles; %s", where)
				settled, later = Bind(snap, s, later, settled.RecheckAt)
			}
		}
	}
}
