package consul

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// The agent has no compare-and-set, and an owner that talks to it directly can write at the same
// time as we do. The Writer makes that window small, and tells of a removal that it has undone.

// ErrOvertaken says that a Write was not sent, since what it was planned from is no longer so.
var ErrOvertaken = errors.New("changed since it was read")

// An Expectation is what must still be so when a Write is sent.
type Expectation struct {
	// Files must be unchanged. The agent rewrites or removes one with every change, so that is enough for what came from one.
	Files []stored.Stamp
	// Services must still be listed as they are here.
	Services []definition.Service
	// Checks must still be listed.
	Checks []definition.Check
	// Checkless, if set, is one of Services that must still have no check. A listing during a reload may only have missed them.
	Checkless string
	// Replaces holds those of Files that the write replaces, and that an owner could remove at the same moment.
	Replaces []stored.Stamp
}

// A Writer sends the Writes that were planned from one Snapshot. It is safe for concurrent use.
type Writer struct {
	client *Client
	node   string
	events *stored.Events
	// ours is at least the number of changes to services that we have caused.
	ours atomic.Int64
	// othersWrite is set for good once others are seen to write, or can't be watched. Each write then holds oneAtATime.
	othersWrite atomic.Bool
	oneAtATime  sync.Mutex
}

// NewWriter watches the agent's data_dir until Close.
func (r *Reader) NewWriter(client *Client, from *Snapshot) *Writer {
	return &Writer{client: client, node: from.Info.Node, events: r.Watcher.Record()}
}

// Close returns why others' writes to the agent may have gone unseen.
func (w *Writer) Close() error {
	defer w.events.Close()
	return w.events.Err()
}

// Admit lets writes overlap, which is quicker, for as long as nobody else can be writing.
// From then on each waits here, and not in the agent after its last look.
func (w *Writer) Admit(write Write) (done func()) {
	if int64(w.events.Changes()) > w.ours.Load() || w.events.Err() != nil {
		w.othersWrite.Store(true)
	}
	w.ours.Add(int64(len(write.DropServices)))
	if write.Register && write.Service.Body != nil {
		w.ours.Add(1)
	}
	if write.Register && write.WithSidecar && write.Service.Sidecar != nil {
		w.ours.Add(1)
	}
	if !w.othersWrite.Load() {
		return func() {}
	}
	w.oneAtATime.Lock()
	return w.oneAtATime.Unlock
}

// Send fills in what write leaves open, takes a last look, and writes. The slowest question comes first.
// Revived holds the files of what an owner removed an instant before the write brought it back.
func (w *Writer) Send(ctx context.Context, write Write, stillWanted func() bool) (revived []stored.Stamp, err error) {
	if write.UseOwnToken {
		write.Service = write.Service.WithToken(w.client.Token())
	}
	if write.KeepTags {
		if write.Service, err = w.withCurrentTags(ctx, write.Service); err != nil {
			return nil, err
		}
	}
	if !stillWanted() {
		return nil, ErrOvertaken
	}
	if write.Service, err = w.withCurrentStatuses(ctx, write); err != nil {
		return nil, err
	}
	steps := write.steps()
	if err := w.lastLook(ctx, write.Expect); err != nil {
		return nil, err
	}
	for _, step := range steps {
		if err := step(ctx, w.client); err != nil {
			return nil, err
		}
	}
	return w.events.Revived(write.Expect.Replaces), nil
}

// withCurrentTags falls back on the agent's own copy of the tags when the servers can't be asked.
func (w *Writer) withCurrentTags(ctx context.Context, s definition.Service) (definition.Service, error) {
	if tags, found := w.client.catalogTags(ctx, w.node, s); found {
		return s.WithTags(tags), nil
	}
	live, exists, err := w.client.Service(ctx, s.ID)
	if err == nil && !exists {
		err = ErrOvertaken
	}
	return s.WithTags(live.Tags()), err
}

// withCurrentStatuses is for the checks that are registered on their own, which would otherwise start out critical.
func (w *Writer) withCurrentStatuses(ctx context.Context, write Write) (s definition.Service, err error) {
	listed := sync.OnceValue(func() (checks map[string]Check) {
		checks, err = w.checksOf(ctx, write.Service.AllChecks())
		return checks
	})
	s = write.Service.WithStatusOfLoneChecks(func(id string) string { return listed()[id].Status })
	return s, err
}

// checksOf lists the checks of the services that some checks belong to.
func (w *Writer) checksOf(ctx context.Context, some []definition.Check) (map[string]Check, error) {
	all := map[string]Check{}
	for _, c := range slices.CompactFunc(slices.Clone(some), func(a, b definition.Check) bool { return a.ServiceID == b.ServiceID }) {
		checks, err := w.client.ChecksOf(ctx, c.ServiceID)
		if err != nil {
			return nil, err
		}
		maps.Copy(all, checks)
	}
	return all, nil
}

func (w *Writer) lastLook(ctx context.Context, expect Expectation) error {
	listed, err := w.checksOf(ctx, expect.Checks)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(expect.Checks, func(c definition.Check) bool { return listed[c.ID].CheckID == "" }) {
		return ErrOvertaken
	}
	for _, was := range expect.Services {
		now, exists, err := w.client.Service(ctx, was.ID)
		if err != nil {
			return err
		}
		if !exists || !was.Describes(now) {
			return ErrOvertaken
		}
	}
	if expect.Checkless != "" { // after Services: once a reload has brought the service back, it has brought these too
		if listed, err = w.client.ChecksOf(ctx, expect.Checkless); err != nil {
			return err
		}
		for id := range listed {
			if definition.IsDefined(id) {
				return ErrOvertaken
			}
		}
	}
	for _, file := range expect.Files {
		if !w.events.Holds(file) {
			return ErrOvertaken
		}
	}
	return nil
}
