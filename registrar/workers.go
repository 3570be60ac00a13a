package registrar

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// inParallel calls do for 0 to n-1, so many at once. After an error, or once ctx has ended, it begins no more.
// A fixed set of workers costs much less than a goroutine, and a stack to grow, for each call.
func inParallel(ctx context.Context, n, atOnce int, do func(ctx context.Context, i int) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(n, atOnce) {
		workers.Go(func() (err error) {
			for i := int(taken.Add(1)); i <= n && err == nil && ctx.Err() == nil; i = int(taken.Add(1)) {
				err = do(ctx, i-1)
			}
			return err
		})
	}
	return workers.Wait()
}
