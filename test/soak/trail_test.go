package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// A trail is the steps and writes so far, in order, and a count of each kind.
type trail struct {
	mu     sync.Mutex
	lines  []string
	counts map[string]int
}

func (t *trail) note(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines, time.Now().Format("15:04:05.0000 ")+fmt.Sprintf(format, args...))
}

func (t *trail) count(kind string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[kind]++
	return t.counts[kind]
}

// String returns the end of the trail. The seed gives the rest.
func (t *trail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return "The last steps and writes:\n" + strings.Join(t.lines[max(0, len(t.lines)-300):], "\n")
}

func (t *trail) totals() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "\n%6d  %s", t.counts[kind], kind)
	}
	return text.String()
}
