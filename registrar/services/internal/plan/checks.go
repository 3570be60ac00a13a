package plan

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A change of address, or a restart of the agent, can leave a check failing that was healthy. This file finds where it has.

const (
	passing  = "passing"
	critical = "critical"
)

// runsWithinUnknown is how long a check is given for a result when its definition, and so its interval, can't be found.
const runsWithinUnknown = 5 * time.Minute

// A CheckRecord is what is stored of a check that is healthy, or was until a change.
type CheckRecord struct {
	// Status is the last that it had while it was neither critical nor Harmed.
	Status string `json:"status"`
	// Harmed says that it has been worse than that ever since a change.
	Harmed bool     `json:"harmed,omitempty"`
	Early  EarlyRun `json:"early,omitzero"`
}

// isBetterThan counts a warning as a loss too: many clients ask for passing instances only.
func (r CheckRecord) isBetterThan(live consul.Check) bool {
	return r.Status != "" && live.Status == critical || r.Status == passing && live.Status != passing
}

// A CheckAt is a check, and the address that its output names.
type CheckAt struct {
	ID string
	At netip.Addr
}

// checkFindings is what a service's checks say.
type checkFindings struct {
	// stranded holds those that have no definition, and are on a former address.
	stranded []string
	// stale holds those that have had time to run since the move, and still name a former address.
	stale []CheckAt
	// notRun holds those that were healthy, and have had no result since we restarted the agent.
	notRun []string
	// areAwaited says that some have yet to show whether they have outlived the last change.
	areAwaited bool
	look       nextLook
}

// assessChecks also returns the service's memory, with what is to be remembered of its checks.
func (in *Input) assessChecks(t tracked, changedAt time.Time) (checkFindings, Memory) {
	found, m := checkFindings{stranded: in.strandedChecks(t)}, t.memory
	found.stale, m.BehindSince, found.look = in.staleChecks(t, found.stranded)

	records, outlived := map[string]CheckRecord{}, map[string]time.Time{}
	for id, record := range m.Record.Checks {
		_, isListed := t.listing(id)
		_, isStored := in.Agent.Persisted.Checks[id]
		_, isInFile := in.Agent.Files.Checks[id]
		if !isListed && (isStored || isInFile || in.mayHideChecks()) { // with a file, the agent is reloading
			records[id] = record
		}
	}
	for _, live := range t.listed {
		id := live.CheckID
		record, wasHealthy := m.Record.Checks[id]
		// A check that is first seen in the round after a change may be older than that.
		isAwaited := !changedAt.Equal(in.Outlived) && !changedAt.Equal(m.Outlived[id]) && (wasHealthy || in.Overview.At.Before(changedAt))
		due := t.resultsDue(id, changedAt)

		switch {
		// A request to the old address may still have been in flight, and its failure then overwrites a result from the new one.
		case record.isBetterThan(live) && (isAwaited || record.Harmed || in.ranOnLostAddress(live)):
			records[id] = CheckRecord{record.Status, true, record.Early}
			found.look = found.look.by(in.backingOff(changedAt))
			if !in.hasRun(live) && changedAt.Equal(in.RestartedAt) && in.Now.Before(due) {
				found.notRun = append(found.notRun, id)
			}
		case live.Status == critical:
			if record.Early.Own != 0 {
				records[id] = CheckRecord{Status: record.Status, Early: record.Early} // so that it gets its own interval back
			}
		case isAwaited && in.Now.Before(due) && (in.mayBeReset(t) || !in.hasPassedSince(changedAt, t, live)):
			records[id] = CheckRecord{Status: live.Status, Early: record.Early}
			found.areAwaited, found.look = true, found.look.by(due).by(in.backingOff(changedAt))
		default:
			records[id], outlived[id] = CheckRecord{Status: live.Status, Early: record.Early}, changedAt
			if record.Early.Since.After(changedAt) { // for such a late failure
				found.look = found.look.by(in.backingOff(changedAt))
			}
		}
	}
	m.Record.Checks, m.Outlived = nilIfEmpty(records), nilIfEmpty(outlived)
	return found, m
}

// mayHideChecks is for an agent with ACLs that has yet to join. Until it can look a token up, it lists nothing.
func (in *Input) mayHideChecks() bool { return in.Agent.InfoErr != nil }

func nilIfEmpty[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return m
}

// resultsDue returns by when a check has run since a change. It is a whole second, so that many checks share a round.
func (t tracked) resultsDue(id string, changedAt time.Time) time.Time {
	within := runsWithinUnknown
	if c, isDefined := t.have.Check(id); isDefined {
		within = c.RunsWithin()
	}
	return later(changedAt, t.memory.WrittenAt).Add(within + time.Second).Truncate(time.Second)
}

// backingOff returns the next of the times 1, 2, 4, 8 and 16 s after a change, or zero after those. The syncs then take over.
func (in *Input) backingOff(changedAt time.Time) time.Time {
	for after := time.Second; after <= 16*time.Second; after *= 2 {
		if changedAt.Add(after).After(in.Now) {
			return changedAt.Add(after)
		}
	}
	return time.Time{}
}

// hasPassedSince reports a healthy check whose result must be newer than the change: it names the
// address that the change brought, or the change was a restart, which clears all results.
func (in *Input) hasPassedSince(changedAt time.Time, t tracked, live consul.Check) bool {
	field, follows := t.checkField(live.CheckID)
	isNewer := changedAt.Equal(in.RestartedAt) || changedAt.Equal(in.Host.Entry(field.At).TakenAt)
	return follows && isNewer && field.At == field.Goal && targetIn(live.Output) == field.At && in.Host.Network.Works(field.At)
}

// harmedChecks returns those that have been failing ever since a change.
func (r Record) harmedChecks() (ids []string) {
	for id, c := range r.Checks {
		if c.Harmed {
			ids = append(ids, id)
		}
	}
	return ids
}

// checkField returns the tracked field that is a check's target.
func (t tracked) checkField(id string) (follow.TrackedField, bool) {
	at := slices.IndexFunc(t.fields, func(f follow.TrackedField) bool { return strings.Contains(f.Path, "Check["+id+"].") })
	if at < 0 {
		return follow.TrackedField{}, false
	}
	return t.fields[at], true
}

// WithHealthy returns m once a check has been seen healthy outside a round, just before a restart of the agent.
func (m Memory) WithHealthy(live consul.Check) Memory {
	record := m.Record.Checks[live.CheckID]
	if live.Status != critical && !record.isBetterThan(live) {
		m.Record.Checks = with(m.Record.Checks, live.CheckID, CheckRecord{Status: live.Status, Early: record.Early})
	}
	return m
}

// StatusBefore returns the status that a check had before the agent's restart, if it has not yet run where it belongs. It is otherwise "".
func (p Past) StatusBefore(k Key, live consul.Check) string {
	if p.hasRun(live) {
		return ""
	}
	return p.Memory[k].Record.Checks[live.CheckID].Status
}

// hasRun is false for a check that is critical only since the agent has just started. It then has the
// output that it had when it was last registered: none, a success, or a failure on an address that has gone.
func (p Past) hasRun(live consul.Check) bool {
	if live.Status != critical || live.Type == "ttl" { // a restart keeps a TTL's status, whose output may well be empty
		return true
	}
	return live.Output != "" && !healthyOutput.MatchString(live.Output) && !p.ranOnLostAddress(live)
}

func (p Past) ranOnLostAddress(live consul.Check) bool {
	target := targetIn(live.Output)
	return p.Host.IsFormer(target) && !p.Host.Network.Works(target)
}
