package plan

import (
	"fmt"
	"slices"
	"strings"
)

// A Problem is something beside a service's state that needs a look.
type Problem struct{ Code, Message, Cure string }

// A Finding is a part of the set-up that is in order.
type Finding struct{ Topic, Detail string }

// The codes of the problems that a round finds. The registrar exports them.
const (
	ACL         = "acl"
	DataDir     = "data_dir"
	ConfigDirs  = "config_dirs"
	Inherited   = "inherited"
	NomadDirect = "nomad_direct"
)

// A Diagnosis is what a round makes of the set-up. A problem is harm now; a warning is harm that a change would bring.
type Diagnosis struct {
	Problems, Warnings []Problem
	Findings           []Finding
}

// diagnose finds the most urgent first.
func (r *Round) diagnose(result Result) (d Diagnosis) {
	r.diagnoseHarm(&d, result.Decisions)
	r.diagnoseStaleChecks(&d)
	r.diagnoseGoneAddresses(&d)
	r.diagnoseACLs(&d)
	r.diagnoseFiles(&d)
	r.diagnoseInherited(&d)
	r.diagnoseNomad(&d)
	r.diagnoseForwarding(&d)
	r.diagnoseBound(&d, result.Decisions)
	r.diagnosePace(&d)
	r.diagnoseOwners(&d)
	r.diagnoseDuplicates(&d)
	return d
}

func (d *Diagnosis) problem(code, cure, format string, args ...any) {
	d.Problems = append(d.Problems, Problem{code, fmt.Sprintf(format, args...), cure})
}

func (d *Diagnosis) warning(code, cure, format string, args ...any) {
	d.Warnings = append(d.Warnings, Problem{code, fmt.Sprintf(format, args...), cure})
}

func (d *Diagnosis) finding(topic, format string, args ...any) {
	d.Findings = append(d.Findings, Finding{topic, fmt.Sprintf(format, args...)})
}

// idsOf lists the services that match, for a message.
func (r *Round) idsOf(match func(*service) bool) string {
	var ids []string
	for _, s := range r.services {
		if match(s) {
			ids = append(ids, s.key.ID())
		}
	}
	return some(ids)
}

// some keeps a message readable when it is about hundreds of services.
func some(ids []string) string {
	const most = 5
	if slices.Sort(ids); len(ids) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(ids[:most], ", "), len(ids)-most)
	}
	return strings.Join(ids, ", ")
}
