package agents

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

// UnmarshalJSON also reads the earlier versions.
func (m *Memory) UnmarshalJSON(data []byte) error {
	type present Memory
	var header struct{ Version int }
	if err := json.Unmarshal(data, &header); err != nil || header.Version > 2 {
		return json.Unmarshal(data, (*present)(m))
	}
	if header.Version == 2 { // all that version 3 has kept is where it was
		var old version2
		err := errors.Join(json.Unmarshal(data, (*present)(m)), json.Unmarshal(data, &old))
		old.addTo(m)
		return err
	}
	var old version1
	err := json.Unmarshal(data, &old)
	*m = old.migrated()
	return err
}

// version2 stored the phase of a move.
type version2 struct {
	Known struct {
		HealthIndex uint64 `json:"health_index"`
		JoinIndex   uint64 `json:"join_index"`
	}
	Consul, Nomad struct {
		State       phasedState
		MayHoldTurn bool `json:"may_hold_turn"`
	}
}

type phasedState struct {
	Phase        string
	Since, Began time.Time
	Move         restart.Move
	Instance     uint32
	Before       restart.Indexes
	Goodbye      restart.Goodbye
	Failure      problem.Problem
	IsFutile     bool `json:"is_futile"`
	Took         time.Duration
}

func (v version2) addTo(m *Memory) {
	m.Consul.Restart, m.Nomad.Restart = v.Consul.State.migrated(), v.Nomad.State.migrated()
	m.MayHoldTurn = v.Consul.MayHoldTurn
	if r := &m.Consul.Restart; !r.AcceptedOn.IsValid() {
		r.AcceptedOn, r.AcceptedAs = m.Known.Agent.Address, restart.Indexes{Health: v.Known.HealthIndex, Join: v.Known.JoinIndex}
	}
}

func (s phasedState) migrated() restart.Memory {
	m := restart.Memory{Move: s.Move, Goodbye: s.Goodbye, Failure: s.Failure, IsFutile: s.IsFutile, Took: s.Took}
	if s.Phase == "" || s.Began.IsZero() { // the agent has not been touched
		return m
	}
	m.IsUnsettled, m.Began, m.AcceptedOn, m.AcceptedAs = true, s.Began, s.Move.From, s.Before
	switch s.Phase {
	case "joining", "refused":
		m.IsArriving = true
		return m
	case "syncing":
		m.IsArriving, m.Began, m.AcceptedOn = true, time.Time{}, s.Move.To
		return m
	case "leaving":
		m.Debt = restart.OwesGoodbye
	case "holding":
		m.Debt, m.HeldUntil = restart.OwesStart, s.Since.Add(restart.HoldTime(s.Goodbye))
	default:
		m.Debt, m.IsRolledBack = restart.OwesStart, s.Phase == "rolling_back"
	}
	if m.Replaces = s.Instance; s.IsFutile {
		m.Debt, m.Replaces, m.Began = restart.NoDebt, 0, time.Time{}
	}
	return m
}

type version1 struct {
	History map[netip.Addr]struct{ Binding, Link string }
	Known   struct {
		Agent struct {
			Node        string
			IsServer    bool   `json:"is_server"`
			GossipPort  uint16 `json:"gossip_port"`
			SaysGoodbye bool   `json:"says_goodbye"`
			// Addresses has words under each key, and an object of such under "addresses".
			Addresses map[consul.Key]json.RawMessage
		}
		Servers     []consul.Member
		HealthIndex uint64 `json:"health_index"`
	}
	File, Removed string
	Attempt       struct {
		From, To  netip.Addr
		OutSince  time.Time `json:"out_since"`
		Began, At time.Time
		Owed      bool
	}
}

func (v version1) migrated() Memory {
	old := v.Known.Agent
	agent := consul.Info{
		Node: old.Node, IsServer: old.IsServer, GossipPort: old.GossipPort, LeavesOnTerm: old.SaysGoodbye,
		Addresses: map[consul.Key][]netip.Addr{},
	}
	words := map[consul.Key]string{}
	for key, raw := range old.Addresses {
		var text string
		var block map[consul.Key]string
		if json.Unmarshal(raw, &text) == nil {
			words[key] = text
		} else if json.Unmarshal(raw, &block) == nil {
			for name, text := range block {
				words[key+"."+name] = text
			}
		}
	}
	for key, text := range words {
		for word := range strings.FieldsSeq(text) {
			if addr, err := netip.ParseAddr(word); err == nil {
				agent.Addresses[key] = append(agent.Addresses[key], addr)
			}
		}
	}
	agent.Address = agent.AddressOf(consul.AdvertiseAddr)
	agent.Listeners = []netip.AddrPort{netip.AddrPortFrom(agent.AddressOf(consul.SerfLAN), agent.GossipPort)}

	m := Memory{
		Known:  cluster.Known{Agent: agent, Others: cluster.Others{Members: v.Known.Servers}},
		Consul: AgentMemory{Notes: Notes{File: v.File, Removed: v.Removed}}, Bindings: map[netip.Addr]string{},
	}
	for addr, entry := range v.History {
		if entry.Link != "" && len(agent.KeysOf(addr)) > 0 {
			m.Bindings[addr] = entry.Binding
		}
	}
	r := &m.Consul.Restart
	r.AcceptedOn, r.AcceptedAs.Health = agent.Address, v.Known.HealthIndex
	if a := v.Attempt; a.Owed {
		r.Move = restart.Move{From: a.From, To: a.To, Changes: map[netip.Addr]netip.Addr{a.From: a.To}, OutSince: a.OutSince}
		r.Debt, r.IsUnsettled, r.Began = restart.OwesStart, true, a.Began
	}
	return m
}
