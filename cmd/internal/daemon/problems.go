package daemon

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/readdress/readdress/registrar/problem"
)

// ownProblems holds what is wrong with the daemon itself.
type ownProblems struct {
	changed func()

	mu   sync.Mutex // guards open
	open map[problem.Kind]problem.Problem
}

// set opens the problem of a kind that takes an error, or closes it if err is nil.
func (p *ownProblems) set(kind problem.Kind, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.open[kind]
	if delete(p.open, kind); err != nil {
		p.open[kind] = kind.With(err)
	}
	if p.open[kind] != old {
		p.changed()
	}
}

func (p *ownProblems) has(kind problem.Kind) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open[kind].Exists()
}

// Problems returns them in a stable order.
func (p *ownProblems) Problems() []problem.Problem {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.SortedFunc(maps.Values(p.open), func(a, b problem.Problem) int { return strings.Compare(a.Message, b.Message) })
}

// problems asks each part for its own, and logs those that have begun or ended.
func (d *daemon) problems() (harm, warnings []problem.Problem) {
	d.judging.Lock()
	defer d.judging.Unlock()
	list := slices.Concat(d.agents.Report().Problems(d.registrar.HasNomadClient()), d.registrar.Problems(), d.etcd.Problems(), d.own.Problems())
	if d.isWithoutConsul() {
		list = slices.DeleteFunc(list, func(p problem.Problem) bool { return p.HasCodeOf(problem.AgentDown) })
	}
	if cfg := d.config.Load(); cfg != nil {
		list = append(list, cfg.Warnings...)
	}
	if d.store != nil {
		if kept := d.store.KeptAside(); len(kept) > 0 {
			list = append(list, problem.StateDamaged.With(problem.Some(kept)))
		}
	}
	return d.problemLog.Update(list, time.Now())
}
