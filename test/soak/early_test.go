package soak

import (
	"path"
	"strings"
	"time"
)

// earlyRuns holds when each check was last seen with the interval of an early run, which promise 2 allows.
// The model holds that every check has its own again at a quiet point.
type earlyRuns map[string]time.Time

// lateResult is above the checks' timeout.
const lateResult = 5 * time.Second

func isEarly(interval string) bool { return interval == "1s" || interval == "1000000000" }

// checkOf returns the path of the check that a fact is about.
func checkOf(fact string) string { return strings.TrimSuffix(path.Dir(fact)+"/", definitionPath) }

func (runs earlyRuns) note(held facts) {
	for fact, value := range held {
		if path.Base(fact) == "Interval" && isEarly(value) {
			runs[checkOf(fact)] = time.Now()
		}
	}
}

// explain reports a fact that an early run has changed. Only a check that was critical may be given one.
func (runs earlyRuns) explain(fact string, before, after facts) bool {
	switch path.Base(fact) {
	case "Interval":
		return isEarly(before[fact]) || isEarly(after[fact]) && (before[checkOf(fact)+"Status"] == "critical" || agentsOwn.MatchString(fact))
	case "Status", "Output":
		return time.Since(runs[checkOf(fact)]) < lateResult || isEarly(after[checkOf(fact)+definitionPath+"Interval"])
	}
	return false
}
