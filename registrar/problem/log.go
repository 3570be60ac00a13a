package problem

import (
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/event"
)

// A Log tells of each code once when it begins, and once when it ends. It is safe for concurrent use.
type Log struct {
	log *zap.Logger

	mu   sync.Mutex // guards open
	open map[entry]time.Time
}

type entry struct {
	code     string
	severity Severity
}

// NewLog returns a Log that knows of no problem.
func NewLog(log *zap.Logger) *Log { return &Log{log: log, open: map[entry]time.Time{}} }

// Update takes all that is wrong now, and returns it as Shown does, with each one's start. One that
// is merely not shown any more is not solved.
func (l *Log) Update(list []Problem, now time.Time) (harm, warnings []Problem) {
	l.mu.Lock()
	defer l.mu.Unlock()

	for e := range l.open {
		if slices.ContainsFunc(list, func(p Problem) bool { return e == entry{p.Code, p.Severity} }) {
			continue
		}
		delete(l.open, e)
		if e.severity == Harm {
			l.log.Info("problem solved", event.Event{Kind: event.ProblemSolved, Reason: e.code}.Unlogged(), zap.String("code", e.code))
		}
	}
	harm, warnings = Shown(list)
	l.begin("problem", event.Problem, harm, now)
	l.begin("warning", event.Warning, warnings, now)
	return harm, warnings
}

func (l *Log) begin(word string, kind event.Kind, list []Problem, now time.Time) {
	known := maps.Clone(l.open)
	for i, p := range list {
		e := entry{p.Code, p.Severity}
		if known[e].IsZero() {
			l.open[e] = now
			l.log.Warn(word, event.Event{Kind: kind, Reason: p.Code + ": " + p.Message}.Unlogged(),
				zap.String("code", p.Code), zap.String("message", p.Message), zap.String("cure", p.Cure))
		}
		list[i].Since = l.open[e]
	}
}
