package plan

import (
	"slices"

	"github.com/hashicorp/go-version"

	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// storesSidecarTies is the first Consul whose data_dir tells a sidecar from a proxy that is named like one.
var storesSidecarTies = version.Must(version.NewVersion("1.8.5"))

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
func (o *observed) isDefaultSidecarCheck(id string) bool {
	return o.source != fromDataDir && o.live.Sidecar != nil && slices.Contains(definition.DefaultSidecarChecks(o.live.Sidecar.ID), id)
}

// isRemadeSidecarCheck reports the check that a current agent adds to a stored sidecar when it loads that, and does not store.
func (o *observed) isRemadeSidecarCheck(agent *consul.Snapshot, live consul.Check) bool {
	if o.source != fromDataDir || agent.Persisted.Err != nil || o.have.Sidecar == nil || o.have.Sidecar.InheritsAddress() {
		return false
	}
	remade := definition.DefaultListeningCheck(*o.have.Sidecar)
	return live.CheckID == remade.ID && live.Name == remade.Body["Name"]
}

// unwantedSidecarChecks returns the checks that the agent will add to a sidecar whose owner had removed all of its own.
func (o *observed) unwantedSidecarChecks(sidecar definition.Service) (unwanted []consul.Removal) {
	for _, id := range definition.DefaultSidecarChecks(sidecar.ID) {
		if _, had := o.listed(id); !had && len(sidecar.Checks) == 0 {
			unwanted = append(unwanted, consul.Removal{ID: id, Token: sidecar.Token})
		}
	}
	return unwanted
}
