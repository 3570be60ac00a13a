package agents

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/agents/cover"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/event"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// This file says when the placeholder and the barriers of package cover are made, and when they go.

const (
	// coverLimit is how long the copies, and then the barriers, may each hold up a move.
	coverLimit = 10 * time.Second
	// answerLimit is how long an agent or a server gets for the first answer, to show that it does not hang.
	answerLimit = 1500 * time.Millisecond
	// placeholderLasts leaves the next look its time, so that no copy outlasts 90 s.
	placeholderLasts = 85 * time.Second
	// sweepInterval is how often the leader deletes the nodes that gossip does not know.
	sweepInterval = time.Minute
)

// CoverMemory says what may be left of ours. It is stored before anything is made.
type CoverMemory struct {
	// Since is when the placeholder was last made. It is zero once that is known to be gone.
	Since time.Time `json:"since,omitzero"`
	// IsSwept is as in consul.Placeholder.
	IsSwept     bool `json:"is_swept,omitempty"`
	HasBarriers bool `json:"has_barriers,omitempty"`
	// On is the address on which clients last got every service from the placeholder. It may be zero.
	On netip.Addr `json:"on,omitzero"`
}

// A coverState is how the cover has last gone.
type coverState struct {
	// coveredAt is when this daemon has last looked at the placeholder.
	coveredAt time.Time
	// hasHandedOver says that the originals had taken over by then.
	hasHandedOver bool
	// hasMaintenance says that the agent which is being replaced may have a service in maintenance.
	hasMaintenance bool
	// guarded holds the IDs of the maintenances that the cover was made for.
	guarded []string
	// barrierErr is why a service in maintenance may lack its barrier.
	barrierErr error
}

// wantsPlaceholder is false for a lone server, which is the catalog.
func (s *state) wantsPlaceholder() bool {
	known := &s.consul.known
	return s.Settings.Consul.Placeholder && !known.IsLone && len(known.Members) > 0
}

func (s *state) intendCover() {
	c := &s.consul
	c.cover.HasBarriers, c.cover.On, c.mayBeInGoodbye = true, netip.Addr{}, true
	if s.wantsPlaceholder() {
		// After a loss nobody is watching, so the leader is to delete it should this host die.
		c.cover.Since, c.cover.IsSwept = s.now, c.requests == 0
	}
}

// coverNode reads the agent's services, as they are to be once the node is on an address.
func (s *state) coverNode(ctx context.Context, at netip.Addr) (cover.Node, error) {
	agent := s.consul.known.Agent
	placeholder := consul.Placeholder{
		For: agent.Node, Address: at, Meta: agent.Meta, TaggedAddresses: maps.Clone(agent.TaggedAddresses), IsSwept: s.consul.cover.IsSwept,
	}
	for tag, text := range placeholder.TaggedAddresses {
		if to, moves := s.consul.seen.Move.Changes[definition.ParseAddr(text)]; moves && at != agent.Address {
			placeholder.TaggedAddresses[tag] = to.String()
		}
	}
	instances, err := s.Services.Instances(ctx, at)
	return cover.Node{API: s.Consul, Placeholder: placeholder, Agent: instances}, err
}

func (consulProgram) cover(ctx context.Context, a situation) {
	defer a.done()
	defer a.noteHealthyChecks(ctx)
	a.closeConnectionsOfLost(ctx, slices.Values(a.place.all)) // the agent's calls would wait on them
	shadow := a.shadow()
	shadow.IsBindable = a.Method == restart.WithGoodbye && !a.consul.known.IsLone && !a.Host.Network.Has(shadow.Lost)
	shadowErr := a.beginGoodbye(ctx, shadow)

	limited, cancel := context.WithTimeout(ctx, answerLimit)
	err := consulProgram{}.ask(limited, a.state)
	cancel()
	var node cover.Node
	if err == nil {
		limited, cancel = context.WithTimeout(ctx, coverLimit)
		defer cancel()
		node, err = a.coverNode(limited, a.seen.Move.To)
	}
	if err != nil {
		a.Log.Warn("the Consul agent does not answer, so its restart is not covered")
		a.record(func(s *state) { s.consul.hasMaintenance = true })
		return
	}
	// Servers that were found by name are of no use to the old agent.
	isCutOff := a.seen.IsStranded && (shadowErr != nil || a.Method != restart.WithGoodbye)
	if a.wantsPlaceholder() && !isCutOff {
		a.makePlaceholder(limited, node)
	}
	a.raiseBarriers(ctx, node)
}

// noteHealthyChecks has them run early after the next start.
func (s *state) noteHealthyChecks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, quickLook)
	defer cancel()
	s.Services.Restarting(ctx)
}

func (s *state) makePlaceholder(ctx context.Context, node cover.Node) {
	limited, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	present, err := cover.ReadPlaceholder(limited, s.Consul, node.Placeholder.For)
	if err == nil {
		// The agent's first calls to a server can fail on a connection that has just been closed, as can its lookup of a token.
		if err = s.copyServices(ctx, node, present); consul.Status(err) != 0 {
			err = s.copyServices(ctx, node, present)
		}
	}
	if err != nil {
		s.Log.Warn("the node's services may be absent during the restart", zap.String("cause", brief(err)))
	}
}

// copyServices brings the placeholder up to date, and records what that means for clients.
func (s *state) copyServices(ctx context.Context, node cover.Node, present consul.Node) error {
	stands, err := node.Copy(ctx, present)
	name := zap.String("node", consul.PlaceholderName(node.Placeholder.For))
	if stands && err == nil && !present.Address.IsValid() {
		s.Log.Info("placeholder made", event.Event{Kind: event.PlaceholderMade, Address: node.Placeholder.Address}.Field(), name)
	}
	if !stands && err == nil && present.Address.IsValid() {
		s.Log.Info("placeholder removed", event.Event{Kind: event.PlaceholderRemoved}.Field(), name)
	}
	isWhole := err == nil && !slices.ContainsFunc(node.Agent.List, func(in consul.Instance) bool { return in.IsCutOff })
	s.record(func(s *state) {
		c := &s.consul
		if c.cover.On, c.coveredAt = node.Placeholder.Address, s.now; !isWhole {
			c.cover.On = netip.Addr{}
		}
		c.hasHandedOver = !stands && c.Doing != restart.Cover
		if c.hasHandedOver && err == nil && c.IsAccepted {
			c.cover.Since = time.Time{}
		}
	})
	return err
}

func (s *state) raiseBarriers(ctx context.Context, node cover.Node) {
	ctx, cancel := context.WithTimeout(ctx, coverLimit)
	defer cancel()
	maintenance, err := node.Maintenance(), node.RaiseBarriers(ctx)
	s.record(func(s *state) {
		c := &s.consul
		c.hasMaintenance, c.guarded, c.barrierErr = len(maintenance) > 0, maintenance, err
		if err != nil {
			c.guarded = nil
		}
	})
}

// coverAgain is for a maintenance that the operator has begun or ended since the cover was made.
func (a situation) coverAgain(ctx context.Context) {
	limited, cancel := context.WithTimeout(ctx, quickLook)
	defer cancel()
	checks, err := a.Consul.Checks(limited) // an agent that has ended takes no more maintenance
	if err != nil || slices.Equal(cover.Maintenance(slices.Collect(maps.Values(checks))), a.consul.guarded) {
		return
	}
	limited, cancel = context.WithTimeout(ctx, answerLimit)
	defer cancel()
	node, err := a.coverNode(limited, a.seen.Move.To)
	if err != nil {
		return
	}
	if a.wantsPlaceholder() {
		a.makePlaceholder(limited, node)
	}
	a.raiseBarriers(ctx, node)
}

// tendCover is for an agent that is not about to be replaced.
func (l *Loop) tendCover(ctx context.Context, a situation) {
	c, phase := &a.consul, a.seen.Process.Phase
	mustRestore := a.IsUnsettled && a.IsAccepted && len(c.view.Unsynced) > 0
	hasWork := !c.cover.Since.IsZero() || c.cover.HasBarriers || mustRestore
	if hasWork && (phase == restart.Running || phase == restart.Deaf) && a.Doing != restart.Leave && !a.mayBeCopy() {
		p := pace{latest(a.EventAt, a.instanceAt), closeLook, a.idle()}
		if !c.cover.Since.IsZero() && a.now.Sub(c.cover.Since) < 2*placeholderLasts {
			p.most = time.Second
		}
		l.repeat(ctx, &l.jobs.cover, p, tendCover)
	}
}

func tendCover(ctx context.Context, s *state) {
	ctx, cancel := context.WithTimeout(ctx, coverLimit)
	defer cancel()
	c := &s.consul
	// This is asked first, so that a request which has ended shows in the checks.
	mayFailLate := !c.cover.Since.IsZero() && s.dialsLostAddress()
	node, err := s.coverNode(ctx, c.place.address)
	if err != nil {
		return // the next look tries again, here and below
	}
	node.MayFailLate = mayFailLate
	if c.IsAccepted && !c.seen.IsStranded && !c.view.Denied {
		if node.Catalog, err = s.Consul.NodeAtLeader(ctx, node.Placeholder.For); err != nil {
			return
		}
	}
	// With a token that may not read the node, all that is left is to give the agent its time.
	node.IsTakenForSynced = c.view.Denied && s.now.Sub(c.instanceAt) > firstResults

	// This comes first, or it would put back a barrier that has been lowered.
	if !c.seen.IsStranded && c.IsUnsettled && len(c.view.Unsynced) > 0 && node.Restore(ctx, c.view.Unsynced) == nil {
		s.Log.Info("services written to the catalog, since it lags", zap.Int("services", len(c.view.Unsynced)))
	}
	if c.cover.HasBarriers {
		if someStay, _ := node.LowerBarriers(ctx); !someStay {
			s.record(func(s *state) { s.consul.cover.HasBarriers, s.consul.barrierErr = false, nil })
		}
	}
	if !c.seen.IsStranded && !c.cover.Since.IsZero() {
		s.tendPlaceholder(ctx, node)
	}
}

// dialsLostAddress is true for a check that the new agent has run before its service has moved.
func (s *state) dialsLostAddress() bool {
	dialed, _ := s.System.Dialed() // without the list, copies go as soon as their originals pass
	return slices.ContainsFunc(dialed, func(addr netip.Addr) bool { return s.Host.IsFormer(addr) && !s.Host.Network.Works(addr) })
}

func (s *state) tendPlaceholder(ctx context.Context, node cover.Node) {
	c := &s.consul
	present, err := cover.ReadPlaceholder(ctx, s.Consul, node.Placeholder.For)
	isOver := !s.Settings.Consul.Placeholder || node.IsTakenForSynced || s.now.Sub(c.cover.Since) > placeholderLasts
	switch {
	case err == nil && isOver:
		err = node.RemovePlaceholder(ctx, present)
	case err == nil:
		err = s.copyServices(ctx, node, present)
		isOver = false
	}
	isNotOurs := errors.Is(err, cover.ErrNameTaken) || consul.IsDenied(err) && !present.Address.IsValid()
	if err == nil && isOver || isNotOurs {
		s.record(func(s *state) { s.consul.cover.Since, s.consul.cover.On = time.Time{}, netip.Addr{} })
	}
}

// isCoveredNow reports that clients get every service from the placeholder, or that no look has come since they did.
// One that can't be looked at may have been swept away.
func (s *state) isCoveredNow() bool {
	switch c := &s.consul; {
	case !s.Host.Network.Works(c.cover.On), s.now.Sub(latest(c.coveredAt, c.cover.Since)) > sweepInterval:
		return false
	case c.hasHandedOver:
		return c.view.At.Before(c.coveredAt)
	default:
		return c.Debt != restart.NoDebt || s.now.Sub(latest(c.coveredAt, c.instanceAt)) < coverLimit
	}
}

// brief leaves out the URL, which says nothing to an operator.
func brief(err error) string {
	if consul.Status(err) != 0 || errors.Is(err, cover.ErrNameTaken) {
		return err.Error()
	}
	return "no server has answered in time"
}
