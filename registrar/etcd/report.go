package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	// patience is how long the first listing may take before it is a problem. `status` waits a little longer.
	patience = 1500 * time.Millisecond
	// revertsShown is how long an owner that has put the old address back is warned of.
	revertsShown = time.Hour
)

// Keys returns the status of each key that is ours, or that names a lost address.
func (m *Mover) Keys() (list []Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.settings == nil {
		return nil
	}
	for _, k := range m.keys.ours {
		if k.deletedAt.IsZero() {
			list = append(list, k.status(m.host))
		}
	}
	for name, o := range m.keys.others {
		s := newStatus(name)
		s.Address = o.lost.String()
		list = append(list, s.with(Ignored, "it was not seen while this host had that address", ""))
	}
	slices.SortFunc(list, func(a, b Status) int { return strings.Compare(a.ID, b.ID) })
	return list
}

func (k key) status(host binder.Host) Status {
	s := newStatus(string(k.Name))
	if len(k.named) == 0 {
		return s.with(Pending, "to be read as soon as etcd answers", "")
	}
	s.Address = k.named[0].String()
	moves := k.moves(host)
	field := "value"
	if k.isInName {
		field = "name"
	}
	for _, move := range moves {
		s.Changes = append(s.Changes, Change{Field: field, From: move.from.String(), To: move.to.String()})
	}
	switch {
	case len(moves) == 0 && k.lost(host).IsValid():
		return s.with(Pending, "it waits for a new address", "")
	case len(moves) == 0:
		return s
	case k.anothers.IsValid():
		return s.with(Held, fmt.Sprintf("another machine is on %s, and this one may be a copy of it", k.anothers), "")
	case k.isInName:
		return s.with(Failed, "its address is in its name alone, which readdress never changes", "restart its owner")
	case k.value == "":
		return s.with(Failed, "its value is not UTF-8 or is over 1 MiB, so it is left alone", "restart its owner")
	case k.isHeld(host):
		why := fmt.Sprintf("it answers on %s, but not on %s", k.cutOff, k.successor(k.cutOff.Addr(), host))
		return s.with(Held, why, "make it listen there or on all addresses, and it moves by itself")
	case k.refusal != nil:
		return s.with(Failed, "etcd refuses the write: "+explain(k.refusal), "")
	case k.isPaced(moves[0].to):
		return s.with(Contested, "its owner keeps writing the old address, so it is put right only every "+fightPause.String(), "restart its owner")
	}
	return s.with(Pending, "to be moved", "")
}

// Problems returns all that is wrong with etcd and the keys.
func (m *Mover) Problems() (list []problem.Problem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.settings == nil {
		return nil
	}
	for _, prefix := range m.settings.Prefixes {
		if err := m.readErrs[prefix]; err != nil {
			list = append(list, failure(*m.settings, err, "read", prefix))
		} else if m.unread[prefix] && time.Since(m.configuredAt) > patience {
			list = append(list, problem.EtcdUnread.With(prefix))
		}
	}
	if m.saveErr != nil {
		list = append(list, problem.StateUnsaved.With(m.saveErr))
	}
	if len(m.keys.ours) >= maxKeys {
		list = append(list, problem.EtcdTooMany.With(maxKeys))
	}

	names := map[problem.Kind][]string{}
	for name, k := range m.keys.ours {
		switch {
		case k.refusal != nil && len(k.moves(m.host)) > 0:
			list = append(list, failure(*m.settings, k.refusal, "write", m.settings.PrefixOf(name)))
		case k.anothers.IsValid():
			names[problem.EtcdOriginals] = append(names[problem.EtcdOriginals], name)
		case k.isInName && len(k.moves(m.host)) > 0:
			names[problem.EtcdNameStale] = append(names[problem.EtcdNameStale], name)
		case k.isInName:
			names[problem.EtcdNameOnly] = append(names[problem.EtcdNameOnly], name)
		case k.value == "" && len(k.named) > 0:
			names[problem.EtcdUnfit] = append(names[problem.EtcdUnfit], name)
		case k.isUnserved():
			names[problem.EtcdNotServed] = append(names[problem.EtcdNotServed], name)
		case time.Since(k.revertedAt) < revertsShown:
			names[problem.EtcdReverting] = append(names[problem.EtcdReverting], name)
		}
	}
	for name, o := range m.keys.others {
		names[o.verdict] = append(names[o.verdict], name)
	}
	for kind, keys := range names {
		list = append(list, kind.With(problem.Some(keys)))
	}
	slices.SortFunc(list, func(a, b problem.Problem) int { return strings.Compare(a.Message, b.Message) })
	return slices.Compact(list)
}

// IsServed reports that no key of ours sends clients where nothing answers, as far as a change of address is the cause.
func (m *Mover) IsServed(host binder.Host) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	isOut := func(k key) bool {
		return k.deletedAt.IsZero() && (k.revision == 0 || k.lost(host).IsValid() || k.isUnserved())
	}
	// Only the sync after a write finds a workload that has stayed behind.
	return m.settings == nil || m.synced == m.syncs && !slices.ContainsFunc(slices.Collect(maps.Values(m.keys.ours)), isOut)
}

func failure(settings Settings, err error, permission, prefix string) problem.Problem {
	switch {
	case errors.As(err, new(credentialsError)):
		return problem.EtcdCredentials.With(err)
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return problem.EtcdDenied.With(permission, problem.ShellWord(prefix))
	case errors.Is(err, rpctypes.ErrAuthFailed), errors.Is(err, rpctypes.ErrUserEmpty):
		return problem.EtcdLogin.With(explain(err))
	case isRefusal(err):
		return problem.EtcdRefuses.With(explain(err))
	}
	return problem.EtcdDown.With(strings.Join(settings.WithEnvironment().Endpoints, ", "), explain(err))
}

// isRefusal tells etcd's own no from a call that it has not answered.
func isRefusal(err error) bool {
	refusal, isEtcds := errors.AsType[rpctypes.EtcdError](err)
	return isEtcds && refusal.Code() != codes.Unavailable
}

func explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer for " + callTimeout.String()
	}
	text := strings.TrimPrefix(status.Convert(err).Message(), "connection error: desc = ")
	return fmt.Sprintf("%.200s", strings.Trim(text, `"`))
}

// Plan returns a Mover that has read the keys once, and has decided what it would write. It must not be run.
// Of opts, only Memory and IsAnothers count.
func Plan(ctx context.Context, settings *Settings, opts Options, host binder.Host) *Mover {
	m := New(Options{Log: zap.NewNop(), Memory: opts.Memory, IsAnothers: opts.IsAnothers, Synced: func() {}})
	if m.Update(settings, host); settings == nil {
		return m
	}
	client, err := connect(ctx, *settings, m.currentHost)
	if err != nil {
		m.readErrs[settings.Prefixes[0]], m.unread = err, nil
		return m
	}
	defer client.Close()
	for _, prefix := range settings.Prefixes {
		_, m.readErrs[prefix] = m.list(ctx, client, prefix)
	}
	m.askOthers(ctx)
	due, _, _ := m.prepare(host, m.guard(ctx, host))
	for _, k := range due { // no key has this revision, but etcd judges the permission all the same
		if _, _, err := put(ctx, client, string(k.Name), k.value, -1); isRefusal(err) {
			m.noteWrite(string(k.Name), move{}, false, err)
		}
	}
	return m
}

// A Use is a key that gives its clients an address.
type Use struct {
	Name string
	// IsInName says that the address is in its name, and that its value has none.
	IsInName bool
}

// Uses returns the keys that name addr, whoever's they are.
func Uses(ctx context.Context, settings Settings, host binder.Host, addr netip.Addr) (uses []Use, _ error) {
	client, err := connect(ctx, settings, func() binder.Host { return host })
	if err != nil {
		return nil, failure(settings, err, "read", settings.Prefixes[0]).Err()
	}
	defer client.Close()
	note := func(kv *mvccpb.KeyValue) {
		if n := namedBy(kv); slices.Contains(n.addrs, addr) {
			uses = append(uses, Use{string(kv.Key), n.isInName})
		}
	}
	for _, prefix := range settings.Prefixes {
		if _, err := list(ctx, client, prefix, note); err != nil {
			return nil, failure(settings, err, "read", prefix).Err()
		}
	}
	return uses, nil
}
