package registrar

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/stored"
)

// An owner that talks to the agent directly can write at the same time as we do.
// This file makes that window small, and repairs what can be repaired.

// errOvertaken says that somebody has changed a service since we read it.
var errOvertaken = errors.New("changed since it was read")

// A lookout watches the agent's data_dir during the writes of one round.
type lookout struct {
	*stored.Witness
	// ours is at least the number of changes to services that we have caused.
	ours    atomic.Int64
	crowded atomic.Bool
	alone   sync.Mutex
}

// admit lets writes overlap, which is quicker, until somebody else is seen to
// write. From then on each waits here, and not in the agent after its last look.
func (l *lookout) admit(p *plan) (done func()) {
	if int64(l.Changes()) > l.ours.Load() {
		l.crowded.Store(true)
	}
	l.ours.Add(int64(len(p.dropServices)))
	if p.register && p.want.Body != nil {
		l.ours.Add(1)
	}
	if p.register && p.withSidecar && p.want.Sidecar != nil {
		l.ours.Add(1)
	}
	if !l.crowded.Load() {
		return func() {}
	}
	l.alone.Lock()
	return l.alone.Unlock
}

// look is the last look before a write, since the agent has no compare-and-set.
// It rewrites or removes a stored file with every change, so a stat is enough for what came from one.
func (p *plan) look(ctx context.Context, client *agent.Client, lookout *lookout) error {
	if p.declared != nil {
		for _, c := range p.guests {
			if file, isStored := p.stamps[checkKey(c.ID)]; isStored && !lookout.Holds(file) {
				return errOvertaken
			}
		}
		return nil
	}
	if p.unstamped && !p.record.Proxied {
		checks, err := client.ChecksOf(ctx, p.live.ID)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(p.want.Checks, func(c definition.Check) bool { return checks[c.ID].CheckID == "" }) {
			return errOvertaken
		}
	}
	if p.source != fromDataDir {
		for _, part := range p.live.Parts() {
			now, exists, err := client.Service(ctx, part.ID)
			if err != nil {
				return err
			}
			if !exists || !part.Describes(now) {
				return errOvertaken
			}
		}
	}
	for _, file := range p.stamps {
		if !lookout.Holds(file) {
			return errOvertaken
		}
	}
	return nil
}

// stampsWritten returns the files that the write replaces. Our copies of the
// agent's own definitions are left out: a reload removes those, and no owner.
func (p *plan) stampsWritten() (files []stored.Stamp) {
	for k, file := range p.stamps {
		if k.isCheck() && p.send[k.id()] && p.record.Made[k.id()] == "" || !k.isCheck() && (k == p.key || p.withSidecar) && p.file == "" {
			files = append(files, file)
		}
	}
	return files
}

// revivalDelay lets an owner that removes a service in order to register it anew do so before we would remove it again.
const revivalDelay = 250 * time.Millisecond

// findRevived finds what a write of ours brought back, and nobody has registered since.
func (b *brief) findRevived(rd *round, e *entry) {
	for k, file := range b.stamps {
		switch due := e.revivedAt.Add(revivalDelay); {
		case !slices.Contains(e.revived, file):
		case rd.began.Before(due):
			b.optOut = "its owner has just removed it"
			rd.finishBy(due)
		case k.isCheck():
			b.orphans = append(b.orphans, k.id())
		case k == b.key:
			b.orphaned = true
		default:
			b.sidecarOrphaned = true
		}
	}
}
