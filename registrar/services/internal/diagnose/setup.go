package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// ACLs says what readdress's token keeps it from seeing.
func ACLs(in *plan.Input) (d Diagnosis) {
	agent, hidden := in.Agent, in.Agent.Hidden
	lacks := func(resource, consequence string) {
		d.Problems = append(d.Problems, problem.TokenLacks.With(resource, consequence))
	}
	switch {
	case agent.ACLsAreOff():
		return finding("acl", "off")
	case agent.InfoErr != nil && !in.Settings.HasToken:
		d = found(problem.TokenMissing.With())
	case agent.InfoErr != nil:
		lacks("agent", fmt.Sprintf("the agent does not say how it is set up (%v); or else the agent has yet to reach a server", agent.InfoErr))
	}
	if len(hidden.Services) > 0 {
		lacks("service", "these services can't be seen or moved: "+problem.Some(slices.Collect(maps.Keys(hidden.Services))))
	}
	if hidden.All {
		lacks("service", "the agent may have services that it does not list")
	}
	if hidden.Node {
		lacks("node", "the node's checks can't be seen or moved")
	}
	if len(d.Problems) == 0 {
		return finding("acl", "on; the token seems to have every permission that readdress needs")
	}
	return d
}

func dataDir(in *plan.Input, all services) (d Diagnosis) {
	agent := in.Agent
	needy := all.labels(func(s plan.Findings) bool { return s.Kind == plan.KindAdopted && s.Undefined && s.Follows })
	switch err := agent.Persisted.Err; {
	case agent.StoresNothing():
		return finding("data_dir", "none: the agent runs with -dev, so adopted services move without their checks")
	case err != nil && len(needy) == 0:
		return finding("data_dir", "not readable (%v), and no service needs it now", err)
	case err != nil:
		return found(in.DataDirFault().With(err, problem.Some(needy)))
	}
	d = finding("data_dir", "%s is readable", agent.DataDir)
	if agent.WatchErr != nil {
		d.Problems = append(d.Problems, problem.DataDirUnwatched.With(agent.WatchErr))
	}
	return d
}

func configDirs(in *plan.Input) (d Diagnosis) {
	switch dirs, files := in.Settings.ConfigDirs, in.Agent.Files; {
	case files.Err != nil && in.Settings.ConfigDirsAreFound:
		return found(problem.ConfigDirsHidden.With(files.Err, strings.Join(dirs, " ")))
	case files.Err != nil:
		return found(problem.ConfigDirsUnreadable.With(files.Err))
	case len(dirs) > 0:
		return finding("config_dirs", "%s (services: %d)", strings.Join(dirs, ", "), len(files.Services))
	}
	return d
}

func forwarding(settings plan.Settings, state forward.State) (d Diagnosis) {
	switch {
	case state.Stranded:
		return found(problem.ForwardsStranded.With(state.Err))
	case state.Err != nil && len(state.Taken) > 0:
		return found(problem.ForwardsBroken.With(state.Err))
	case state.Err != nil:
		return found(problem.ForwardsImpossible.With(state.Err))
	case settings.Forwards:
		return finding("forward", "on, for workloads that listen on an old address alone")
	}
	return d
}
