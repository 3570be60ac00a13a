package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// strandedChecks finds the checks that should have moved, and can't. With no
// definition to go by, a check's last output is the only word on its target.
func (in *Input) strandedChecks(s *service) (ids []string) {
	for _, c := range s.seen.undefinedChecks {
		if in.isBehind(s, targetIn(c.Output)) || c.Output == "" && s.memory.Record.Ties.Displaced() {
			ids = append(ids, c.CheckID)
		}
	}
	return ids
}

// isBehind reports a former address that s has left.
func (in *Input) isBehind(s *service, addr netip.Addr) bool {
	return in.Host.IsFormer(addr) && !slices.ContainsFunc(s.fields, func(f follow.TrackedField) bool { return f.At == addr })
}

// CheckStale is the code of the problem that a check of a moved service still reaches for a former address. The registrar exports it.
const CheckStale = "check_stale"

// findStaleChecks finds what no definition shows: a script or a host name that leads
// to the old address, or a checker that the agent has left running there.
func (in *Input) findStaleChecks(s *service) {
	since := later(cmp.Or(s.memory.BehindSince, in.Now), s.memory.WrittenAt)
	s.memory.BehindSince = time.Time{}
	for _, live := range s.seen.checks {
		// The output of these is another check's, or whatever the workload likes.
		isHearsay := (live.Type == "ttl" || live.Type == "alias") && !isFromTCPCheck(live.Output)
		if len(s.fields) == 0 || isHearsay || !in.isBehind(s, targetIn(live.Output)) || slices.Contains(s.stranded, live.CheckID) {
			continue
		}
		s.memory.BehindSince = since
		c, _ := s.seen.have.Check(live.CheckID)
		if due := since.Add(c.RunsWithin()); in.Now.Before(due) { // a move leaves the last output in place
			s.look.by(due)
		} else {
			s.staleChecks = append(s.staleChecks, fmt.Sprintf("%s of %s (on %s)", live.CheckID, s.key.ID(), targetIn(live.Output)))
		}
	}
}

func (r *Round) diagnoseStaleChecks(d *Diagnosis) {
	var stale []string
	for _, s := range r.services {
		stale = append(stale, s.staleChecks...)
	}
	if len(stale) > 0 {
		d.problem(CheckStale, "correct the script or host name that leads there; if there is none, remove the check and register it again, or run `consul reload`",
			"these checks have had time to run since their service moved, and their output still names the old address: %s", some(stale))
	}
}

func isFromTCPCheck(output string) bool {
	return strings.HasPrefix(output, "TCP connect ") || strings.HasPrefix(output, "dial tcp ")
}

// targetIn returns the first address in what the agent says of a check, before the workload's own answer.
func targetIn(output string) netip.Addr {
	output, _, _ = strings.Cut(output, "Output:")
	for word := range strings.FieldsFuncSeq(output, func(r rune) bool { return strings.ContainsRune(" \n/\"@", r) }) {
		word = strings.TrimSuffix(word, ":")
		if at, err := netip.ParseAddrPort(word); err == nil {
			return at.Addr().Unmap()
		}
		if addr := definition.ParseAddr(strings.Trim(word, "[]")); addr.IsValid() {
			return addr
		}
	}
	return netip.Addr{}
}

func (in *Input) strandedCure() string {
	switch err := in.Agent.Persisted.Err; {
	case in.Agent.StoresNothing():
		return "an agent in -dev mode stores none, so have the owner register them again, or through the proxy"
	case err != nil:
		return fmt.Sprintf("Consul's data_dir can't all be read (%v); %s", err, in.dataDirCure())
	default:
		return "if they come from Consul's own files, name that folder in consul.config_dirs, or else have the owner register them again"
	}
}
