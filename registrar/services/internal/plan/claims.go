package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/follow"
)

// Nomad counts the ports in use for each address. So on a new address it gives out again the port of an allocation
// that we have moved there. This file decides which of the two keeps that port. The other gets a barrier.

// A Claim holds the ports that Nomad has given to one service of an allocation. It is zero for any other service.
type Claim struct {
	Name string `json:"name"`
	// Since is when the service was first seen.
	Since time.Time     `json:"since"`
	Ports []ClaimedPort `json:"ports"`
	// LastAt is set once the service is gone. It is where its task may still answer, since Nomad stops that afterwards.
	LastAt netip.AddrPort `json:"last_at,omitzero"`
}

// A ClaimedPort is a port on the address that Nomad chose, and the binding that takes it along.
type ClaimedPort struct {
	Binding string         `json:"binding"`
	On      netip.AddrPort `json:"on"`
}

// renewed returns the claim of a service that has these fields now.
func (c Claim) renewed(k Key, name string, fields follow.TrackedFields, now time.Time) Claim {
	next := Claim{Name: name, Since: cmp.Or(c.Since, now)}
	for _, f := range fields {
		for _, port := range f.Ports() {
			p := ClaimedPort{f.Binding, netip.AddrPortFrom(definition.ParseAddr(f.Origin), port)}
			if p.Binding != "" && p.On.IsValid() && !slices.Contains(next.Ports, p) {
				next.Ports = append(next.Ports, p)
			}
		}
	}
	if k.IsCheck() || AllocationOf(k.ID()) == "" || len(next.Ports) == 0 {
		return Claim{}
	}
	return next
}

// claimedAt is the time of a claim that a round is the first to see, as after an upgrade.
// Of two that it sees at once, the one that Nomad placed on a former address came first.
func (in *Input) claimedAt(fields follow.TrackedFields) time.Time {
	if len(fields) > 0 && in.Host.IsFormer(definition.ParseAddr(fields[0].Origin)) {
		return in.Now.Add(-time.Millisecond)
	}
	return in.Now
}

// claimWhenGone returns what stays of a claim when its service goes. A forward ends with its service, and so frees the port.
func (r Record) claimWhenGone() Claim {
	tie, c := r.Ties[definition.AddressPath], r.Claim
	if len(c.Ports) == 0 || !tie.At.IsValid() || !tie.Displaced() || len(r.Forwarding.Forwards) > 0 || r.Answered.On.IsValid() {
		return Claim{}
	}
	c.LastAt = netip.AddrPortFrom(tie.At, c.Ports[0].On.Port())
	return c
}

// lastQuestion asks the guard whether the task of a service that is gone still answers.
func (c Claim) lastQuestion() follow.Question {
	at := c.LastAt.Addr()
	field := definition.Field{Addr: at, Port: c.LastAt.Port(), Protocols: []netwatch.Protocol{netwatch.TCP, netwatch.UDP}}
	return follow.Question{Fields: follow.TrackedFields{{Field: field, Tie: follow.Tie{At: at, Origin: at.String()}, Goal: at}}, AsksGoal: true}
}

// afterLastLook ends the claim of a service that is gone, once its task has stopped. A task's own service is
// also gone while that task restarts, so its claim lasts for the whole pause.
func (in *Input) afterLastLook(k Key, r Record, guard follow.GuardResult) (_ Claim, look nextLook) {
	end := r.GoneSince.Add(taskRestartPause)
	switch {
	case !r.Claim.LastAt.IsValid():
		return r.Claim, look
	case !in.Now.Before(end), isGroups(k) && guard.Silent.IsValid():
		return Claim{}, look
	case isGroups(k):
		return r.Claim, look.by(in.Now.Add(time.Second))
	}
	return r.Claim, look.by(end)
}

// isStranded reports a workload that answers on an old address alone, or did until that went.
func (r Record) isStranded() bool { return r.Answered.On.IsValid() && len(r.Forwarding.Forwards) == 0 }

// Claims holds the claims of all services, by port.
type Claims map[uint16][]claimant

type claimant struct {
	ClaimedPort
	id         string
	claim      Claim
	isStranded bool
}

// ClaimsOf returns those that are remembered.
func ClaimsOf(memory map[Key]Memory) Claims {
	claims := Claims{}
	for k, m := range memory {
		claims.put(k, m.Record)
	}
	return claims
}

// put enters a service's claim. Any that it had before must have been dropped.
func (c Claims) put(k Key, r Record) {
	for _, p := range r.Claim.Ports {
		c[p.On.Port()] = append(c[p.On.Port()], claimant{p, k.ID(), r.Claim, r.isStranded()})
	}
}

// claims returns the claims as they are remembered, but for those of the services that have a newer record.
func (in *Input) claims(newer map[Key]Record) Claims {
	claims := Claims{}
	for k, m := range in.Memory {
		if _, isOutdated := newer[k]; !isOutdated {
			claims.put(k, m.Record)
		}
	}
	for k, r := range newer {
		claims.put(k, r)
	}
	return claims
}

// A Rival is a service of another allocation, to which Nomad has given the same port on another address.
type Rival struct {
	ID, Name string
	Port     uint16
}

// A rivalry is how a service stands towards its rivals.
type rivalry struct {
	// ports holds those of its own that a rival has too.
	ports []ClaimedPort
	// keeper is the rival that answers in its place, if one does.
	keeper Rival
}

// rivalry gives a port to the service that came first, unless that can't answer on the new address.
func (c Claims) rivalry(k Key, r Record) (found rivalry) {
	for _, own := range r.Claim.Ports {
		for _, other := range c[own.On.Port()] {
			isPredecessor := other.claim.LastAt.IsValid() && other.claim.Name == r.Claim.Name
			if other.Binding != own.Binding || other.On == own.On || AllocationOf(other.id) == AllocationOf(k.ID()) || isPredecessor {
				continue
			}
			found.ports = append(found.ports, own)
			cameFirst := cmp.Or(other.claim.Since.Compare(r.Claim.Since), cmp.Compare(other.id, k.ID())) < 0
			isCutOff := r.isStranded() && r.Answered.Lost
			if !other.isStranded && (cameFirst || isCutOff) && (found.keeper.ID == "" || other.id < found.keeper.ID) {
				found.keeper = Rival{other.id, other.claim.Name, own.On.Port()}
			}
		}
	}
	return found
}

// shared tells the guard on which ports a rival may be the one that answers.
func (r rivalry) shared(record Record, fields follow.TrackedFields) (shared []follow.SharedPort) {
	for _, f := range fields {
		for _, p := range r.ports {
			if p.Binding == f.Binding && p.On.Addr() != f.Goal {
				shared = append(shared, follow.SharedPort{At: netip.AddrPortFrom(f.Goal, p.On.Port()), Home: p.On, OnlyAtHome: record.isStranded()})
			}
		}
	}
	return shared
}

// portBarrierPrefix begins the ID of the barrier on a service whose port a rival keeps.
const portBarrierPrefix = definition.BarrierPrefix + "port:"

// portBarrier returns that barrier. With the service's own token, the agent syncs the two in one request.
func portBarrier(s definition.Service, keeper Rival) definition.Check {
	why := fmt.Sprintf("Port %d on this address leads to the service %s of the allocation %s, so clients would reach that. "+
		"readdress removes this check when that allocation ends.", keeper.Port, keeper.Name, AllocationOf(keeper.ID))
	return definition.Check{ID: portBarrierPrefix + s.ID, ServiceID: s.ID, Token: s.Token, Body: definition.Body{
		"Name": fmt.Sprintf("Port %d belongs to %s", keeper.Port, keeper.Name), "Notes": why, "TTL": "87600h", "Status": "critical",
	}}
}

// A Barrier is one that a round is to put up, or to take away.
type Barrier struct {
	Key   Key
	Check definition.Check
	// Keeper is zero for a barrier that is to go.
	Keeper Rival
}

// withBarriers settles the rivalries by what this round has found, and compares that with the barriers that the agent has.
func (in *Input) withBarriers(result Result) Result {
	records := make(map[Key]Record, len(result.Decisions))
	for _, d := range result.Decisions {
		records[d.Key] = d.Memory.Record
	}
	claims := in.claims(records)
	for i := range result.Decisions {
		d := &result.Decisions[i]
		if d.in == nil || d.Key.IsCheck() {
			continue
		}
		s, isUp := d.service, in.Agent.Barriers[portBarrierPrefix+d.Key.ID()]
		if isUp || !s.owner.contests { // a Nomad that calls Consul directly would see a new one
			d.keeper = claims.rivalry(d.Key, d.Memory.Record).keeper
		}
		if isUp != (d.keeper != Rival{}) {
			result.Barriers = append(result.Barriers, Barrier{d.Key, portBarrier(s.have, d.keeper), d.keeper})
		}
	}
	return result
}
