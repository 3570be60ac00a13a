package nomad

import (
	"slices"
	"strings"
	"text/template/parse"

	"github.com/hashicorp/nomad/api"
)

// A task restarts when one of its templates, with change_mode = "restart", gives another text than before.

// AnyService stands for a service whose name a template works out as it runs.
const AnyService = "*"

// reads is what the templates of one task read, as far as that can change with the host's address.
type reads struct {
	// differsAfterRestart says that a client which has just started would render another text.
	differsAfterRestart bool
	services            []string
}

func readsOf(task *api.Task) (r reads) {
	for _, t := range task.Templates {
		switch text := orZero(t.EmbeddedTmpl); {
		case t.ChangeMode != nil && *t.ChangeMode != "restart":
		case text == "": // it is in a file that we can't see
			r.differsAfterRestart = r.differsAfterRestart || task.Vault != nil
		default:
			r.addTemplate(text, orZero(t.LeftDelim), orZero(t.RightDelim))
		}
	}
	return r
}

func orZero(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func (r *reads) addTemplate(text, leftDelim, rightDelim string) {
	tree, defined := &parse.Tree{Mode: parse.SkipFuncCheck}, map[string]*parse.Tree{}
	_, _ = tree.Parse(text, leftDelim, rightDelim, defined) // Nomad would not have started a task with a template that fails
	for _, tree := range defined {
		r.add(tree.Root)
	}
}

func (r *reads) add(nodes ...parse.Node) {
	for _, node := range nodes {
		switch n := node.(type) {
		case *parse.ListNode:
			if n != nil {
				r.add(n.Nodes...)
			}
		case *parse.ActionNode:
			r.add(n.Pipe)
		case *parse.IfNode:
			r.add(n.Pipe, n.List, n.ElseList)
		case *parse.RangeNode:
			r.add(n.Pipe, n.List, n.ElseList)
		case *parse.WithNode:
			r.add(n.Pipe, n.List, n.ElseList)
		case *parse.TemplateNode:
			r.add(n.Pipe)
		case *parse.ChainNode:
			r.add(n.Node)
		case *parse.PipeNode:
			for i := 0; n != nil && i < len(n.Cmds); i++ {
				r.addCommand(n.Cmds[i].Args)
			}
		case *parse.IdentifierNode:
			r.differsAfterRestart = r.differsAfterRestart || neverRepeats(n.Ident)
		case *parse.StringNode: // as in env "attr.unique.network.ip-address"
			isAddress := strings.HasPrefix(n.Text, "attr.unique.network.") || n.Text == "attr.unique.advertise.address"
			r.differsAfterRestart = r.differsAfterRestart || isAddress
		}
	}
}

func (r *reads) addCommand(words []parse.Node) {
	r.add(words...)
	function, isCall := words[0].(*parse.IdentifierNode)
	if !isCall || function.Ident != "service" && function.Ident != "connect" {
		return
	}
	name := AnyService
	if len(words) > 1 {
		if query, isLiteral := words[1].(*parse.StringNode); isLiteral {
			name = serviceIn(query.Text)
		}
	}
	r.services = append(r.services, name)
}

// neverRepeats reports a function that reads Vault, the host's network, the clock or a random number.
func neverRepeats(function string) bool {
	known := []string{"secret", "secrets", "pkiCert", "sockaddr", "timestamp", "sprig_now", "sprig_uuidv4"}
	return slices.Contains(known, function) || strings.HasPrefix(function, "sprig_rand") || strings.HasPrefix(function, "sprig_gen")
}

// serviceIn returns the name in a query of the form TAG.NAME?OPTIONS@DATACENTER~NEAR|FILTER.
func serviceIn(query string) string {
	if end := strings.IndexAny(query, "?@~|"); end >= 0 {
		query = query[:end]
	}
	return query[strings.LastIndex(query, ".")+1:]
}

// readTemplates fills in what the allocation's tasks would be restarted by.
func (a *Allocation) readTemplates(from *api.Allocation) {
	if from.Job == nil {
		return
	}
	group := from.Job.LookupTaskGroup(from.TaskGroup)
	if group == nil {
		return
	}
	for _, task := range group.Tasks {
		if state := from.TaskStates[task.Name]; state != nil && state.State == "dead" {
			continue
		}
		r := readsOf(task)
		if r.differsAfterRestart {
			a.Rerendered = append(a.Rerendered, task.Name)
		}
		for _, service := range r.services {
			a.Consumers = append(a.Consumers, Consumer{task.Name, service})
		}
	}
}

// A Consumer is a task that restarts when the instances of a Consul service change.
type Consumer struct{ Task, Service string }

// Rerendered returns, as JOB/TASK, the tasks that a restart of Nomad's client would restart.
func (n Node) Rerendered() (tasks []string) {
	for _, a := range n.Allocations {
		for _, task := range a.Rerendered {
			tasks = append(tasks, a.Job+"/"+task)
		}
	}
	slices.Sort(tasks)
	return slices.Compact(tasks)
}

// ConsumersOf returns, as JOB/TASK, the tasks that restart when one of some services moves.
func (n Node) ConsumersOf(services []string) (tasks []string) {
	for _, a := range n.Allocations {
		for _, c := range a.Consumers {
			if slices.Contains(services, c.Service) || c.Service == AnyService && len(services) > 0 {
				tasks = append(tasks, a.Job+"/"+c.Task)
			}
		}
	}
	slices.Sort(tasks)
	return slices.Compact(tasks)
}
