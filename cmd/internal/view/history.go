package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/readdress/readdress/cmd/internal/history"
)

// shownIDs is how many services an event names. JSON has more.
const shownIDs = 5

// History writes what `readdress history` shows.
func (p *Printer) History(changes []history.Change) {
	if len(changes) == 0 {
		p.Linef("No change of address has been recorded.")
	}
	for i, c := range changes {
		if i > 0 {
			p.line()
		}
		p.line(span{bold, clock(c.At) + "  "}, span{plain, route(c)}, outage(c))
		var rows [][]span
		for _, e := range c.Events {
			rows = append(rows, []span{{faint, "  +" + tenths(e.At.Sub(c.At))}, {plain, string(e.Event)}, {plain, describe(e)}})
		}
		p.table([]string{"", "", ""}, rows)
	}
}

func (p *Printer) lastChange(c *history.Change, now time.Time) {
	if c != nil {
		p.line(span{bold, "Last change: "}, span{plain, ago(c.At, now) + ", " + route(*c)}, outage(*c))
	}
}

func route(c history.Change) string {
	switch {
	case !c.To.IsValid():
		return fmt.Sprintf("%s: %s was lost, and has no successor; ", c.Binding, c.From)
	case c.To == c.From:
		return fmt.Sprintf("%s: %s was lost, and came back; ", c.Binding, c.From)
	}
	return fmt.Sprintf("%s: %s -> %s (%s); ", c.Binding, c.From, c.To, c.Cause)
}

func outage(c history.Change) span {
	if c.OutageSeconds == nil {
		return span{faint, "outage unknown"}
	}
	length := time.Duration(*c.OutageSeconds * float64(time.Second))
	switch {
	case c.Ongoing:
		return span{red, "out for " + tenths(length) + " so far"}
	case length == 0:
		return span{green, "no outage"}
	}
	return span{yellow, "out for " + tenths(length)}
}

func describe(e history.Event) string {
	shown := e.IDs[:min(len(e.IDs), shownIDs)]
	subject := strings.Join(shown, ", ")
	if more := e.Count - len(shown); len(shown) > 0 && more > 0 {
		subject += fmt.Sprintf(" and %d more", more)
	} else if more > 1 {
		subject = Count(e.Count, "time")
	}
	if subject != "" && e.Detail != "" {
		subject += ": "
	}
	return subject + e.Detail
}

func tenths(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}

// clock gives a time as journalctl's --since takes it.
func clock(t time.Time) string { return t.Local().Format(time.DateTime) }

func ago(t, now time.Time) string {
	return fmt.Sprintf("%s (%s ago)", clock(t), now.Sub(t).Round(time.Second))
}
