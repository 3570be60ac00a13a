package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/readdress/readdress/cmd/internal/view"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/atomicfile"
	"github.com/readdress/readdress/registrar/problem"
)

// A Plan is what setup has found, and what it would do.
type Plan struct {
	// Found has a sentence for each agent.
	Found []string
	// Costs says what a change of address would cost without the plan.
	Costs []string
	// Config is the one that the daemon will have.
	Config *config.Config
	// Steps are left to the operator.
	Steps []string
	// Manual says why setup can't carry the plan out itself. It is empty if it can.
	Manual string

	stages []stage
}

// A stage writes files, and then puts them into effect.
type stage struct {
	files []file
	// actions describes what apply does.
	actions []string
	// revert is called once the files are as they were, however far apply has come. Either may be nil.
	apply, revert func(context.Context) error
}

// IsEmpty reports that there is nothing to carry out.
func (p *Plan) IsEmpty() bool {
	return !slices.ContainsFunc(p.stages, func(s stage) bool { return len(s.files)+len(s.actions) > 0 })
}

// Show prints the plan, with the problems that are foreseen for its Config.
func (p *Plan) Show(out *view.Printer, foreseen []problem.Problem) {
	for _, sentence := range p.Found {
		out.Linef("%s", sentence)
	}
	section := func(heading string, items []string) {
		if len(items) > 0 {
			out.Linef("")
			out.Linef("%s", heading)
		}
		for _, item := range items {
			for line := range strings.SplitSeq(item, "\n") {
				out.Linef("  %s", line)
			}
		}
	}
	section("What a change of address would cost now:", p.Costs)
	for _, s := range p.stages {
		for _, f := range s.files {
			section(f.heading(), f.difference())
		}
		section("Then:", s.actions)
	}
	section("Left for you to do:", p.Steps)

	var warnings []string
	for _, w := range foreseen {
		if !w.HasCodeOf(problem.NomadDirect) { // the stages and steps see to that
			warnings = append(warnings, "warning: "+w.Message, "  cure: "+w.Cure)
		}
	}
	section("What setup can't cure:", warnings)
	out.Linef("")
}

// Apply carries the plan out. After a failure, or the end of ctx, it takes back what it has done.
func (p *Plan) Apply(ctx context.Context) error {
	var undo []func(context.Context) error // the last comes first
	err := func() error {
		for _, s := range p.stages {
			if s.revert != nil {
				undo = append(undo, s.revert)
			}
			for _, f := range s.files {
				restore, err := f.write()
				undo = append(undo, func(context.Context) error { return restore() })
				if err != nil {
					return err
				}
			}
			if s.apply != nil {
				if err := s.apply(ctx); err != nil {
					return err
				}
			}
		}
		return nil
	}()
	if err == nil {
		return nil
	}

	var failures []error
	for _, step := range slices.Backward(undo) {
		failures = append(failures, step(context.WithoutCancel(ctx)))
	}
	if failure := errors.Join(failures...); failure != nil {
		return fmt.Errorf("%w\nsetup could not take everything back:\n%w", err, failure)
	}
	return fmt.Errorf("%w\nsetup has left the host as it was", err)
}

// A file is one that is to change.
type file struct {
	path, old, text string
	exists          bool
	mode            fs.FileMode
}

// readFile returns a file with no change yet. One that is missing will get mode.
func readFile(path string, mode fs.FileMode) (file, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return file{path: path, mode: mode}, nil
	} else if err != nil {
		return file{}, err
	}
	text, err := os.ReadFile(path)
	return file{path: path, old: string(text), text: string(text), exists: true, mode: info.Mode().Perm()}, err
}

// with returns f with one more paragraph.
func (f file) with(paragraph string) file {
	if f.text == "" {
		f.text = "# Written by `readdress setup`. It only ever adds to this file.\n"
	}
	f.text += "\n" + paragraph + "\n"
	return f
}

func changed(files ...file) []file {
	return slices.DeleteFunc(files, func(f file) bool { return f.text == f.old })
}

func (f file) heading() string {
	if f.exists {
		return "Change " + f.path + ":"
	}
	return fmt.Sprintf("Write %s, with mode %04o:", f.path, f.mode)
}

// difference returns the lines that change. Those of a new file are not marked, so that they can be copied.
func (f file) difference() (lines []string) {
	old, next := strings.Split(f.old, "\n"), strings.Split(f.text, "\n")
	switch {
	case strings.HasSuffix(f.path, tokenSuffix):
		return []string{"(the token)"}
	case !f.exists:
		return next[:len(next)-1]
	}
	for len(old) > 0 && len(next) > 0 && old[len(old)-1] == next[len(next)-1] {
		old, next = old[:len(old)-1], next[:len(next)-1]
	}
	for len(old) > 0 && len(next) > 0 && old[0] == next[0] {
		old, next = old[1:], next[1:]
	}
	for _, line := range old {
		lines = append(lines, "- "+line)
	}
	for _, line := range next {
		lines = append(lines, "+ "+line)
	}
	return lines
}

// write makes the file's folder too. Restore is for after an error as well.
func (f file) write() (restore func() error, err error) {
	dir := filepath.Dir(f.path)
	isNewDir := os.Mkdir(dir, 0o755) == nil // if it can't be made, the write says why
	err = atomicfile.Write(f.path, []byte(f.text), f.mode)
	return func() (failure error) {
		switch {
		case err != nil:
		case f.exists:
			failure = atomicfile.Write(f.path, []byte(f.old), f.mode)
		default:
			failure = atomicfile.Remove(f.path)
		}
		if isNewDir {
			failure = errors.Join(failure, os.Remove(dir))
		}
		return failure
	}, err
}
