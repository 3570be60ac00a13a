package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// fileIsBack reports that the agent has replaced our copy of a service with the version in its own file.
func (in *Input) fileIsBack(s *service) bool {
	_, hasCopy := in.Agent.Persisted.Services[s.seen.live.ID]
	return s.seen.source == fromFile && in.Agent.Persisted.Err == nil && !hasCopy
}

// compareWithFiles takes the agent's own files as their owner's word: it sets the
// origin of each field that is where they say, and names a file that says otherwise.
func (in *Input) compareWithFiles(s *service, fields follow.TrackedFields) (stale string) {
	files := in.Agent.Files
	if len(files.Services)+len(files.Checks) == 0 {
		return ""
	}
	type place struct{ file, host string }
	written := map[string]place{}
	note := func(file string, defined definition.Service) {
		for _, f := range defined.Fields() {
			written[f.Path] = place{file, f.Host}
		}
	}
	for _, c := range s.seen.have.Checks {
		if inFile, defined := files.Checks[c.ID]; defined {
			note(inFile.File.Path, inFile.Alone())
		}
	}
	if s.kind == KindFile && s.seen.file != "" {
		note(s.seen.file, files.Services[s.seen.live.ID].Service)
	}
	for i, f := range fields {
		at, defined := written[f.Path]
		if !defined && s.kind == KindFile { // the agent's own copy of Address
			at, defined = written[definition.AddressPath]
		}
		if defined && definition.ParseAddr(at.host) == f.At {
			fields[i].Origin = at.host
		} else if defined && f.Displaced() && at.host != "" { // a file that gives no address is right on any
			stale = cmp.Or(stale, fmt.Sprintf("%s is stale: it still has %s, which each `consul reload` brings back for a moment", at.file, at.host))
		}
	}
	return stale
}

// wasRead reports that a file's absence from Agent.Files means that it defines nothing.
func (in *Input) wasRead(file string) bool {
	return in.Agent.Files.Err == nil && slices.ContainsFunc(in.Settings.ConfigDirs, func(dir string) bool {
		return path.Clean(dir) == path.Dir(file) || dir == file
	})
}

// findUndefined finds the copies that we made from files of Consul's, which those no longer define.
func (in *Input) findUndefined(s *service) {
	seen, record := &s.seen, &s.memory.Record
	if record.CopyOf != "" && seen.file == "" && seen.source != nowhere {
		if _, stillOurs := record.describing(seen.live); !stillOurs {
			record.CopyOf = "" // somebody has registered it since
		}
	}
	record.Made = maps.Clone(record.Made)
	var checks []string
	for _, id := range slices.Sorted(maps.Keys(record.Made)) {
		_, listed := seen.listed(id)
		_, defined := in.Agent.Files.Checks[id]
		_, hasCopy := in.Agent.Persisted.Checks[id] // also while a reload leaves it unlisted
		if seen.checkFiles[id] != "" || !listed && !hasCopy && seen.source == fromDataDir && !defined {
			delete(record.Made, id)
		} else if listed && !defined && in.wasRead(record.Made[id]) {
			checks = append(checks, id)
		}
	}
	whole := record.CopyOf != "" && seen.file == "" && in.wasRead(record.CopyOf)
	if !whole && len(checks) == 0 {
		s.memory.UndefinedSince = time.Time{}
		return
	}
	s.memory.UndefinedSince = cmp.Or(s.memory.UndefinedSince, in.Now)
	if due := s.memory.UndefinedSince.Add(grace); in.Now.Before(due) && !in.DryRun {
		s.look.by(due)
		return
	}
	s.leftovers.service, s.leftovers.checks = s.leftovers.service || whole, checks
}
