package registrar

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/readdress/readdress/registrar/internal/agent"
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

// A subject is one key as the agent has it, with the best definition that can be found.
type subject struct {
	key    key
	record record
	exists bool
	// live is what the API shows, and checks are the checks of both its parts.
	live   definition.Service
	checks []agent.Check

	// have is live in full. With no source, it is only live.
	have   definition.Service
	source source
	// fields are have's, and must not be changed.
	fields []definition.Field
	// unreadable says why there is no source, and what to do.
	unreadable string
	// blind holds the checks that have a target, and no definition to be found.
	blind []agent.Check
	// stamps are the files that have's parts and checks came from.
	stamps map[key]stored.Stamp
	// unstamped says that a check could be removed without a file's changing.
	unstamped bool
	// file is the file of Consul's that defines the service, and checkFiles those that have's checks were read from.
	file       string
	checkFiles map[string]string
}

// subjects groups what the agent lists. Records returns what is stored for a key.
func (o *observation) subjects(records func(key) record) map[key]*subject {
	all := make(map[key]*subject, len(o.services))
	for id, live := range o.services {
		if o.isSidecar(live, records) {
			continue
		}
		s := &subject{key: serviceKey(id), exists: true, live: live, checks: o.checks[id]}
		if sidecar, listed := o.services[id+definition.SidecarSuffix]; listed && o.isSidecar(sidecar, records) {
			s.live.Sidecar, s.checks = &sidecar, slices.Concat(s.checks, o.checks[sidecar.ID])
		}
		all[s.key] = s
	}
	for _, c := range o.checks[""] {
		all[checkKey(c.CheckID)] = &subject{key: checkKey(c.CheckID), exists: true, checks: []agent.Check{c}}
	}
	for k, s := range all {
		slices.SortFunc(s.checks, func(a, b agent.Check) int { return cmp.Compare(a.CheckID, b.CheckID) })
		s.record, s.stamps = records(k), map[key]stored.Stamp{}
		s.findService(o)
		s.findChecks(o)
		s.fields = s.have.Fields()
	}
	return all
}

// storesSidecarTies is the first Consul whose data_dir tells a sidecar from a proxy that is named like one.
var storesSidecarTies = version.Must(version.NewVersion("1.8.5"))

// isSidecar reports a service that was registered through its parent.
func (o *observation) isSidecar(live definition.Service, records func(key) record) bool {
	id, looksTied := live.Parent()
	_, parentListed := o.services[id]
	_, hasOwnFile := o.files.Services[live.ID]
	own := records(serviceKey(live.ID))
	if !looksTied || !parentListed || hasOwnFile || own.Proxied || own.Declared {
		return false
	}
	persisted, isPersisted := o.persisted.Services[live.ID]
	running, err := version.NewVersion(o.info.Version)
	return !isPersisted || persisted.IsSidecar || err != nil || running.Core().LessThan(storesSidecarTies)
}

func (s *subject) findService(o *observation) {
	s.have = s.live
	if s.key.isCheck() {
		s.source = fromDataDir // there is nothing to find but the check
		return
	}
	inFile, hasFile := o.files.Services[s.live.ID]
	s.file = inFile.File.Path
	switch persisted, isPersisted := o.fromDataDir(s.live); {
	case isPersisted:
		s.have, s.source = persisted, fromDataDir
		for _, part := range s.live.Parts() {
			s.stamps[serviceKey(part.ID)] = o.persisted.Services[part.ID].File
		}
	case hasFile && fits(inFile.Service, s.live):
		s.have, s.source, s.stamps[s.key] = inFile.WithSidecarPort(s.live), fromFile, inFile.File
	default:
		s.findWithoutFile(o)
	}
	if s.live.Sidecar == nil {
		s.have.Sidecar = nil // it was removed, and must not come back
	}
	s.have = s.have.Without(func(definition.Check) bool { return true })
}

func (s *subject) findWithoutFile(o *observation) {
	switch remembered, isRemembered := s.fromRecord(); {
	case isRemembered:
		s.have, s.source = remembered, fromRecord
	case o.storesNothing() && !s.live.IsProxy() && s.live.Sidecar == nil:
		s.source = fromAPI
	default:
		s.unreadable = o.whyUnreadable(s.live.ID)
	}
}

func fits(found, live definition.Service) bool {
	return found.Body != nil && found.Describes(live) && (live.Sidecar == nil || found.Sidecar != nil)
}

func (o *observation) fromDataDir(live definition.Service) (found definition.Service, ok bool) {
	persisted, ok := o.persisted.Services[live.ID]
	if found, ok = persisted.Service, ok && persisted.Describes(live); !ok || live.Sidecar == nil {
		return found, ok
	}
	sidecar, ok := o.fromDataDir(*live.Sidecar)
	found.Sidecar = &sidecar
	return found, ok
}

func (s *subject) fromRecord() (found definition.Service, ok bool) {
	if s.record.Definition == nil {
		return found, false
	}
	found = s.record.Definition.Following(s.live)
	return found, fits(found, s.live)
}

func (o *observation) whyUnreadable(id string) string {
	_, persisted := o.persisted.Services[id]
	switch file, hasFile := o.files.Services[id]; {
	case o.persisted.Err != nil:
		return fmt.Sprintf("its definition can't be read from Consul's data_dir (%v); %s", o.persisted.Err, o.dataDirCure())
	case hasFile:
		return fmt.Sprintf("%s differs from what the agent has loaded; run `consul reload`", file.File.Path)
	case persisted:
		return fmt.Sprintf("its definition in %s differs from what the agent lists; check consul.data_dir, or have its owner register it again", o.dataDir)
	case o.storesNothing():
		return "an agent in -dev mode stores no definition, and the API does not show a proxy's own; register it through the proxy, or declare it"
	default:
		return fmt.Sprintf("its definition is not in %s, so it probably comes from Consul's own files; name their folder in consul.config_dirs", o.dataDir)
	}
}

func (o *observation) dataDirCure() string {
	if o.dataDir == "" || errors.As(o.persisted.Err, new(*fs.PathError)) {
		return "give readdress read access to it, as the packaged unit does, or set consul.data_dir to where readdress sees it"
	}
	return "have the owner register again, which rewrites that file, or send it through the proxy; a newer Consul may need a newer readdress"
}

func (s *subject) findChecks(o *observation) {
	var found []definition.Check
	for _, live := range s.checks {
		persisted, isPersisted := o.persisted.Checks[live.CheckID]
		inFile, hasFile := o.files.Checks[live.CheckID]
		remembered, isRemembered := s.remembered(live.CheckID)
		// Once the agent has loaded a file anew, our copy of its check is history.
		reloaded := hasFile && (s.source == fromFile || o.dataDir != "" && o.persisted.Err == nil)
		switch {
		case isPersisted && persisted.ServiceID == live.ServiceID:
			found, s.stamps[checkKey(live.CheckID)] = append(found, persisted.Check), persisted.File
		case isRemembered && !reloaded:
			found, s.unstamped = append(found, remembered), true
		case hasFile && inFile.ServiceID == live.ServiceID:
			found, s.stamps[checkKey(live.CheckID)], s.unstamped = append(found, inFile.Check), inFile.File, true
			if s.checkFiles == nil {
				s.checkFiles = map[string]string{}
			}
			s.checkFiles[live.CheckID] = inFile.File.Path
		case s.isRemadeSidecarCheck(o, live):
			found = append(found, definition.DefaultListeningCheck(*s.have.Sidecar))
		case hasTarget(live) && !s.isDefaultSidecarCheck(live.CheckID):
			s.blind = append(s.blind, live)
		}
	}
	s.have = s.have.With(found...)
}

func (s *subject) remembered(checkID string) (definition.Check, bool) {
	if s.record.Definition == nil {
		return definition.Check{}, false
	}
	return s.record.Definition.Check(checkID)
}

func hasTarget(c agent.Check) bool {
	return !slices.Contains([]string{"ttl", "script", "docker", "alias", "os_service", "maintenance"}, strings.ToLower(c.Type))
}

// isDefaultSidecarCheck reports a check that the agent makes anew whenever the sidecar is registered.
func (s *subject) isDefaultSidecarCheck(id string) bool {
	return s.source != fromDataDir && s.live.Sidecar != nil && slices.Contains(definition.DefaultSidecarChecks(s.live.Sidecar.ID), id)
}

// isRemadeSidecarCheck reports the check that a current agent adds to a stored sidecar when it loads that, and does not store.
func (s *subject) isRemadeSidecarCheck(o *observation, live agent.Check) bool {
	if s.source != fromDataDir || o.persisted.Err != nil || s.have.Sidecar == nil || s.have.Sidecar.InheritsAddress() {
		return false
	}
	remade := definition.DefaultListeningCheck(*s.have.Sidecar)
	return live.CheckID == remade.ID && live.Name == remade.Body["Name"]
}

// listed returns a check as the API shows it.
func (s *subject) listed(checkID string) (agent.Check, bool) {
	at := slices.IndexFunc(s.checks, func(c agent.Check) bool { return c.CheckID == checkID })
	if at < 0 {
		return agent.Check{}, false
	}
	return s.checks[at], true
}
