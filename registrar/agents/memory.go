package agents

import (
	"encoding/json"
	"net/netip"
	"strings"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents/cluster"
	"github.com/readdress/readdress/registrar/agents/mover"
	"github.com/readdress/readdress/registrar/agents/restart"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/nomad"
)

const (
	// MemoryFile is in the state folder.
	MemoryFile    = "agent.json"
	MemoryVersion = 2
)

// Memory is what lets a daemon that has just started move an agent that hangs. It holds no token.
type Memory struct {
	Version int           `json:"version"`
	Known   cluster.Known `json:"known,omitzero"`
	Consul  mover.Memory  `json:"consul,omitzero"`

	KnownOfNomad nomad.Known  `json:"known_of_nomad,omitzero"`
	Nomad        mover.Memory `json:"nomad,omitzero"`
	// Bindings holds the binding of each of the agent's addresses. It only serves to rebuild a history that was damaged.
	Bindings map[netip.Addr]string `json:"bindings,omitempty"`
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

func (n *Node) memory() Memory {
	known, _ := n.watcher.Known()
	m := Memory{Version: MemoryVersion, Known: known, Consul: n.consul.Memory(), Nomad: n.nomad.Memory(), Bindings: map[netip.Addr]string{}}
	m.KnownOfNomad, _ = n.nomadWatcher.Known()
	host := n.input.Load().Host
	for _, addrs := range known.Agent.Addresses {
		for _, addr := range addrs {
			if host.Follows(addr) && !host.Entry(addr).Since.IsZero() {
				m.Bindings[addr], _ = host.Holder(addr)
			}
		}
	}
	return m
}

// UnmarshalJSON also reads version 1.
func (m *Memory) UnmarshalJSON(data []byte) error {
	type present Memory
	var header struct{ Version int }
	if err := json.Unmarshal(data, &header); err != nil || header.Version > 1 {
		return json.Unmarshal(data, (*present)(m))
	}
	var old version1
	err := json.Unmarshal(data, &old)
	*m = old.migrated()
	return err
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
		Known:  cluster.Known{Agent: agent, Members: v.Known.Servers, HealthIndex: v.Known.HealthIndex},
		Consul: mover.Memory{File: v.File, Removed: v.Removed}, Bindings: map[netip.Addr]string{},
	}
	for addr, entry := range v.History {
		if entry.Link != "" && len(agent.KeysOf(addr)) > 0 {
			m.Bindings[addr] = entry.Binding
		}
	}
	if a := v.Attempt; a.Owed {
		move := restart.Move{From: a.From, To: a.To, Changes: map[netip.Addr]netip.Addr{a.From: a.To}, OutSince: a.OutSince}
		m.Consul.State = restart.State{Phase: restart.Starting, Since: a.At, Move: move, Began: a.Began, StartedAt: a.At}
	}
	return m
}
