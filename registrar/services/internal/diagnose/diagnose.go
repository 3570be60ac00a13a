// Package diagnose says what to tell the operator, from a round's input and its decisions. It is pure.
package diagnose

import (
	"fmt"

	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// A Finding is a part of the set-up that is in order.
type Finding struct {
	Topic  string `json:"topic"`
	Detail string `json:"detail"`
}

// A Diagnosis is what a round makes of the set-up.
type Diagnosis struct {
	Problems []problem.Problem
	Findings []Finding
}

// Round diagnoses a round.
func Round(in *plan.Input, result plan.Result) Diagnosis {
	all := services(result.Findings())
	var d Diagnosis
	for _, part := range []Diagnosis{
		harm(all), rivals(all), forwards(all), scripts(in, all), pace(in.Settings.WritesPerSecond, all), addresses(in, all), owners(in.Settings, all), duplicates(all),
		ACLs(in), dataDir(in, all), configDirs(in), forwarding(in.Settings, result.Forwarding),
	} {
		d.Problems, d.Findings = append(d.Problems, part.Problems...), append(d.Findings, part.Findings...)
	}
	return d
}

func finding(topic, format string, args ...any) Diagnosis {
	return Diagnosis{Findings: []Finding{{topic, fmt.Sprintf(format, args...)}}}
}

func found(problems ...problem.Problem) Diagnosis { return Diagnosis{Problems: problems} }

// addIf adds a problem whose only placeholder is a list, unless that is empty.
func (d *Diagnosis) addIf(kind problem.Kind, items []string) {
	if len(items) > 0 {
		d.Problems = append(d.Problems, kind.With(problem.Some(items)))
	}
}

type services []plan.Findings

// ids returns those of the services that match.
func (all services) labels(match func(plan.Findings) bool) (labels []string) {
	for _, s := range all {
		if match(s) {
			labels = append(labels, label(s))
		}
	}
	return labels
}
