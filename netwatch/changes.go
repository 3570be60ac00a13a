package netwatch

import (
	"sync"
	"time"
)

// A link with more than stormEvents in one stormWindow is in a storm, and is
// read once a window until that ends. Other links are not held up by it.
const (
	stormEvents = 250
	stormWindow = 500 * time.Millisecond
)

// A changeSet collects the links that must be read again.
type changeSet struct {
	added chan struct{}

	mu      sync.Mutex
	pending map[int]time.Time // link index to when it is due
	// Events per link, in the window that ends at windowEnd and in the one before.
	current, previous map[int]int
	windowEnd         time.Time
}

func newChangeSet() *changeSet {
	return &changeSet{added: make(chan struct{}, 1), pending: map[int]time.Time{}}
}

func (c *changeSet) add(index int, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if late := now.Sub(c.windowEnd); late >= 0 {
		c.previous, c.current, c.windowEnd = c.current, map[int]int{}, now.Add(stormWindow)
		if late >= stormWindow {
			c.previous = nil
		}
	}
	c.current[index]++
	if _, waiting := c.pending[index]; waiting {
		return
	}
	c.pending[index] = now
	if max(c.current[index], c.previous[index]) > stormEvents {
		c.pending[index] = c.windowEnd
	}
	select {
	case c.added <- struct{}{}:
	default:
	}
}

// take removes the links that are due, and says how long until the rest are.
func (c *changeSet) take(now time.Time) (due []int, wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for index, at := range c.pending {
		if at.After(now) {
			wait = max(wait, at.Sub(now))
			continue
		}
		due = append(due, index)
		delete(c.pending, index)
	}
	return due, wait
}
