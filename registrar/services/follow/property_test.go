package follow

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

// Whatever happens to the host: a second pass plans nothing, a service that is
// not held is on the current address, none is cut off, and its owner is shown what it registered.
func TestProperties(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld("10.0.0.1", "10.0.1.1", "10.0.2.1")
		s, stranger := register(t, "10.0.0.1"), register(t, "10.0.0.100")
		w.sync(s, stranger)

		for step := range 40 {
			at := fmt.Sprintf("seed %d, step %d", seed, step)
			disturb(w, random)
			was := netip.AddrPortFrom(addr(s.Address()), 80)
			answered := w.Usable(was.Addr()) && w.Serves(netwatch.TCP, was) == Yes
			w.sync(s, stranger)

			switch current := w.Binding(binder.Default).IPv4; {
			case !current.IsValid():
				s.requireOn(t, was.Addr().String())
			case !s.result.Held():
				s.requireOn(t, current.String())
			}
			require.True(t, !answered || w.Serves(netwatch.TCP, netip.AddrPortFrom(addr(s.Address()), 80)) == Yes, "cut off at %s", at)
			stranger.requireOn(t, "10.0.0.100")
			shown := w.Shown(s.ties)
			for _, f := range s.Fields() {
				require.Equal(t, "10.0.0.1", shown(f), at)
			}
			w.sync(s)
			require.Empty(t, s.result.Placement, at)
			require.False(t, s.reverted, at)
		}
	}
}

func disturb(w *world, random *rand.Rand) {
	n := random.IntN(3)
	link, address := fmt.Sprint("eth", n), fmt.Sprintf("10.0.%d.%d", n, 1+random.IntN(3))
	switch random.IntN(6) {
	case 0, 1:
		w.bind(binder.Default, link)
	case 2:
		w.renumber(link, address)
	case 3:
		w.renumber(link, "")
	case 4:
		w.listening = []string{address + ":80"}
	case 5:
		w.listening = []string{"*:80"}[:random.IntN(2)]
	}
}
