package observe

import (
	"errors"
	"fmt"
	"strings"
	"text/template"
	"text/template/parse"
	"time"

	"github.com/hashicorp/go-sockaddr"
	functions "github.com/hashicorp/go-sockaddr/template"
)

// The limits of one run of a template. A step is a turn of a loop, a call of a template, or a piece of output.
const (
	maxSteps   = 100_000
	maxOutput  = 1 << 20
	longestRun = 10 * time.Second
)

var (
	errEndless    = fmt.Errorf("the template was stopped, since it may take at most %d steps and %s, and print %d MiB", maxSteps, longestRun, maxOutput>>20)
	errUnfinished = errors.New("the template has not finished; some of its functions wait for the `ip` command")
)

// outcomes holds what each template gave, by its text.
type outcomes map[string]outcome

type outcome struct {
	output string
	err    error
}

// runTemplates starts a run. Nothing can end one that waits for a command, so nobody waits for its goroutine.
func (n Needs) runTemplates() <-chan outcomes {
	done, results := make(chan outcomes, 1), outcomes{}
	if len(n.templates) == 0 {
		done <- results
		return done
	}
	go func() {
		for _, text := range n.templates {
			output, err := Evaluate(text)
			results[text] = outcome{output, err}
		}
		done <- results
	}()
	return done
}

// Evaluate is go-sockaddr's Parse, with limits.
func Evaluate(text string) (string, error) {
	addresses, err := sockaddr.GetAllInterfaces()
	if err != nil {
		return "", fmt.Errorf("listing the interfaces: %w", err)
	}
	t, err := template.New("selector").Option("missingkey=error").
		Funcs(functions.SourceFuncs).Funcs(functions.SortFuncs).Funcs(functions.FilterFuncs).Funcs(functions.HelperFuncs).Parse(text)
	if err != nil {
		return "", err
	}
	for _, defined := range t.Templates() {
		addSteps(defined.Root)
	}
	out := &limitedOutput{deadline: time.Now().Add(longestRun)}
	if err := t.Execute(out, addresses); err != nil {
		return "", err
	}
	return out.text.String(), nil
}

// addSteps makes each body begin with an empty piece of output. A failed write is the only way to stop a template.
func addSteps(body *parse.ListNode) {
	if body == nil {
		return
	}
	for _, node := range body.Nodes {
		var branch parse.BranchNode
		switch n := node.(type) {
		case *parse.IfNode:
			branch = n.BranchNode
		case *parse.RangeNode:
			branch = n.BranchNode
		case *parse.WithNode:
			branch = n.BranchNode
		}
		addSteps(branch.List)
		addSteps(branch.ElseList)
	}
	body.Nodes = append([]parse.Node{&parse.TextNode{NodeType: parse.NodeText}}, body.Nodes...)
}

type limitedOutput struct {
	text     strings.Builder
	steps    int
	deadline time.Time
}

func (o *limitedOutput) Write(piece []byte) (int, error) {
	if o.steps++; o.steps > maxSteps || o.text.Len()+len(piece) > maxOutput || time.Now().After(o.deadline) {
		return 0, errEndless
	}
	return o.text.Write(piece)
}
