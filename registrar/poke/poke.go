// Package poke wakes a goroutine that looks for itself at what has changed.
package poke

// A Chan holds at most one request, so that many cost one look.
type Chan chan struct{}

// New returns a Chan with no request.
func New() Chan { return make(Chan, 1) }

// Poke does not block.
func (c Chan) Poke() {
	select {
	case c <- struct{}{}:
	default:
	}
}
