package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// A series is one contender's moves.
type series []sample

func saved(s sample) time.Duration  { return s.saved }
func stored(s sample) time.Duration { return s.stored }
func shown(s sample) time.Duration  { return s.shown }
func cpu(s sample) time.Duration    { return s.cpu }

func entries(s sample) int { return s.entries }

func all[V any](s series, of func(sample) V) (values []V) {
	for _, sample := range s {
		values = append(values, of(sample))
	}
	return values
}

func (s series) median(of func(sample) time.Duration) time.Duration { return median(all(s, of)) }

func (s series) mostWrites() int {
	return slices.MaxFunc(s, func(a, b sample) int { return a.writes - b.writes }).writes
}

func median[V cmp.Ordered](values []V) V {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// A report is the outcome of a run.
type report struct {
	lines   []string // of the table of targets, with tabs between cells
	outages []string // of the table of outages
	heats   []heat
}

// noTarget marks a figure that only has to exist.
const noTarget = math.MaxFloat64

func (r *report) times(what string, ours, theirs time.Duration, most float64) {
	r.compare(what, short(ours), short(theirs), float64(ours)/float64(theirs), most)
}

func (r *report) ratio(what, format string, ours, theirs, most float64) {
	r.compare(what, fmt.Sprintf(format, ours), fmt.Sprintf(format, theirs), ours/theirs, most)
}

func (r *report) compare(what, ours, theirs string, ratio, most float64) {
	r.lines = append(r.lines, fmt.Sprintf("%s\t%s\t%s\t%.2f\t%s", what, ours, theirs, ratio, verdict("%.2f", ratio, most)))
}

func (r *report) amount(what, format string, value, most float64) {
	r.lines = append(r.lines, fmt.Sprintf("%s\t%s\t\t\t%s", what, fmt.Sprintf(format, value), verdict(format, value, most)))
}

// outage adds a row for one scene. The targets are for one service.
func (r *report) outage(what string, services int, losses []loss, hook []time.Duration, target time.Duration) {
	var calls, watched []time.Duration
	empty := 0
	for _, l := range losses {
		calls, watched = append(calls, l.calls), append(watched, l.watched)
		if l.wasEmpty {
			empty++
		}
	}
	outcome := verdict("%.2f s", median(calls).Seconds(), target.Seconds())
	if target == 0 { // not one failed lookup, in any run
		outcome = verdict("%.2f s", slices.Max(slices.Concat(calls, watched)).Seconds(), 0)
	}
	if services > 1 {
		outcome = "\t"
	}
	r.outages = append(r.outages, fmt.Sprintf("%s\t%d\t%s\t%s\t%d of %d\t%s\t%s",
		what, services, spread(calls), spread(watched), empty, len(losses), spread(hook), outcome))
}

// spread gives the median, and the range.
func spread(runs []time.Duration) string {
	if len(runs) == 0 || slices.Max(runs) == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f s (%.2f-%.2f)", median(runs).Seconds(), slices.Min(runs).Seconds(), slices.Max(runs).Seconds())
}

func verdict(format string, value, most float64) string {
	switch {
	case most == noTarget:
		return "it runs\tmet"
	case value <= most:
		return fmt.Sprintf(format, most) + "\tmet"
	default:
		return fmt.Sprintf(format, most) + "\tMISSED"
	}
}

// short rounds to three digits.
func short(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return d.Round(time.Duration(math.Pow10(int(math.Log10(float64(d))) - 2))).String()
}

// A part is one contender's moves in a heat.
type part struct {
	name  string
	moves series
}

func (h heat) parts() []part {
	return []part{{"floor", h.floor}, {"adopted", h.adopted}, {"proxied", h.proxied}, {"script", h.script}}
}

func (r *report) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	if len(r.outages) > 0 {
		const header = "CHANGE\tSERVICES\tCALLS FAIL\tA WATCHER IS WRONG\tEMPTY ANSWER\tDHCP HOOK\tAT MOST\t"
		_, _ = fmt.Fprintf(table, "\n%s\n%s\n", header, strings.Join(r.outages, "\n"))
	}
	if len(r.lines) > 0 {
		_, _ = fmt.Fprintf(table, "\nWHAT\tREADDRESS\tOTHER\tRATIO\tAT MOST\t\n%s\n", strings.Join(r.lines, "\n"))
	}
	if len(r.heats) > 0 {
		_, _ = fmt.Fprint(table, "\nSERVICES\tMOVED BY\tRUNS\tSTATE SAVED\tAGENT HAS ALL\tCATALOG SHOWS ALL\tFASTEST\tSLOWEST\tOWN CPU\tRAFT ENTRIES\n")
	}
	for _, h := range r.heats {
		for _, e := range h.parts() {
			if e.name == "floor" {
				e.name = fmt.Sprintf("floor, %d at once", h.atOnce)
			}
			m := e.moves
			_, _ = fmt.Fprintf(table, "%d\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%d\n", h.size, e.name, len(m),
				short(m.median(saved)), short(m.median(stored)), short(m.median(shown)),
				short(slices.Min(all(m, shown))), short(slices.Max(all(m, shown))), short(m.median(cpu)), median(all(m, entries)))
		}
	}
	_ = table.Flush() // A strings.Builder takes everything.
	return text.String()
}
