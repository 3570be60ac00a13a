package store

import (
	"context"
	"sync"

	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// locks keeps two writes to one service from interleaving. The zero value is ready for use.
type locks struct {
	// held has a channel for each locked key, which is closed when it is unlocked.
	held sync.Map
}

// lock waits for k, or reports that ctx has ended.
func (l *locks) lock(ctx context.Context, k plan.Key) (unlock func(), ok bool) {
	for mine := make(chan struct{}); ctx.Err() == nil; {
		theirs, isTaken := l.held.LoadOrStore(k, mine)
		if !isTaken {
			return func() {
				l.held.Delete(k)
				close(mine)
			}, true
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return nil, false
}
