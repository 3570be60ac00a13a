// Package etcd keeps this host's registrations in etcd on the addresses of its bindings. It makes no key, and deletes none.
package etcd

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"net/netip"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/poke"
)

// The file in the state folder, and the version of its format.
const (
	MemoryFile    = "etcd.json"
	MemoryVersion = 1
)

// Memory says which keys are ours. It holds no value.
type Memory struct {
	Version int     `json:"version"`
	Claims  []claim `json:"keys"`
}

// Options connects a Mover to the daemon.
type Options struct {
	Log    *zap.Logger
	Memory Memory
	// Save is called before each write, and may get what it has already. Nothing is moved while it fails.
	Save func(Memory) error
	// Moved is called for each key that is moved, and Synced when the Report may have changed. Neither may block.
	Moved, Synced func()
	// IsAnothers reports a lost address on which another machine is known to be, of which this one may be a copy.
	// No key on it moves meanwhile. It must not block, and nil means never. Call [Mover.Recheck] when its answer changes.
	IsAnothers func(netip.Addr) bool
}

// A Mover is safe for concurrent use.
type Mover struct {
	opts Options
	// These wake the parts of Run.
	reconnect, resync, reask poke.Chan

	mu       sync.Mutex // guards the rest
	settings *Settings
	host     binder.Host
	keys     keys
	// client is nil between two sessions. endSession also ends its calls.
	client     *clientv3.Client
	endSession context.CancelFunc
	// unread holds each prefix that has not been listed under these settings, which came at configuredAt.
	unread       map[string]bool
	configuredAt time.Time
	// readErrs holds why a prefix is not being watched.
	readErrs map[string]error
	saveErr  error
	// syncs counts those that have begun, and synced is the last that has ended with no write left to make at once.
	syncs, synced int
}

// New returns a Mover that is idle until an Update has settings.
func New(opts Options) *Mover {
	if opts.IsAnothers == nil {
		opts.IsAnothers = func(netip.Addr) bool { return false }
	}
	m := &Mover{opts: opts, reconnect: poke.New(), resync: poke.New(), reask: poke.New(), endSession: func() {}}
	m.keys = keys{ours: map[string]key{}, others: map[string]other{}}
	for _, c := range opts.Memory.Claims {
		m.keys.ours[string(c.Name)] = key{claim: c}
	}
	return m
}

// Update does not block. Settings is nil without an etcd block.
func (m *Mover) Update(settings *Settings, host binder.Host) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A change of address leaves the connection dead without a word, and makes keys ours that were passed over.
	isNews := settings != m.settings || !host.History.ChangedAt().Equal(m.host.History.ChangedAt())
	if settings != m.settings {
		m.configure(settings)
	}
	if m.host = host; isNews {
		m.endSession()
		m.client = nil
		m.reconnect.Poke()
		for name, o := range m.keys.others {
			o.isAsked = false // the next listing has it asked again
			m.keys.others[name] = o
		}
	}
	maps.DeleteFunc(m.keys.others, func(_ string, o other) bool { return !host.History.Knows(o.lost) })
	m.resync.Poke()
}

// Recheck says that Options.IsAnothers may answer otherwise now. It does not block.
func (m *Mover) Recheck() {
	m.resync.Poke()
	m.reask.Poke()
}

func (m *Mover) currentHost() binder.Host {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.host
}

func (m *Mover) configure(settings *Settings) {
	m.settings, m.configuredAt, m.unread, m.readErrs = settings, time.Now(), map[string]bool{}, map[string]error{}
	clear(m.keys.others)
	if settings != nil {
		for _, prefix := range settings.Prefixes {
			m.unread[prefix] = true
		}
		maps.DeleteFunc(m.keys.ours, func(name string, _ key) bool { return settings.PrefixOf(name) == "" })
	}
}

// Run works until ctx ends.
func (m *Mover) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { repeat(ctx, m.resync, m.sync) })
	parts.Go(func() { repeat(ctx, m.reask, m.askOthers) })
	repeat(ctx, m.reconnect, func(context.Context) time.Duration {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.endSession()
		session, end := context.WithCancel(ctx)
		if m.client, m.endSession = nil, end; m.settings != nil {
			settings := *m.settings
			parts.Go(func() { m.runSession(session, settings) })
		}
		return 0
	})
}

// runSession connects, and follows each prefix by itself, so that a refusal of one costs no other.
func (m *Mover) runSession(ctx context.Context, settings Settings) {
	m.retry(ctx, settings.Prefixes, func() error {
		client, err := connect(ctx, settings, m.currentHost)
		if err != nil {
			return err
		}
		defer client.Close()
		m.change(ctx, func() bool { m.client = client; return true })
		// The keys that are known can be moved without a listing, which may be long, and would slow them down.
		m.awaitSync(ctx)

		var followers sync.WaitGroup
		for _, prefix := range settings.Prefixes {
			followers.Go(func() { m.keepFollowing(ctx, client, prefix) })
		}
		followers.Wait()
		return nil
	})
}

func (m *Mover) keepFollowing(ctx context.Context, client *clientv3.Client, prefix string) {
	m.retry(ctx, []string{prefix}, func() error {
		err := m.follow(ctx, client, prefix)
		if errors.Is(err, context.DeadlineExceeded) && client.Username != "" {
			m.reconnect.Poke() // after a restart of etcd, the library can offer its old token for ever
		}
		return err
	})
}

// retry repeats work until ctx ends, and notes each failure for the prefixes.
func (m *Mover) retry(ctx context.Context, prefixes []string, work func() error) {
	pauses := &backoff.ExponentialBackOff{InitialInterval: firstPause, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: longestPause}
	for ctx.Err() == nil {
		began, err := time.Now(), work()
		m.change(ctx, func() bool {
			for _, prefix := range prefixes {
				m.readErrs[prefix] = err
			}
			return true
		})
		if time.Since(began) > time.Minute {
			pauses.Reset()
		}
		select {
		case <-ctx.Done():
		case <-time.After(pauses.NextBackOff()):
		}
	}
}

// change makes an edit for a session, unless that has ended, and has a sync follow if the edit matters.
func (m *Mover) change(session context.Context, edit func() (matters bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if session.Err() == nil && edit() {
		m.resync.Poke()
	}
}

func (m *Mover) follow(ctx context.Context, client *clientv3.Client, prefix string) error {
	revision, err := m.list(ctx, client, prefix)
	if err != nil {
		return err
	}
	return watch(ctx, client, prefix, revision, func(e *clientv3.Event) {
		if e.Type == mvccpb.DELETE {
			m.change(ctx, func() bool { return m.remove(string(e.Kv.Key)) })
		} else {
			m.observe(ctx, e.Kv)
		}
	})
}

func (m *Mover) list(ctx context.Context, client *clientv3.Client, prefix string) (revision int64, err error) {
	listed := map[string]bool{}
	revision, err = list(ctx, client, prefix, func(kv *mvccpb.KeyValue) {
		if m.observe(ctx, kv) {
			listed[string(kv.Key)] = true
		}
	})
	if err != nil {
		return 0, err
	}
	m.change(ctx, func() bool {
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(m.keys.ours)), maps.Keys(m.keys.others)) {
			if strings.HasPrefix(name, prefix) && !listed[name] && m.keys.ours[name].deletedAt.IsZero() {
				m.remove(name)
			}
		}
		delete(m.unread, prefix)
		delete(m.readErrs, prefix)
		return true
	})
	return revision, nil
}

// observe may be given a key that is older than our own last write. That costs one transaction, which fails.
func (m *Mover) observe(ctx context.Context, kv *mvccpb.KeyValue) (matters bool) {
	named := namedBy(kv)
	m.change(ctx, func() bool {
		matters = m.keys.observe(kv, named, m.host)
		if o, isOther := m.keys.others[string(kv.Key)]; isOther && !o.isAsked {
			m.reask.Poke()
		}
		return matters
	})
	return matters
}

// remove is called with m.mu held.
func (m *Mover) remove(name string) (matters bool) {
	if lost := m.keys.ours[name].lost(m.host); lost.IsValid() {
		m.opts.Log.Warn("etcd key went before it was moved", event.Event{Kind: event.KeyWent, ID: name, From: lost}.Unlogged(),
			zap.String("key", name), zap.Stringer("from", lost))
	}
	return m.keys.remove(name, time.Now())
}
