// Package problem is the one table of what can be wrong: each code, with its severity, messages and cures.
// The log, the metrics, `status` and the manual all take them from here.
package problem

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A Severity says whether there is harm yet.
type Severity int

// The severities.
const (
	// Harm is harm now. It makes `status` exit 2.
	Harm Severity = 1 << iota
	// Warning is harm that a change would bring, or something untidy.
	Warning
)

// A Code names one thing that can be wrong, for scripts and alerts.
type Code struct {
	Name string
	// Meaning is the manual's one line.
	Meaning string
	// Severities holds those that its kinds have.
	Severities Severity
	// followsFrom holds the codes whose harm explains this one.
	followsFrom []*Code
}

// A Kind is one way for a code to come about. Its message and cure may have {placeholders}.
type Kind struct {
	Code          *Code
	Severity      Severity
	Message, Cure string
}

// A Problem is one occurrence of a Kind. The zero value is none.
type Problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Cure    string `json:"cure"`
	// Since is when the daemon first found a problem with this code.
	Since    time.Time `json:"since,omitzero"`
	Severity Severity  `json:"-"`
	// Unchecked marks one that was found earlier, and that can't be looked at now. It is neither shown nor solved.
	Unchecked bool `json:"-"`
}

var placeholder = regexp.MustCompile(`\{[a-z_]+\}`)

// With fills the placeholders, in the order in which they first appear in the message and then the cure.
func (k Kind) With(values ...any) Problem {
	names := k.placeholders()
	fill := func(name string) string { return fmt.Sprint(values[slices.Index(names, name)]) }
	return Problem{
		Code: k.Code.Name, Severity: k.Severity,
		Message: placeholder.ReplaceAllStringFunc(k.Message, fill), Cure: placeholder.ReplaceAllStringFunc(k.Cure, fill),
	}
}

func (k Kind) placeholders() (names []string) {
	for _, name := range placeholder.FindAllString(k.Message+k.Cure, -1) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// HasCodeOf reports that p has the kind's code.
func (p Problem) HasCodeOf(k Kind) bool { return p.Code == k.Code.Name }

// Exists is false for the zero value.
func (p Problem) Exists() bool { return p.Code != "" }

// Err lets a command fail with p.
func (p Problem) Err() error { return errors.New(p.Message + "\ncure: " + p.Cure) }

// Unchecked returns a copy of list that is marked so.
func Unchecked(list []Problem) []Problem {
	list = slices.Clone(list)
	for i := range list {
		list[i].Unchecked = true
	}
	return list
}

// Shown sorts a list into harm and warnings, most urgent first. It leaves out each that only follows from another in the list.
func Shown(list []Problem) (harm, warnings []Problem) {
	list = slices.DeleteFunc(slices.Clone(list), func(p Problem) bool { return !p.Exists() || p.Unchecked })
	slices.SortStableFunc(list, func(a, b Problem) int { return rank(a) - rank(b) })
	isOpen := func(cause *Code) bool {
		return slices.ContainsFunc(list, func(p Problem) bool { return p.Code == cause.Name && p.Severity == Harm })
	}

	harm, warnings = []Problem{}, []Problem{}
	for _, p := range list {
		switch {
		case slices.ContainsFunc(table[rank(p)].followsFrom, isOpen), slices.Contains(harm, p), slices.Contains(warnings, p):
		case p.Severity == Harm:
			harm = append(harm, p)
		default:
			warnings = append(warnings, p)
		}
	}
	return harm, warnings
}

func rank(p Problem) int {
	return slices.IndexFunc(table, func(c *Code) bool { return c.Name == p.Code })
}

// Codes returns them all, most urgent first.
func Codes() []*Code { return table }

// table is filled by the declarations in table.go, and is not changed afterwards.
var table []*Code

func code(name, meaning string, followsFrom ...*Code) *Code {
	c := &Code{Name: name, Meaning: meaning, followsFrom: followsFrom}
	table = append(table, c)
	return c
}

func (c *Code) harm(message, cure string) Kind    { return c.kind(Harm, message, cure) }
func (c *Code) warning(message, cure string) Kind { return c.kind(Warning, message, cure) }

func (c *Code) kind(severity Severity, message, cure string) Kind {
	c.Severities |= severity
	return Kind{c, severity, message, cure}
}

// Some lists the first few of items, to keep a message readable when it is about hundreds of services.
func Some(items []string) string {
	const most = 5
	items = slices.Sorted(slices.Values(items))
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// ShellWord quotes text, if need be, for a command that the operator will paste.
func ShellWord(text string) string {
	if text != "" && strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789_-.:/@") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
