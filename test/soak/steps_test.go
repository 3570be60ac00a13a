package soak

import (
	"slices"
	"time"
)

// A kind is one thing that can happen, and how often it does when it can.
type kind struct {
	name     string
	weight   int
	possible bool
	do       func()
}

func (c *campaign) kinds() []kind {
	agentUp := !c.consulDown && !c.consulPaused
	l, s := pick(c, c.links), pick(c, c.services)
	owned := s.route != declared && agentUp && (s.route != proxied || !c.daemonDown)
	movable := !c.daemonDown && agentUp && c.selected() != nil
	return []kind{
		{"add an address", 60, len(l.addresses) < 3, func() { c.addAddress(l) }},
		{"remove an address", 50, len(l.addresses) > 0, func() { c.removeAddress(l, pick(c, l.addresses)) }},
		{"renumber", 90, len(l.addresses) > 0, func() { c.renumber(l) }},
		{"lose carrier", 25, l.carrier, func() { c.setCarrier(l, false) }},
		{"regain carrier", 150, !l.carrier, func() { c.setCarrier(l, true) }},
		{"make a link again", 15, true, func() { c.recreateLink(l) }},

		{"SIGHUP, valid", 35, !c.daemonDown, c.reload},
		{"SIGHUP, invalid", 15, !c.daemonDown, c.reloadBroken},
		{"change the pace", 15, !c.daemonDown, c.changePace},
		{"kill -9", 8, !c.daemonDown, c.killDaemon},
		{"kill -9 during a move", 15, movable, c.killDuringMove},
		{"SIGTERM", 4, !c.daemonDown, c.stopDaemon},
		{"start readdress", 150, c.daemonDown, c.startDaemon},

		{"kill Consul", 3, agentUp, c.killConsul},
		{"start Consul", 120, c.consulDown, c.startConsul},
		{"reload Consul", 10, agentUp, func() { c.reloadConsul(func() {}) }},
		{"pause Consul", 10, agentUp, c.pauseConsul},
		{"resume Consul", 150, c.consulPaused, c.resumeConsul},

		{"register directly", 35, agentUp && len(c.services) < 10, func() { c.register(direct) }},
		{"register through the proxy", 35, agentUp && !c.daemonDown && len(c.services) < 10, func() { c.register(proxied) }},
		{"define in a file of Consul's", 20, agentUp && len(c.services) < 10, c.define},
		{"listen on one address", 45, movable && c.steady && len(c.services) < 10, c.leaveAWorkload},
		{"update a service", 90, owned, func() { c.update(s) }},
		{"update behind a slow listing", 25, owned && movable && s.route == direct, func() { c.updateBehindListing(s) }},
		{"remove a service", 55, owned, func() { c.remove(s) }},
		{"report health", 30, owned && s.route != file, func() { c.reportHealth(s) }},
		{"listen on all addresses", 30, s.home.IsValid(), func() { c.listenEverywhere(s) }},
		{"service maintenance", 60, agentUp, func() { c.toggleMaintenance(s) }},
		{"node maintenance", 15, agentUp, c.toggleNodeMaintenance},

		// A burst without pauses would seldom meet a move in its later stages.
		{"wait a moment", 60, true, func() { time.Sleep(time.Duration(c.random.IntN(30)) * time.Millisecond) }},
	}
}

func (c *campaign) step() {
	kinds := slices.DeleteFunc(c.kinds(), func(k kind) bool { return !k.possible })
	total := 0
	for _, k := range kinds {
		total += k.weight
	}
	lot := c.random.IntN(total)
	for _, k := range kinds {
		if lot -= k.weight; lot < 0 {
			c.trail.note("step %d: %s", c.trail.count("steps"), k.name)
			c.trail.count("steps: " + k.name)
			k.do()
			return
		}
	}
}

// awaitBriefly waits for a moment that sharpens a step, but need not come.
func awaitBriefly(come func() bool) bool {
	for start := time.Now(); !come() && time.Since(start) < 300*time.Millisecond; {
		time.Sleep(200 * time.Microsecond)
	}
	return come()
}
