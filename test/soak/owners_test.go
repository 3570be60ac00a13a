package soak

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

const nodeCheckPort = 22

func nodeCheck(address string) api.AgentServiceCheck {
	return api.AgentServiceCheck{CheckID: "ssh", Name: "ssh", TCP: net.JoinHostPort(address, strconv.Itoa(nodeCheckPort)), Interval: never.String()}
}

// addFixtures adds the declared service and the node's check, which never go.
func (c *campaign) addFixtures() {
	c.services = []*service{{id: declaredID, route: declared, port: declaredPort, token: c.daemonToken}}
	c.listen(c.services[0])
	c.ServeTCP(fmt.Sprint(":", nodeCheckPort))
	check := nodeCheck(c.settled.String())
	require.NoError(c, c.consul.API.Agent().CheckRegister(&api.AgentCheckRegistration{
		ID: check.CheckID, Name: check.Name, AgentServiceCheck: api.AgentServiceCheck{TCP: check.TCP, Interval: check.Interval},
	}))
}

func (c *campaign) client(via route, token string) *api.Client {
	if via == direct {
		return c.consul.Client(token)
	}
	client, err := api.NewClient(&api.Config{Address: proxyAddress, Token: token, HttpClient: c.toProxy})
	require.NoError(c, err)
	return client
}

// ask makes an owner's call, and tells the watcher what that may change.
func (c *campaign) ask(via route, token string, r request, call func(*api.Agent) error) {
	agent := c.client(via, token).Agent()
	require.NoError(c, c.watcher.during(via, r, func() error { return call(agent) }), "a %s call about %s", via, r.subject)
}

func (c *campaign) newService(via route) *service {
	n := c.next()
	return &service{id: fmt.Sprint("web-", n), route: via, token: pick(c, c.ownerTokens), port: 10000 + n%20000, address: c.settled.String(), sidecar: c.oneIn(4)}
}

func (c *campaign) register(via route) {
	s := c.newService(via)
	switch lot := c.random.IntN(20); {
	case lot == 0:
		s.bystander, s.address = true, pick(c, []string{"127.0.0.1", "203.0.113.7", "::1"})
	case lot == 1:
		s.bystander, s.optedOut = true, true
	case lot == 2:
		s.bystander, s.id = true, "excluded-"+s.id
	case lot < 6:
		s.tagOverride = true
	case lot > 15 && c.departed != nil && c.departed.route != file && !c.departed.bystander && c.departed.staleWrites < maxStaleWrites:
		s.id, s.staleWrites, c.departed = c.departed.id, c.departed.staleWrites+1, nil
	}
	c.launch(s)
}

// leaveAWorkload starts one on the settled address alone, and perhaps selects the other link.
func (c *campaign) leaveAWorkload() {
	s := c.newService(pick(c, []route{direct, proxied}))
	s.home, s.anchored = c.settled, true
	c.launch(s)
	for _, l := range c.links {
		if !slices.Contains(l.addresses, s.home) && !c.oneIn(3) {
			c.reloadWith(l.Name)
		}
	}
}

func (c *campaign) launch(s *service) {
	c.trail.note("  %s on %s, bystander=%t anchored=%t sidecar=%t", s.id, s.address, s.bystander, s.anchored, s.sidecar)
	c.listen(s)
	c.services = append(c.services, s)
	c.watcher.bind(s.id, rule{untouchable: s.bystander, sidecar: s.sidecar, anchor: s.home})
	c.send(s, false)
}

// maxStaleWrites keeps a direct owner below the third revert, at which readdress gives in.
const maxStaleWrites = 2

func (c *campaign) update(s *service) {
	s.version++
	stale := s.route == direct && !s.bystander && s.staleWrites < maxStaleWrites && c.oneIn(3)
	if stale {
		s.staleWrites++
	}
	c.trail.note("  %s (%s) to version %d, on its first address=%t", s.id, s.route, s.version, stale)
	c.send(s, !stale)
}

// send registers s. A direct owner may keep to the address that the agent has now.
func (c *campaign) send(s *service, asFound bool) {
	if s.route == file {
		c.redefine(s)
		return
	}
	c.ask(s.route, s.token, request{subject: s.id, defines: true}, func(agent *api.Agent) error {
		address := s.address
		if asFound && s.route == direct {
			found, _, err := agent.Service(s.id, nil)
			if err != nil {
				return err
			}
			address = found.Address
		}
		return agent.ServiceRegisterOpts(s.registration(address), api.ServiceRegisterOpts{ReplaceExistingChecks: s.route == proxied})
	})
	s.tied = s.sidecar
}

// updateBehindListing makes readdress start a move from a listing that is long
// out of date. Only a second look, just before the write, can save the update.
func (c *campaign) updateBehindListing(s *service) {
	races := c.watcher.races
	races.gate.Lock()
	defer races.gate.Unlock()
	c.renumber(c.selected())
	// A write that is under way may keep readdress from listing again.
	awaitBriefly(func() bool { return races.atGate.Load() > 0 })
	c.update(s)
	time.Sleep(raceWindow)
}

func (c *campaign) remove(s *service) {
	c.trail.note("  %s (%s)", s.id, s.route)
	if s.route == file {
		c.undefine(s)
	} else {
		c.deregister(s)
	}
	c.watcher.bind(s.id, rule{removed: true})
	s.stopListening()
	c.services, c.departed = slices.DeleteFunc(c.services, func(other *service) bool { return other == s }), s
}

func (c *campaign) deregister(s *service) {
	c.ask(s.route, s.token, request{subject: s.id, defines: true}, func(agent *api.Agent) error {
		if s.sidecar && !s.tied {
			if err := agent.ServiceDeregister(s.id + sidecarSuffix); err != nil {
				return err
			}
		}
		return agent.ServiceDeregister(s.id)
	})
}

// repair does what an owner would after losing the open race: it writes again.
func (c *campaign) repair(id string) {
	c.trail.note("repair %s", id)
	held := c.consul.Services()
	s := c.service(id)
	if s == nil && isFromFile(id) {
		return // It is for readdress to remove its copy.
	}
	if s == nil || !s.sidecar && held[id+sidecarSuffix] != nil {
		for _, revived := range []string{id + sidecarSuffix, id} {
			if held[revived] != nil && (s == nil || revived != id) {
				c.ask(direct, c.consul.RootToken, request{subject: id, defines: true}, func(agent *api.Agent) error { return agent.ServiceDeregister(revived) })
			}
		}
	}
	if s != nil {
		c.send(s, true)
	}
}

func (c *campaign) service(id string) *service {
	if i := slices.IndexFunc(c.services, func(s *service) bool { return s.id == id }); i >= 0 {
		return c.services[i]
	}
	return nil
}

func (c *campaign) reportHealth(s *service) {
	s.health = pick(c, []string{api.HealthPassing, api.HealthWarning, api.HealthCritical})
	c.trail.note("  %s is %s", s.id, s.health)
	c.ask(s.route, s.token, request{subject: s.id}, func(agent *api.Agent) error {
		return agent.UpdateTTL(s.id+"-ttl", "reported as "+s.health, s.health)
	})
}

func (c *campaign) toggleMaintenance(s *service) {
	c.toggle(s.id, &s.maintenance, func(agent *api.Agent) error {
		if s.maintenance == "" {
			return agent.DisableServiceMaintenance(s.id)
		}
		return agent.EnableServiceMaintenance(s.id, s.maintenance)
	})
}

func (c *campaign) toggleNodeMaintenance() {
	c.toggle(node, &c.nodeMaintenance, func(agent *api.Agent) error {
		if c.nodeMaintenance == "" {
			return agent.DisableNodeMaintenance()
		}
		return agent.EnableNodeMaintenance(c.nodeMaintenance)
	})
}

func (c *campaign) toggle(subject string, reason *string, call func(*api.Agent) error) {
	if *reason == "" {
		*reason = fmt.Sprint("ticket ", c.next())
	} else {
		*reason = ""
	}
	via := direct
	if !c.daemonDown && c.oneIn(2) {
		via = proxied
	}
	c.trail.note("  of %s (%s) is now %q", subject, via, *reason)
	c.ask(via, c.consul.RootToken, request{subject: subject, maintains: true}, call)
}

func (c *campaign) listen(s *service) {
	host := ""
	if s.home.IsValid() {
		host = s.home.String()
	}
	s.listeners = append(s.listeners, c.ServeTCP(net.JoinHostPort(host, strconv.Itoa(s.port))), c.ServeTCP(fmt.Sprint(":", s.sidecarPort())))
}

func (s *service) stopListening() {
	for _, listener := range s.listeners {
		listener.Close()
	}
	s.listeners = nil
}

func (c *campaign) listenEverywhere(s *service) {
	c.trail.note("  %s", s.id)
	c.release(s)
	s.stopListening()
	s.home = netip.Addr{}
	c.listen(s)
}

func (c *campaign) release(s *service) {
	s.anchored = false
	c.watcher.bind(s.id, rule{sidecar: s.sidecar})
}
