package plan

import (
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// A service is one key, and all that a round has worked out about it before the guard is asked.
type service struct {
	key  Key
	kind Kind
	seen observed
	// memory is brought up to date with what is seen.
	memory Memory
	// fields holds those that are to follow a binding. It is empty for a service that is left alone.
	fields follow.TrackedFields

	// declared is nil for a service that our configuration lacks.
	declared *declared
	// excluded says why it is left alone, if it is.
	excluded string
	// resend marks the service that is picked for Input.Resend.
	resend bool
	// reverted says that its owner has undone a move since the last round.
	reverted  bool
	owner     owner
	inherited inheritance
	leftovers leftovers
	// staleFile names a file of Consul's that has an old address.
	staleFile string
	// goneAddress is its address if that has left the host, and it follows nothing.
	goneAddress netip.Addr
	// stranded holds the checks that have no definition, and are on a former address.
	stranded []string
	// staleChecks holds those that have had time to run since the move, and still name a former address.
	staleChecks []string
	// criticalChecks holds those that have turned critical on the address that they were moved to.
	criticalChecks []string
	// takenPorts holds those of every service's forwards, and notForwarded says what is in the way of its own.
	takenPorts   map[follow.Port]bool
	notForwarded string
	look         nextLook
}

// An inheritance is the node's address, for a service that has none of its own.
type inheritance struct {
	address netip.Addr
	// isStale says that it is a former address, and that nothing will be done about that.
	isStale bool
}

func (in *Input) newService(k Key, seen observed) *service {
	s := &service{key: k, seen: seen, memory: in.Memory[k]}
	if in.pinsHaveExpired(s.memory.Record) {
		s.memory.Record = Record{}
	}
	s.memory.Record.GoneSince, s.memory.MissingSince = time.Time{}, time.Time{}
	return s
}

func (s *service) question() follow.Question {
	return follow.Question{Fields: s.fields, WasSilent: s.memory.Silent, Answered: s.memory.Record.Answered, Forwarding: s.forwarding()}
}

// track works out which fields of s follow which binding.
func (in *Input) track(s *service) {
	if in.Settings.Declares(s.key) {
		in.trackDeclared(s, in.Settings.Declared[s.key.ID()])
	} else {
		in.trackOthers(s)
		in.trackLocalAddress(s)
		s.noteSidecarsChecker()
		in.findUndefined(s)
		in.findRevived(s)
	}
	in.markRebinding(s)
	s.stranded = in.strandedChecks(s)
	in.findStaleChecks(s)
	in.judgeChecks(s)
	s.memory.Excluded = s.excluded != ""
}

// trackOthers is for a service that somebody else registered, or that we declared once.
func (in *Input) trackOthers(s *service) {
	record := &s.memory.Record
	if in.fileIsBack(s) {
		record.CopyOf, record.Definition = "", nil
	}
	if record.Declared && s.isTakenOver() {
		*record = Record{}
	}
	if s.kind = s.kindOf(); s.kind == KindDeclared {
		s.leftovers.service = true
		return
	}

	fields, reverted := in.Host.Observed(in.withInherited(s), record.Ties, record.Unsure)
	s.staleFile = in.compareWithFiles(s, fields)
	record.Ties = fields.Ties(nil)
	// Only a write can make a remembered definition true again.
	record.Unsure = record.Unsure && len(fields) > 0 && s.seen.hasUnstoredCheck && record.Definition != nil
	s.reverted = reverted && s.kind != KindFile // Consul's reloading its own files is no revert
	record.Reverts = recentReverts(record.Reverts, s.reverted, in.Now)
	if reverted && s.memory.Retry.Failure == "" {
		s.memory.Retry = Retry{} // the last write did have its effect
	}

	if s.excluded = in.Settings.excludes(s.key, s.seen.have); s.excluded == "" {
		s.fields = fields
	} else {
		s.inherited.isStale = false
	}
}

func (s *service) kindOf() Kind {
	record := s.memory.Record
	isFilesCheck := s.key.IsCheck() && len(s.seen.checkFiles)+len(record.Made) > 0
	switch {
	case record.Declared:
		return KindDeclared
	case record.Proxied:
		return KindProxied
	case s.seen.source == fromFile || record.CopyOf != "" || isFilesCheck:
		return KindFile
	default:
		return KindAdopted
	}
}

// withInherited notes what s inherits, and returns its fields. With follow.inherited, the node's former address counts as its own.
func (in *Input) withInherited(s *service) []definition.Field {
	if !s.seen.have.InheritsAddress() {
		return s.seen.fields
	}
	node := in.Agent.Info.Address
	isFormer := in.Host.IsFormer(node)
	s.inherited = inheritance{node, isFormer && !in.Settings.Inherited}
	fields := slices.Clone(s.seen.fields)
	for i, f := range fields {
		if isFormer && in.Settings.Inherited && f.IsAddress() && f.Host == "" {
			fields[i].Addr = node
		}
	}
	return fields
}
