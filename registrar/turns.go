package registrar

import (
	"context"
	"hash/maphash"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// turns keeps two writes to one service from interleaving. Services share a
// fixed number of slots, so now and then one waits for another's write.
type turns struct {
	seed  maphash.Seed
	slots [128]chan struct{}
}

func newTurns() turns {
	t := turns{seed: maphash.MakeSeed()}
	for i := range t.slots {
		t.slots[i] = make(chan struct{}, 1)
	}
	return t
}

// take waits for k's turn, or reports that ctx has ended.
func (t *turns) take(ctx context.Context, k key) (release func(), ok bool) {
	slot := t.slots[maphash.Comparable(t.seed, k.family())%uint64(len(t.slots))]
	select {
	case slot <- struct{}{}:
		return func() { <-slot }, true
	case <-ctx.Done():
		return nil, false
	}
}

// family is the same for a service and for whatever may be its sidecar.
func (k key) family() key { return key(strings.TrimSuffix(string(k), definition.SidecarSuffix)) }
