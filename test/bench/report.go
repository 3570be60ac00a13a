package main

import (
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

func (s series) all(of func(sample) time.Duration) (values []time.Duration) {
	for _, sample := range s {
		values = append(values, of(sample))
	}
	return values
}

func (s series) median(of func(sample) time.Duration) time.Duration { return median(s.all(of)) }

func (s series) mostWrites() int {
	return slices.MaxFunc(s, func(a, b sample) int { return a.writes - b.writes }).writes
}

func median(values []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// A report is the outcome of a run.
type report struct {
	lines []string // of the table of targets, with tabs between cells
	heats []heat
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

// An entry is one contender's part in a heat.
type entry struct {
	name  string
	moves series
}

func (h heat) entries() []entry {
	return []entry{{"floor", h.floor}, {"adopted", h.adopted}, {"proxied", h.proxied}, {"script", h.script}}
}

func (r *report) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "\nWHAT\tREADDRESS\tOTHER\tRATIO\tAT MOST\t\n%s\n", strings.Join(r.lines, "\n"))
	if len(r.heats) > 0 {
		_, _ = fmt.Fprint(table, "\nSERVICES\tMOVED BY\tRUNS\tSTATE SAVED\tAGENT HAS ALL\tCATALOG SHOWS ALL\tFASTEST\tSLOWEST\tOWN CPU\n")
	}
	for _, h := range r.heats {
		for _, e := range h.entries() {
			if e.name == "floor" {
				e.name = fmt.Sprintf("floor, %d at once", h.atOnce)
			}
			m := e.moves
			_, _ = fmt.Fprintf(table, "%d\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", h.size, e.name, len(m),
				short(m.median(saved)), short(m.median(stored)), short(m.median(shown)),
				short(slices.Min(m.all(shown))), short(slices.Max(m.all(shown))), short(m.median(cpu)))
		}
	}
	_ = table.Flush() // A strings.Builder takes everything.
	return text.String()
}
