package plan

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// With no definition to go by, or with a script or a host name in it, a check's last output is the only word on its target.

// strandedChecks finds the checks that should have moved, and can't.
func (in *Input) strandedChecks(t tracked) (ids []string) {
	for _, c := range t.undefinedChecks {
		if in.isBehind(t, targetIn(c.Output)) || c.Output == "" && t.memory.Record.Ties.Displaced() {
			ids = append(ids, c.CheckID)
		}
	}
	return ids
}

// isBehind reports a former address that t has left.
func (in *Input) isBehind(t tracked, addr netip.Addr) bool {
	return in.Host.IsFormer(addr) && !slices.ContainsFunc(t.fields, func(f follow.TrackedField) bool { return f.At == addr })
}

// staleChecks finds a script or a host name that leads to the old address, or a checker that the
// agent has left running there. It also returns the next Memory.BehindSince.
func (in *Input) staleChecks(t tracked, stranded []string) (stale []CheckAt, behindSince time.Time, look nextLook) {
	for _, live := range t.listed {
		// The output of these is another check's, or whatever the workload likes.
		isHearsay := (live.Type == "ttl" || live.Type == "alias") && !isFromTCPCheck(live.Output)
		target := targetIn(live.Output)
		if len(t.fields) == 0 || isHearsay || !in.isBehind(t, target) || slices.Contains(stranded, live.CheckID) {
			continue
		}
		behindSince = later(cmp.Or(t.memory.BehindSince, in.Now), t.memory.WrittenAt)
		c, _ := t.have.Check(live.CheckID)
		if due := behindSince.Add(c.RunsWithin()); in.Now.Before(due) { // a move leaves the last output in place
			look = look.by(due)
		} else {
			stale = append(stale, CheckAt{live.CheckID, target})
		}
	}
	return stale, behindSince, look
}

// healthyOutput matches what the agent says of an HTTP, TCP, UDP or gRPC check that has not failed.
var healthyOutput = regexp.MustCompile(`^HTTP \S+ \S+: (2\d\d|429) |^(TCP|TCP\+TLS|UDP|gRPC) .*: [Ss]uccess$`)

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
