package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// nomadSilence is two of Nomad's sync periods, and a margin.
const nomadSilence = 75 * time.Second

// NomadCaller stands for Nomad among an address's callers. Its User-Agent is that of any Go program.
const NomadCaller = "nomad"

// IsNomads reports the ID of a service or check that Nomad has registered.
func IsNomads(id string) bool { return strings.HasPrefix(id, "_nomad-") }

// AllocationOf returns the allocation that Nomad has put in a service's ID, or "". It goes into a command, so it must be a UUID.
func AllocationOf(id string) string {
	const length = 36
	rest, isTasks := strings.CutPrefix(id, "_nomad-task-")
	if !isTasks || len(rest) <= length || strings.Count(rest[:length], "-") != 4 || strings.Trim(rest[:length], "0123456789abcdef-") != "" {
		return ""
	}
	return rest[:length]
}

// isGroups reports a service of a task group, and not of one task.
func isGroups(k Key) bool { return strings.Contains(k.ID(), AllocationOf(k.ID())+"-group-") }

// isNomadServers reports a service that may be another process's than the tasks' are.
func isNomadServers(id string) bool { return strings.HasPrefix(id, "_nomad-server-") }

// IsNomadClients reports a service whose registration shows which way the tasks' Nomad goes.
func IsNomadClients(id string) bool { return IsNomads(id) && !isNomadServers(id) }

// PromptsNomad reports a service that only waits for Nomad to show itself, and that Nomad registers again if it looks outdated.
func (m Memory) PromptsNomad(id string) bool {
	isSidecar := ServiceKey(id).Family() != ServiceKey(id)
	return IsNomadClients(id) && !isSidecar && len(m.Statuses) > 0 && m.Statuses[0].State == Contested
}

// Nomad says when Nomad was seen to use the proxy. Only while it does may its
// services be moved: one revert by Nomad can end a maintenance.
type Nomad struct {
	// Since and Last bound the present spell of sightings.
	Since, Last time.Time
	// Word is what Nomad's own API says.
	Word NomadsWord
}

// A NomadsWord is where Nomad's client says that it calls Consul.
type NomadsWord int

// Nomad is asked only where there is a nomad block.
const (
	NomadHasNotSaid NomadsWord = iota
	NomadCallsProxy
	NomadCallsConsul
)

// Saying returns n once Nomad has said something new. Its word is older than a registration that
// comes through the proxy afterwards, so that still counts as a sighting.
func (n Nomad) Saying(word NomadsWord, now time.Time) Nomad {
	switch {
	case word == NomadCallsConsul:
		n = Nomad{}
	case word == NomadCallsProxy, n.Word == NomadCallsProxy:
		n = n.SeenAt(now)
	}
	n.Word = word
	return n
}

// UsesProxy is false for the zero value.
func (n Nomad) UsesProxy() bool { return !n.Last.IsZero() }

// SeenAt returns n after another sighting.
func (n Nomad) SeenAt(now time.Time) Nomad { return Nomad{cmp.Or(n.Since, now), now, n.Word} }

// Lost returns n once the sightings count no more.
func (n Nomad) Lost() Nomad {
	if n.Word == NomadCallsProxy {
		return n
	}
	return Nomad{Word: n.Word}
}

// lapse returns when silence ends the trust in Nomad. It is zero if it does not.
func (n Nomad) lapse() time.Time {
	if !n.UsesProxy() || n.Word == NomadCallsProxy {
		return time.Time{}
	}
	return n.Last.Add(nomadSilence)
}

// losesNomad reports that a Nomad which used the proxy has fallen silent, or has written past it.
func (in *Input) losesNomad(services []tracked) bool {
	if in.Nomad.lapse().IsZero() {
		return false
	}
	return in.Now.After(in.Nomad.lapse()) || slices.ContainsFunc(services, func(s tracked) bool {
		_, isKnown := in.Memory[s.key]
		isNew := !isKnown && in.Nomad.Since.Before(in.Overview.At)
		return isNew && IsNomadClients(s.key.ID()) || s.reverted && IsNomads(s.key.ID())
	})
}
