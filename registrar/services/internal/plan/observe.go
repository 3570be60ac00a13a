package plan

import (
	"cmp"
	"slices"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/definition"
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
	key Key
	// exists is false for a declared service that the agent does not list.
	exists bool
	// live is what the API shows, and listed holds the checks of both its parts.
	live   definition.Service
	listed []consul.Check

	// have is live in full. With no source, it is only live.
	have   definition.Service
	source source
	// addressFields are have's, and must not be changed.
	addressFields []definition.Field
	// hurried holds the checks that the agent runs early, at our request. In have, they have their own interval.
	hurried map[string]bool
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
		o := observed{key: k, exists: true, live: live, listed: slices.Concat(checks...), stamps: map[Key]stored.Stamp{}}
		slices.SortFunc(o.listed, func(a, b consul.Check) int { return cmp.Compare(a.CheckID, b.CheckID) })
		record := in.Memory[k].Record
		o = o.withService(agent, record).withChecks(agent, record).withUnloadedSidecarChecks(agent).withOwnIntervals(record)
		o.addressFields = o.have.Fields()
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
			all[ServiceKey(id)] = observed{key: ServiceKey(id)}
		}
	}
	return all
}

func (o observed) listsChecksOf(serviceID string) bool {
	return slices.ContainsFunc(o.listed, func(c consul.Check) bool { return c.ServiceID == serviceID })
}

// listing returns a check as the API shows it.
func (o observed) listing(checkID string) (consul.Check, bool) {
	at := slices.IndexFunc(o.listed, func(c consul.Check) bool { return c.CheckID == checkID })
	if at < 0 {
		return consul.Check{}, false
	}
	return o.listed[at], true
}
