package registrar

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// compareWithFiles takes the agent's own files as their owner's word: what they say is where a field came from.
func (b *brief) compareWithFiles(o *observation, legs follow.Legs) {
	if len(o.files.Services)+len(o.files.Checks) == 0 {
		return
	}
	type place struct{ file, host string }
	written := map[string]place{}
	note := func(file string, s definition.Service) {
		for _, f := range s.Fields() {
			written[f.Path] = place{file, f.Host}
		}
	}
	for _, c := range b.have.Checks {
		if inFile, defined := o.files.Checks[c.ID]; defined {
			note(inFile.File.Path, inFile.Alone())
		}
	}
	if b.kind == KindFile && b.file != "" {
		note(b.file, o.files.Services[b.live.ID].Service)
	}
	for i, leg := range legs {
		in, defined := written[leg.Path]
		if !defined && b.kind == KindFile { // the agent's own copy of Address
			in, defined = written[definition.AddressPath]
		}
		if addr := definition.ParseAddr(in.host); defined && addr == leg.At {
			legs[i].Origin = in.host
		} else if defined && leg.Displaced() {
			b.staleFile = cmp.Or(b.staleFile, fmt.Sprintf("%s is stale: it has %s", in.file, cmp.Or(in.host, "no address")))
		}
	}
}

// findOrphans finds the copies that we made from files of Consul's, which those no longer define.
func (b *brief) findOrphans(rd *round, o *observation, e *entry) {
	wasRead := func(file string) bool {
		return o.files.Err == nil && slices.ContainsFunc(rd.setup.settings.Consul.ConfigDirs, func(dir string) bool {
			return filepath.Clean(dir) == filepath.Dir(file)
		})
	}
	if b.record.CopyOf != "" && b.file == "" && b.source != nowhere {
		if _, stillOurs := b.fromRecord(); !stillOurs {
			b.record.CopyOf = "" // somebody has registered it since
		}
	}
	b.record.Made = maps.Clone(b.record.Made)
	var orphans []string
	for id, file := range b.record.Made {
		_, listed := b.listed(id)
		if _, defined := o.files.Checks[id]; b.checkFiles[id] != "" || !listed && b.source == fromDataDir && !defined {
			delete(b.record.Made, id)
		} else if listed && !defined && wasRead(file) {
			orphans = append(orphans, id)
		}
	}
	orphaned := b.record.CopyOf != "" && b.file == "" && wasRead(b.record.CopyOf)
	if condemned := orphaned || len(orphans) > 0; rd.lasted(&e.orphanedSince, condemned) || rd.dry {
		b.orphaned, b.orphans = b.orphaned || orphaned, orphans
	}
}
