package plan

import (
	"cmp"
	"slices"

	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/stored"
)

// A source is where a definition was found.
type source int

const (
	nowhere source = iota
	fromDataDir
	fromRecord
	fromFile
	fromAPI // on an agent that stores nothing
)

// An observed is one key as the agent has it, with the best definition that can be found.
type observed struct {
	// exists is false for a declared service that the agent does not list.
	exists bool
	// live is what the API shows, and checks are the checks of both its parts.
	live   definition.Service
	checks []consul.Check

	// have is live in full. With no source, it is only live.
	have   definition.Service
	source source
	// fields are have's, and must not be changed.
	fields []definition.Field
	// undefinedChecks holds the checks that have a target, and no definition to be found.
	undefinedChecks []consul.Check
	// stamps are the files that have's parts and checks came from.
	stamps map[Key]stored.Stamp
	// hasUnstoredCheck says that a check could be removed without a file's changing.
	hasUnstoredCheck bool
	// file is the file of Consul's that defines the service, and checkFiles those that have's checks were read from.
	file       string
	checkFiles map[string]string
}

// observe groups what the agent lists by key, and adds the declared services that it lacks.
func (in *Input) observe() map[Key]observed {
	agent := in.Agent
	all := make(map[Key]observed, len(agent.Services))
	add := func(k Key, live definition.Service, checks ...[]consul.Check) {
		o := observed{exists: true, live: live, checks: slices.Concat(checks...), stamps: map[Key]stored.Stamp{}}
		slices.SortFunc(o.checks, func(a, b consul.Check) int { return cmp.Compare(a.CheckID, b.CheckID) })
		o.findService(k, agent, in.Memory[k].Record)
		o.findChecks(agent, in.Memory[k].Record)
		o.fields = o.have.Fields()
		all[k] = o
	}
	for id, live := range agent.Services {
		sidecar, listed := agent.Services[id+definition.SidecarSuffix]
		switch {
		case in.isSidecar(live):
		case listed && in.isSidecar(sidecar):
			live.Sidecar = &sidecar
			add(ServiceKey(id), live, agent.Checks[id], agent.Checks[sidecar.ID])
		default:
			add(ServiceKey(id), live, agent.Checks[id])
		}
	}
	for _, c := range agent.Checks[""] {
		add(CheckKey(c.CheckID), definition.Service{}, []consul.Check{c})
	}
	for id := range in.Settings.Declared {
		if !all[ServiceKey(id)].exists {
			all[ServiceKey(id)] = observed{}
		}
	}
	return all
}

func (o *observed) listsChecksOf(serviceID string) bool {
	return slices.ContainsFunc(o.checks, func(c consul.Check) bool { return c.ServiceID == serviceID })
}

// listed returns a check as the API shows it.
func (o *observed) listed(checkID string) (consul.Check, bool) {
	at := slices.IndexFunc(o.checks, func(c consul.Check) bool { return c.CheckID == checkID })
	if at < 0 {
		return consul.Check{}, false
	}
	return o.checks[at], true
}
