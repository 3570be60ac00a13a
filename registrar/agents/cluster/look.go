package cluster

import (
	"context"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// A Look is one round of questions to the agent and a server. On an idle host, that is one stale read.
type Look struct {
	API  API
	Host binder.Host
	// Known has the agent as it has just described itself. Take brings the rest up to date.
	Known Known
	Last  View
	// IsUnsettled says that the agent may just have moved.
	IsUnsettled bool
	AllowServer bool
	// Listing returns the agent's services, after a new comparison with it if fresh is set.
	Listing func(ctx context.Context, fresh bool) (_ services.Listing, known bool)
}

// Take returns the view as of a time. AgentErr is why the agent has not described itself, if that is so.
func (l *Look) Take(ctx context.Context, at time.Time, agentErr error) View {
	view := View{At: at, Instance: l.Known.Instance}
	view.Denied = consul.IsDenied(agentErr) || agentErr == nil && !l.lookAtMembers(ctx, &view)
	var err error
	switch {
	case view.Denied:
	case agentErr != nil: // that is the registrar's to report, and not to know is no end of a problem
		view.Problems = problem.Unchecked(l.Last.Problems)
		return view
	default:
		l.lookAtWAN(ctx, &view)
		l.lookAtRaft(ctx)
		read := l.API.Node
		if l.IsUnsettled && l.Known.Agent.IsServer {
			read = l.API.NodeAtLeader
		}
		view.Node, err = read(ctx, l.Known.Agent.Node)
		view.Asked, view.Denied = err == nil, consul.IsDenied(err)
	}
	if view.Node.HealthIndex != 0 {
		view = l.compare(ctx, view)
	}
	if found := view.judge(l.Known.Agent, err); found.Exists() {
		view.Problems = []problem.Problem{found}
	}
	return view
}

func (l *Look) compare(ctx context.Context, view View) View {
	// What was last heard of the agent's services can be a whole sync old, so in doubt they are read again.
	listing, known := l.Listing(ctx, len(l.Last.differencesOlderThan(time.Second)) > 0)
	if !known {
		return view
	}
	checks, err := l.API.Checks(ctx)
	if err != nil { // an agent that does not answer is the registrar's to report
		return view
	}
	view = view.compared(l.Last, l.Known.Agent, listing, checks)
	isInPlace := l.Known.Agent.Status <= consul.Alive && !l.Known.Stranded(l.Host).IsValid()
	view.IsServed = isInPlace && !view.LacksWAN && view.serves(l.Host, l.Known.Agent, listing, checks)
	return view
}
