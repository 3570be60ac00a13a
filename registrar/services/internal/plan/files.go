package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// fileIsBack reports that the agent has replaced our copy of a service with the version in its own file.
func (in *Input) fileIsBack(s observed) bool {
	_, hasCopy := in.Agent.Persisted.Services[s.live.ID]
	return s.source == fromFile && in.Agent.Persisted.Err == nil && !hasCopy
}

// comparedWithFiles takes the agent's own files as their owner's word: it sets the
// origin of each field that is where they say, and names a file that says otherwise.
func (in *Input) comparedWithFiles(s tracked, fields follow.TrackedFields) (_ follow.TrackedFields, stale string) {
	files := in.Agent.Files
	if len(files.Services)+len(files.Checks) == 0 {
		return fields, ""
	}
	type place struct{ file, host string }
	written := map[string]place{}
	note := func(file string, defined definition.Service) {
		for _, f := range defined.Fields() {
			written[f.Path] = place{file, f.Host}
		}
	}
	for _, c := range s.have.Checks {
		if inFile, defined := files.Checks[c.ID]; defined {
			note(inFile.File.Path, inFile.Alone())
		}
	}
	if s.kind == KindFile && s.file != "" {
		note(s.file, files.Services[s.live.ID].Service)
	}
	fields = slices.Clone(fields)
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
	return fields, stale
}
