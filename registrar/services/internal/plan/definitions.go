package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// Consul's API does not show all of a registration. This file finds the rest.

func (o observed) withService(agent *consul.Snapshot, record Record) observed {
	o.have = o.live
	if o.key.IsCheck() {
		o.source = fromDataDir // there is nothing to find but the check
		return o
	}
	inFile, hasFile := agent.Files.Services[o.live.ID]
	o.file = inFile.File.Path
	if persisted, ok := inDataDir(agent, o.live); ok {
		o.have, o.source = persisted, fromDataDir
		for _, part := range o.live.Parts() {
			o.stamps[ServiceKey(part.ID)] = agent.Persisted.Services[part.ID].File
		}
	} else if hasFile && fits(inFile.Service, o.live) {
		o.have, o.source, o.stamps[o.key] = inFile.WithSidecarPort(o.live), fromFile, inFile.File
	} else if remembered, ok := record.describing(o.live); ok {
		o.have, o.source = remembered, fromRecord
	} else if agent.StoresNothing() && !o.live.IsProxy() && o.live.Sidecar == nil {
		o.source = fromAPI
	}
	if o.live.Sidecar == nil {
		o.have.Sidecar = nil // it was removed, and must not come back
	}
	o.have = o.have.Without(func(definition.Check) bool { return true })
	return o
}

func fits(found, live definition.Service) bool {
	return found.Body != nil && found.Describes(live) && (live.Sidecar == nil || found.Sidecar != nil)
}

func inDataDir(agent *consul.Snapshot, live definition.Service) (found definition.Service, ok bool) {
	persisted, ok := agent.Persisted.Services[live.ID]
	found, ok = persisted.Service, ok && persisted.Describes(live)
	if !ok || live.Sidecar == nil {
		return found, ok
	}
	sidecar, ok := inDataDir(agent, *live.Sidecar)
	found.Sidecar = &sidecar
	return found, ok
}

func (o observed) withChecks(agent *consul.Snapshot, record Record) observed {
	var found []definition.Check
	for _, live := range o.listed {
		persisted, isPersisted := agent.Persisted.Checks[live.CheckID]
		inFile, hasFile := agent.Files.Checks[live.CheckID]
		remembered, isRemembered := record.check(live.CheckID)
		// Once the agent has loaded a file anew, our copy of its check is history.
		reloaded := hasFile && (o.source == fromFile || agent.DataDir != "" && agent.Persisted.Err == nil)
		switch {
		case isPersisted && persisted.ServiceID == live.ServiceID:
			found, o.stamps[CheckKey(live.CheckID)] = append(found, persisted.Check), persisted.File
		case isRemembered && !reloaded && !o.isRetyped(remembered):
			found, o.hasUnstoredCheck = append(found, remembered), true
		case hasFile && inFile.ServiceID == live.ServiceID:
			found, o.stamps[CheckKey(live.CheckID)], o.hasUnstoredCheck = append(found, inFile.Check), inFile.File, true
			o.checkFiles = with(o.checkFiles, live.CheckID, inFile.File.Path)
		case o.isRemadeSidecarCheck(agent, live, remembered):
			found = append(found, definition.DefaultListeningCheck(*o.have.Sidecar))
		case hasTarget(live) && !o.isDefaultSidecarCheck(live.CheckID):
			o.undefinedChecks = append(o.undefinedChecks, live)
		}
	}
	o.have = o.have.With(found...)
	return o
}

func hasTarget(c consul.Check) bool {
	return !slices.Contains([]string{"ttl", "script", "docker", "alias", "os_service", "maintenance"}, strings.ToLower(c.Type))
}

// with returns a copy of m, which may be nil, that has one more entry.
func with[V any](m map[string]V, key string, value V) map[string]V {
	bigger := make(map[string]V, len(m)+1)
	maps.Copy(bigger, m)
	bigger[key] = value
	return bigger
}
