package registrar

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/stored"
)

// An owner that talks to the agent directly can write at the same time as we do.
// This file makes that window small, and repairs what can be repaired.

// errOvertaken says that somebody has changed a service since we read it.
var errOvertaken = errors.New("changed since it was read")

// look is the last look before a write, since the agent has no compare-and-set.
// It rewrites or removes a stored file with every change, so a stat is enough for what came from one.
func (p *plan) look(ctx context.Context, client *agent.Client) error {
	if p.declared != nil {
		for _, c := range p.guests {
			if file, isStored := p.stamps[checkKey(c.ID)]; isStored && !file.Holds() {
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
		if !file.Holds() {
			return errOvertaken
		}
	}
	return nil
}

// stampsWritten returns the files that the write replaces. Our copies of the
// agent's own definitions are left out: a reload removes those, and no owner.
func (p *plan) stampsWritten() (files []stored.Stamp) {
	for k, file := range p.stamps {
		if k.isCheck() && p.send[k.id()] && p.record.Made[k.id()] == "" || !k.isCheck() && k == p.key && p.file == "" {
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
		default:
			b.orphaned = true
		}
	}
}
