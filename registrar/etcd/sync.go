package etcd

import (
	"context"
	"maps"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/poke"
)

const (
	writesAtOnce = 128
	// A key is put right freeWrites times at once, and from then on once in each fightPause.
	freeWrites, fightPause = 3, 5 * time.Second
	// A key that is not where it belongs is looked at again after recheck, and all others after idleRecheck.
	recheck, idleRecheck = time.Second, 30 * time.Second
)

// repeat does work at each poke, and after the pause that it returns, unless that is 0.
func repeat(ctx context.Context, poked poke.Chan, work func(context.Context) (pause time.Duration)) {
	for due := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-poked:
		case <-due:
		}
		due = nil
		if pause := work(ctx); pause > 0 {
			due = time.After(pause)
		}
	}
}

// sync asks the guard, saves, and writes. It returns when the next is due, or 0 without settings.
func (m *Mover) sync(ctx context.Context) (pause time.Duration) {
	m.mu.Lock()
	m.syncs++
	isOn, client, host, turn := m.settings != nil, m.client, m.host, m.syncs
	m.keys.forgetDeleted(time.Now())
	m.mu.Unlock()
	if !isOn {
		return 0
	}
	defer m.opts.Synced()

	due, memory, isSettled := m.prepare(host, m.guard(ctx, host))
	err := m.opts.Save(memory)
	// After writes that etcd has answered, another sync finds those that an owner has overtaken.
	goesOn := err == nil && client != nil && len(due) > 0 && m.write(client, host, due) == nil

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.saveErr = err; goesOn {
		m.resync.Poke()
	} else {
		m.synced = turn
	}
	if isSettled && err == nil {
		return idleRecheck
	}
	return recheck
}

// prepare returns the keys that are to be written now. It ties each to its new addresses first, so that
// the key is known for ours there, also after a crash just behind the write.
func (m *Mover) prepare(host binder.Host, guarded map[string]key) (due []key, memory Memory, isSettled bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	memory, isSettled = Memory{Version: MemoryVersion}, true
	for _, name := range slices.Sorted(maps.Keys(m.keys.ours)) {
		k := m.keys.ours[name]
		moves, isGuarded := k.moves(host), guarded[name].revision == k.revision
		if isGuarded {
			k.cutOff, k.anothers = guarded[name].cutOff, guarded[name].anothers
		}
		mayMove := isGuarded && k.value != "" && !k.isHeld(host) && !k.anothers.IsValid()
		if len(moves) > 0 && mayMove && !k.isPaced(moves[0].to) && time.Now().After(k.retryAt) {
			due = append(due, k)
			for _, move := range moves {
				k.tie(move.to, k.bindingOf(move.from))
			}
		}
		isSettled = isSettled && (len(moves) == 0 || k.value == "") && !k.cutOff.IsValid()
		m.keys.ours[name], memory.Claims = k, append(memory.Claims, k.claim)
	}
	return due, memory, isSettled
}

func (m *Mover) write(client *clientv3.Client, host binder.Host, due []key) error {
	// The first call that etcd does not answer ends the others.
	writers, ctx := errgroup.WithContext(client.Ctx())
	writers.SetLimit(writesAtOnce)
	for _, k := range due {
		writers.Go(func() error {
			name, moves := string(k.Name), k.moves(host)
			kv, done, err := put(ctx, client, name, rewrite(k.value, moves), k.revision)
			m.change(client.Ctx(), func() bool {
				m.noteWrite(name, moves[0], done, err)
				if err != nil || m.keys.ours[name].revision != k.revision { // the watch may have seen a later write
					return false
				} else if kv == nil {
					return m.remove(name)
				}
				return m.keys.observe(kv, namedBy(kv), m.host)
			})
			if isRefusal(err) {
				return nil
			}
			return err
		})
	}
	return writers.Wait()
}

// noteWrite is called with m.mu held.
func (m *Mover) noteWrite(name string, move move, done bool, err error) {
	k, isOurs := m.keys.ours[name]
	if !isOurs {
		return
	}
	switch k.refusal = nil; {
	case isRefusal(err):
		k.refusal, k.retryAt = err, time.Now().Add(fightPause)
	case done && k.writtenTo == move.to:
		k.pace.Allow()
		k.revertedAt = time.Now()
	case done:
		k.writtenTo, k.pace = move.to, rate.NewLimiter(rate.Every(fightPause), freeWrites)
		m.opts.Moved()
		m.opts.Log.Info("etcd key moved", event.Event{Kind: event.KeyMoved, ID: name, From: move.from, To: move.to}.Unlogged(),
			zap.String("key", name), zap.Stringer("from", move.from), zap.Stringer("to", move.to))
	}
	m.keys.ours[name] = k
}

// Sync waits until the prefixes have been read and the writes are made, as far as they can be, or until ctx ends.
func (m *Mover) Sync(ctx context.Context) {
	isUnasked := func(o other) bool { return !o.isAsked }
	m.await(ctx, func() bool { return len(m.unread) == 0 || len(m.readErrs) > 0 })
	m.awaitSync(ctx)
	m.await(ctx, func() bool { return !slices.ContainsFunc(slices.Collect(maps.Values(m.keys.others)), isUnasked) })
}

func (m *Mover) awaitSync(ctx context.Context) {
	m.mu.Lock()
	begun := m.syncs
	m.mu.Unlock()
	m.resync.Poke()
	m.await(ctx, func() bool { return m.synced > begun })
}

func (m *Mover) await(ctx context.Context, done func() bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ctx.Err() == nil && m.settings != nil && !done() {
		m.mu.Unlock()
		time.Sleep(5 * time.Millisecond)
		m.mu.Lock()
	}
}
