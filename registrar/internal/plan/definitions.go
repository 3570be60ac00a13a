package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// Consul's API does not show all of a registration. This file finds the rest.

func (o *observed) findService(k Key, agent *consul.Snapshot, record Record) {
	o.have = o.live
	if k.IsCheck() {
		o.source = fromDataDir // there is nothing to find but the check
		return
	}
	inFile, hasFile := agent.Files.Services[o.live.ID]
	o.file = inFile.File.Path
	if persisted, ok := inDataDir(agent, o.live); ok {
		o.have, o.source = persisted, fromDataDir
		for _, part := range o.live.Parts() {
			o.stamps[ServiceKey(part.ID)] = agent.Persisted.Services[part.ID].File
		}
	} else if hasFile && fits(inFile.Service, o.live) {
		o.have, o.source, o.stamps[k] = inFile.WithSidecarPort(o.live), fromFile, inFile.File
	} else if remembered, ok := record.describing(o.live); ok {
		o.have, o.source = remembered, fromRecord
	} else if agent.StoresNothing() && !o.live.IsProxy() && o.live.Sidecar == nil {
		o.source = fromAPI
	}
	if o.live.Sidecar == nil {
		o.have.Sidecar = nil // it was removed, and must not come back
	}
	o.have = o.have.Without(func(definition.Check) bool { return true })
}

func fits(found, live definition.Service) bool {
	return found.Body != nil && found.Describes(live) && (live.Sidecar == nil || found.Sidecar != nil)
}

func inDataDir(agent *consul.Snapshot, live definition.Service) (found definition.Service, ok bool) {
	persisted, ok := agent.Persisted.Services[live.ID]
	if found, ok = persisted.Service, ok && persisted.Describes(live); !ok || live.Sidecar == nil {
		return found, ok
	}
	sidecar, ok := inDataDir(agent, *live.Sidecar)
	found.Sidecar = &sidecar
	return found, ok
}

func (o *observed) findChecks(agent *consul.Snapshot, record Record) {
	var found []definition.Check
	for _, live := range o.checks {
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
	o.findUnloadedSidecarChecks(agent)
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

// whyUnreadable says why a service has no definition, and what to do.
func (in *Input) whyUnreadable(id string) string {
	agent := in.Agent
	_, persisted := agent.Persisted.Services[id]
	switch file, hasFile := agent.Files.Services[id]; {
	case agent.Persisted.Err != nil:
		return fmt.Sprintf("its definition can't be read from Consul's data_dir (%v); %s", agent.Persisted.Err, in.dataDirCure())
	case hasFile:
		return fmt.Sprintf("%s differs from what the agent has loaded; run `consul reload`", file.File.Path)
	case persisted:
		return fmt.Sprintf("its definition in %s differs from what the agent lists; check consul.data_dir, or have its owner register it again", agent.DataDir)
	case agent.StoresNothing():
		return "an agent in -dev mode stores no definition, and the API does not show a proxy's own; register it through the proxy, or declare it"
	default:
		return fmt.Sprintf("its definition is not in %s, so it probably comes from Consul's own files; name their folder in consul.config_dirs", agent.DataDir)
	}
}

func (in *Input) dataDirCure() string {
	if in.Agent.DataDir == "" || errors.As(in.Agent.Persisted.Err, new(*fs.PathError)) {
		return "give readdress read access to it, as the packaged unit does, or set consul.data_dir to where readdress sees it"
	}
	return "have the owner register again, which rewrites that file, or send it through the proxy; a newer Consul may need a newer readdress"
}
