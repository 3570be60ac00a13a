package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// storesSidecarTies is the first Consul whose data_dir tells a sidecar from a proxy that is named like one.
var storesSidecarTies = version.Must(version.NewVersion("1.8.5"))

// resetWithin is ample for a new agent to reach a server.
const resetWithin = 90 * time.Second

// isSidecar reports a service that was registered through its parent.
func (in *Input) isSidecar(live definition.Service) bool {
	id, looksTied := live.Parent()
	if _, parentListed := in.Agent.Services[id]; !looksTied || !parentListed {
		return false
	}
	_, hasOwnFile := in.Agent.Files.Services[live.ID]
	if own := in.Memory[ServiceKey(live.ID)].Record; hasOwnFile || own.Proxied || own.Declared {
		return false
	}
	persisted, isPersisted := in.Agent.Persisted.Services[live.ID]
	running, err := version.NewVersion(in.Agent.Info.Version)
	return !isPersisted || persisted.IsSidecar || err != nil || running.Core().LessThan(storesSidecarTies)
}

// isDefaultSidecarCheck reports a check that the agent makes anew whenever the sidecar is registered.
func (o observed) isDefaultSidecarCheck(id string) bool {
	return o.source != fromDataDir && slices.Contains(o.defaultSidecarChecks(), id)
}

func (o observed) defaultSidecarChecks() []string {
	if o.live.Sidecar == nil {
		return nil
	}
	return definition.DefaultSidecarChecks(o.live.Sidecar.ID)
}

// isRetyped reports that a check of the sidecar has given way to one of another type. A current agent
// puts its default checks, TCP and then alias, in place of the first two whenever it loads its data_dir.
func (o observed) isRetyped(was definition.Check) bool {
	live, _ := o.listing(was.ID)
	return live.Type != "" && live.Type != was.Type() && slices.Contains(o.defaultSidecarChecks(), was.ID)
}

// sidecarHadTCP returns Record.SidecarHadTCP, given what it was.
func (o observed) sidecarHadTCP(had bool) bool {
	ids := o.defaultSidecarChecks()
	if ids == nil {
		return false
	}
	live, _ := o.listing(ids[0])
	return had || live.Type == "tcp"
}

// strayChecker returns the sidecar's first check, if its owner has registered that over a TCP check, as Nomad
// does with an alias. The agent then goes on running the TCP check too, at its old target, until the ID is removed.
func (s tracked) strayChecker() (_ definition.Check, has bool) {
	ids := s.defaultSidecarChecks()
	if ids == nil {
		return definition.Check{}, false
	}
	live, _ := s.listing(ids[0])
	c, isDefined := s.have.Check(ids[0])
	return c, isDefined && c.Type() != "tcp" && (s.memory.Record.SidecarHadTCP || isFromTCPCheck(live.Output))
}

// strayCheckerIsBehind reports a stray checker that was not known of when its sidecar moved.
func (in *Input) strayCheckerIsBehind(s tracked) bool {
	c, has := s.strayChecker()
	live, _ := s.listing(c.ID)
	return has && s.source != nowhere && isFromTCPCheck(live.Output) && in.isBehind(s, targetIn(live.Output))
}

// isRemadeSidecarCheck reports the check that a current agent adds to a stored sidecar when it loads that, and does not store.
func (o observed) isRemadeSidecarCheck(agent *consul.Snapshot, live consul.Check, remembered definition.Check) bool {
	isUnstored := o.source == fromDataDir && agent.Persisted.Err == nil || o.isRetyped(remembered)
	if !isUnstored || o.have.Sidecar == nil || o.have.Sidecar.InheritsAddress() {
		return false
	}
	remade := definition.DefaultListeningCheck(*o.have.Sidecar)
	return live.CheckID == remade.ID && live.Name == remade.Body["Name"]
}

// mayBeReset reports a sidecar whose default checks a current agent has made at our restart. It makes them once more, as
// critical, when a server first tells it the service's defaults. Only a new registration of the sidecar calls that off.
func (in *Input) mayBeReset(t tracked) bool {
	if t.source != fromDataDir || t.have.Sidecar == nil || in.Agent.Persisted.Err != nil {
		return false
	}
	id := t.defaultSidecarChecks()[0]
	_, isListed := t.listing(id)
	_, isStored := t.stamps[CheckKey(id)]
	return isListed && !isStored && t.memory.WrittenAt.Before(in.RestartedAt) && in.Now.Before(in.RestartedAt.Add(resetWithin))
}

// withSidecarSettled adds that registration to an action.
func (in *Input) withSidecarSettled(s service, a action) action {
	if !a.mayWrite || a.want.Sidecar == nil || !in.mayBeReset(s.tracked) {
		return a
	}
	return a.sending(definition.Check{ID: s.defaultSidecarChecks()[0], ServiceID: a.want.Sidecar.ID})
}

// withUnloadedSidecarChecks is for an agent that is reloading, and lists a stored sidecar before its checks.
// Sent with none, the sidecar would lose them.
func (o observed) withUnloadedSidecarChecks(agent *consul.Snapshot) observed {
	if o.source != fromDataDir || o.have.Sidecar == nil || o.listsChecksOf(o.have.Sidecar.ID) {
		return o
	}
	var found []definition.Check
	for id, persisted := range agent.Persisted.Checks {
		if persisted.ServiceID == o.have.Sidecar.ID {
			found, o.stamps[CheckKey(id)] = append(found, persisted.Check), persisted.File
		}
	}
	slices.SortFunc(found, func(a, b definition.Check) int { return cmp.Compare(a.ID, b.ID) })
	o.have = o.have.With(found...)
	return o
}

// unwantedSidecarChecks returns the checks that the agent will add to a sidecar whose owner had removed all of its own.
func (o observed) unwantedSidecarChecks(sidecar definition.Service) (unwanted []consul.Removal) {
	for _, id := range definition.DefaultSidecarChecks(sidecar.ID) {
		if _, had := o.listing(id); !had && len(sidecar.Checks) == 0 {
			unwanted = append(unwanted, consul.Removal{ID: id, Token: sidecar.Token})
		}
	}
	return unwanted
}
