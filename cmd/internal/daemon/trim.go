package daemon

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// quietSpell is how long after a round the daemon counts as idle.
	quietSpell = 2 * time.Second
	// trimSlack is how much memory must have been taken since the last trim for another to be worth a collection.
	trimSlack = 2 << 20
)

// A trimmer returns a move's memory to the kernel. Go does that only as it
// collects garbage, and an idle process has next to none to collect.
type trimmer struct{ floor uint64 }

func (t *trimmer) trim() {
	if heldMemory() > t.floor+trimSlack {
		debug.FreeOSMemory()
		t.floor = heldMemory()
	}
}

func heldMemory() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
