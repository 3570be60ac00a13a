package agents

import (
	"net/netip"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/restart"
)

const (
	// MemoryFile is in the state folder.
	MemoryFile = "agent.json"
	// MemoryVersion is that file's format.
	MemoryVersion = 3
)

// Memory is what lets a daemon that has just started move an agent that hangs, and pay what the last one owed. It holds no token.
type Memory struct {
	Version int           `json:"version"`
	Known   cluster.Known `json:"known,omitzero"`
	Consul  AgentMemory   `json:"consul,omitzero"`
	Cover   CoverMemory   `json:"cover,omitzero"`
	// MayHoldTurn says that consul.TurnKey may be ours.
	MayHoldTurn bool `json:"may_hold_turn,omitempty"`

	KnownOfNomad NomadKnown  `json:"known_of_nomad,omitzero"`
	Nomad        AgentMemory `json:"nomad,omitzero"`
	// Superseded holds the IDs of the services that Nomad had registered for itself before our restart.
	Superseded []string `json:"superseded,omitempty"`

	// Bindings holds the binding of each of the agent's addresses. It only serves to rebuild a history that was damaged.
	Bindings map[netip.Addr]string `json:"bindings,omitempty"`
}

// AgentMemory is what is stored of either agent.
type AgentMemory struct {
	Restart restart.Memory `json:"restart,omitzero"`
	Notes
}

// Notes is what we have done to an agent.
type Notes struct {
	// File is the address file that we have written, and Removed the last one that we have deleted.
	File    string `json:"file,omitempty"`
	Removed string `json:"removed,omitempty"`
	// Named holds the addresses that the agent's own config spells out.
	Named []netip.Addr `json:"named,omitempty"`
	// PutOn holds the addresses that our last move gave the agent. FollowedBackAt is when it last left a stand-in that still worked.
	PutOn          []netip.Addr `json:"put_on,omitempty"`
	FollowedBackAt time.Time    `json:"followed_back_at,omitzero"`
	// ProvenCommand is the hash of the last restart command that has worked. The command itself may hold a secret.
	ProvenCommand string `json:"proven_command,omitempty"`
}

// Recall returns h with the agent's addresses in it.
func (m Memory) Recall(h binder.History, now time.Time) binder.History {
	for addr, binding := range m.Bindings {
		if !h.Knows(addr) {
			h = h.Recall(binding, addr, now)
		}
	}
	return h
}

func (s *state) memory() Memory {
	c, n := &s.consul, &s.nomad
	m := Memory{
		Version: MemoryVersion, Bindings: map[netip.Addr]string{},
		Known: c.known, Consul: AgentMemory{c.Memory, c.Notes}, Cover: c.cover, MayHoldTurn: c.mayHoldTurn,
		KnownOfNomad: n.known, Nomad: AgentMemory{n.Memory, n.Notes}, Superseded: n.superseded,
	}
	for _, addr := range c.place.all {
		if s.follows(addr) && !s.Host.Entry(addr).Since.IsZero() {
			m.Bindings[addr], _ = s.Host.Holder(addr)
		}
	}
	return m
}

// save does what it can. A full disk is no reason to leave the agent stranded.
func (l *Loop) save() { l.state.saveErr = l.opts.Save(l.state.memory()) }
