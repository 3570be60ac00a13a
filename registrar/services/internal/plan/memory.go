package plan

import (
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A Memory is all that is remembered of one key. Its maps, slices and pointers are replaced, never changed.
type Memory struct {
	// Record is stored. The rest lasts as long as the process.
	Record Record

	// Statuses holds the service's, and then its sidecar's.
	Statuses []Status
	// Watch is set while a workload could overturn the guard's result.
	Watch *Watch
	// Hold is the guard's, in the last round.
	Hold  follow.Hold
	Retry Retry
	View  View

	// Registered is set once this process has registered a declared service.
	Registered bool
	// Excluded is set while the service is to be left alone.
	Excluded bool
	// MayBeSilent is set until something is seen to answer where the service was moved.
	MayBeSilent bool
	// SlowSince says since when an allocation's port has been slow to answer on its new address.
	SlowSince time.Time
	// StartsBy is until when a workload that does not answer is expected to start.
	StartsBy time.Time
	// Outlived holds, for each check, the change after which it was seen to pass.
	Outlived map[string]time.Time
	// DeletedBy is from when on Consul may delete it, while a change makes its checks fail.
	DeletedBy time.Time
	// AwaitsAddress is set while it has lost its address and has no new one, unless it was unhealthy before.
	AwaitsAddress bool
	// BehindSince says since when the output of one of its checks has named an address that the service has left.
	BehindSince time.Time
	// Unreadable is set once a definition was not found. The first time, its owner may have been writing it.
	Unreadable bool
	// These say since when the agent has not listed it, and its file has not defined it.
	MissingSince, UndefinedSince time.Time
	// Revived holds the files of what our last write brought back, though its owner had just removed it.
	Revived []stored.Stamp
	// WrittenAt is when the agent took that write.
	WrittenAt time.Time
}

// A Record is what is stored about one key. A new field must be left out of the JSON when it is zero.
type Record struct {
	Ties     follow.Ties `json:"ties,omitempty"`
	Declared bool        `json:"declared,omitempty"`
	Proxied  bool        `json:"proxied,omitempty"`
	// CopyOf is the file of Consul's that we have registered a copy from.
	CopyOf string `json:"copy_of,omitempty"`
	// Made holds the checks that exist because we registered them, each with the file that it is a copy from, if any.
	Made map[string]string `json:"made,omitempty"`
	// Definition is what was last registered through us. It is not kept for an adopted service.
	Definition *definition.Service `json:"definition,omitempty"`
	// Unsure says that a write of ours may have been carried out without our knowing.
	Unsure bool `json:"unsure,omitempty"`
	// Reverts holds the times at which its owner undid a move.
	Reverts []time.Time `json:"reverts,omitempty"`
	// Local is its owner's address for it, if that was seen on this host.
	Local LocalAddress `json:"local,omitzero"`
	// SidecarHadTCP says that the first check of its sidecar has been a TCP check since we last removed that.
	SidecarHadTCP bool `json:"sidecar_had_tcp,omitempty"`
	// Rebind is the last move that its sidecar or gateway has yet to follow.
	Rebind Rebind `json:"rebind,omitzero"`
	// Answered is where it answers while it is held, and where it did if a move or the end of a forward has cut it off.
	Answered follow.Answered `json:"answered,omitzero"`
	// Checks holds those that are healthy, or were until a change.
	Checks map[string]CheckRecord `json:"checks,omitempty"`
	// Doubted is its address while it may be registered for that address's next holder.
	Doubted netip.Addr `json:"doubted,omitzero"`
	// Forwarding holds its forwards, and where its published ports lead.
	Forwarding forward.Memory `json:"forwarding,omitzero"`
	// Claim holds its ports, if it is a service of an allocation.
	Claim Claim `json:"claim,omitzero"`
	// GoneSince is set for a service that is gone, of which little is kept: see Memory.Gone.
	GoneSince time.Time `json:"gone_since,omitzero"`
}

// IsLive reports the record of something that the agent is thought to have.
func (r Record) IsLive() bool {
	return r.GoneSince.IsZero() && (len(r.Ties)+len(r.Made)+len(r.Checks) > 0 || r.Definition != nil || r.Declared || r.Local.Address.IsValid())
}

// CheckIDs returns the checks that were last registered through us.
func (r Record) CheckIDs() (ids []string) {
	if r.Definition != nil {
		for _, c := range r.Definition.AllChecks() {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// check returns a check as it was last registered through us.
func (r Record) check(id string) (definition.Check, bool) {
	if r.Definition == nil {
		return definition.Check{}, false
	}
	return r.Definition.Check(id)
}

// describing returns the remembered definition, if it is still that of live.
func (r Record) describing(live definition.Service) (found definition.Service, ok bool) {
	if r.Definition == nil {
		return found, false
	}
	found = r.Definition.Following(live)
	return found, fits(found, live)
}

// Afresh gives m a new chance, as a new address or a reload deserves.
func (m Memory) Afresh(newAddress bool) Memory {
	m.Retry = Retry{}
	if newAddress {
		m.Record.Reverts = nil
	}
	return m
}

// How long a service that does not answer is expected to start: after its
// owner has registered it, as Nomad does before the task, and after a move.
const (
	startsAfterRegistration = 5 * time.Minute
	startsAfterMove         = 10 * time.Second
)

// A Watch is a result of the guard's that a workload could overturn, by opening or closing a port.
type Watch struct {
	Question follow.Question
	Hold     follow.Hold
}

func watchOf(q follow.Question, guard follow.GuardResult) *Watch {
	if !guard.Watch {
		return nil
	}
	q.AsksGoal, q.Answered = false, guard.Answered
	return &Watch{q, guard.Hold}
}

// IsOverturnedBy reports that the guard now says something else, which calls for a round.
func (w *Watch) IsOverturnedBy(now follow.GuardResult) bool {
	return now.Hold != w.Hold && !now.Hold.Unknown || !now.Watch
}

// IsWatchedClosely is false for a service that may well stay down. That is
// looked for less often, and between syncs in the socket table only.
func (m Memory) IsWatchedClosely(now time.Time) bool {
	return m.Watch.Hold != follow.Hold{} || now.Before(m.StartsBy)
}
