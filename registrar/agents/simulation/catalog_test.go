package simulation

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// The host has two services. "web" has a check, which each start makes critical until it runs.
// "db" has no address of its own and a TTL check, which a start leaves passing; it may be in maintenance.
const (
	nodeName          = "web-1"
	web, db           = "web", "db"
	nodeMaintenance   = "_node_maintenance"
	ownMaintenance    = "_service_maintenance:" + db
	passing, critical = "passing", "critical"
)

// localState is what the agent has in its data_dir.
type localState struct {
	webAddress netip.Addr
	// webPasses is false from a start until the check has run. It is run early if the registrar was told of the restart.
	webPasses, isRestartNoted bool
	// maintenance is the ID of that check, or "". It has a token of its own.
	maintenance string
	barriers    map[string]consul.Check

	// synced is what the agent takes the catalog to have of each service. isSyncing says that a write is on its way.
	synced    map[string]string
	isSyncing bool
}

func (l *localState) checksOf(service string) (checks []consul.Check) {
	switch {
	case service == db:
		checks = append(checks, consul.Check{CheckID: "ttl", ServiceID: db, Status: passing})
	case service == web && l.webPasses:
		checks = append(checks, consul.Check{CheckID: "http", ServiceID: web, Status: passing})
	case service == web:
		checks = append(checks, consul.Check{CheckID: "http", ServiceID: web, Status: critical})
	}
	if service == "" && l.maintenance == nodeMaintenance || service == db && l.maintenance == ownMaintenance {
		checks = append(checks, consul.Check{CheckID: l.maintenance, ServiceID: service, Status: critical})
	}
	if barrier, exists := l.barriers[service]; exists {
		checks = append(checks, barrier)
	}
	return checks
}

func (l *localState) addressOf(service string) string {
	if service == web {
		return l.webAddress.String()
	}
	return ""
}

// A catalog holds the nodes by name.
type catalog struct {
	nodes map[string]*consul.Node
	index uint64
	// nextRefusal is the answer to the next write of a service, if it is set.
	nextRefusal error
}

func (c *catalog) node(name string, addr netip.Addr) *consul.Node {
	if c.nodes == nil {
		c.nodes = map[string]*consul.Node{}
	}
	if c.nodes[name] == nil {
		c.nodes[name] = &consul.Node{Address: addr, Services: map[string]string{}, Checks: map[string]consul.Check{}}
	}
	return c.nodes[name]
}

func (c *catalog) read(name string) consul.Node {
	if c.nodes[name] == nil {
		return consul.Node{}
	}
	node := *c.nodes[name]
	node.Services, node.Checks = maps.Clone(node.Services), maps.Clone(node.Checks)
	for id, check := range node.Checks {
		if !check.IsHealthy() && definition.IsDefined(id) {
			node.Critical = append(node.Critical, id)
		}
	}
	return node
}

func (c *catalog) put(node *consul.Node, service, address string, checks []consul.Check) {
	node.Services[service] = address
	for _, check := range checks {
		node.Checks[check.CheckID] = check
	}
}

func (c *catalog) drop(name, service string) {
	if node := c.nodes[name]; node != nil {
		delete(node.Services, service)
		maps.DeleteFunc(node.Checks, func(_ string, check consul.Check) bool { return check.ServiceID == service })
	}
}

func (c *catalog) setHealth(node *consul.Node, isFailed bool) {
	c.index++
	if node.HealthIndex == 0 {
		node.JoinIndex = c.index
	}
	node.Failed, node.HealthIndex = isFailed, c.index
}

// passing returns the addresses at which a client finds a service healthy.
func (c *catalog) passing(service string) (addrs []netip.Addr) {
	for _, node := range c.nodes {
		address, isListed := node.Services[service]
		isFailing := node.Failed
		for _, check := range node.Checks {
			isFailing = isFailing || !check.IsHealthy() && (check.ServiceID == service || check.ServiceID == "")
		}
		switch {
		case !isListed || isFailing:
		case address == "":
			addrs = append(addrs, node.Address)
		default:
			addrs = append(addrs, netip.MustParseAddr(address))
		}
	}
	return addrs
}

// reconcile is the leader's: it writes what gossip says into the catalog.
func (w *world) reconcile() {
	switch c := &w.cluster; c.status {
	case consul.Alive:
		node := w.catalog.node(nodeName, c.address)
		node.Address = c.address
		w.catalog.setHealth(node, false)
	case consul.Left:
		delete(w.catalog.nodes, nodeName)
	default:
		w.catalog.setHealth(w.catalog.node(nodeName, c.address), true)
	}
}

// mayCall reports that the agent's calls reach a leader.
func (w *world) mayCall(p *process) bool {
	if p == nil || p.socket == 0 || !w.hasLeader() {
		return false
	}
	return w.role == loneServer || w.knowsServers(p) && w.maySend(p.source) && !w.isCut(p.source)
}

// syncSoon sends one thing that the agent takes to be out of sync: services first, each with the checks that have its token.
func (w *world) syncSoon() {
	l, p := &w.local, w.consul.process
	if l.isSyncing || !w.mayCall(p) || p.hasLeft {
		return
	}
	for _, part := range []string{web, db, ""} {
		if l.synced[part] != l.state(part) {
			l.isSyncing = true
			w.after(30*time.Millisecond, func() {
				if l.isSyncing = false; w.consul.process == p && w.mayCall(p) && !p.hasLeft {
					w.sync(p, part)
				}
			})
			return
		}
	}
}

// state sums up a service, or with "", maintenance.
func (l *localState) state(part string) string {
	if part == "" {
		return "maintenance: " + l.maintenance
	}
	state := []string{"at", l.addressOf(part)}
	for _, c := range l.checksOf(part) {
		if !definition.IsMaintenance(c.CheckID) {
			state = append(state, c.CheckID, c.Status)
		}
	}
	return strings.Join(state, " ")
}

func (w *world) sync(p *process, part string) {
	l, node := &w.local, w.catalog.node(nodeName, p.address)
	l.synced[part], node.Address = l.state(part), p.address
	maps.DeleteFunc(node.Checks, func(id string, c consul.Check) bool {
		return definition.IsMaintenance(id) == (part == "") && (part == "" || c.ServiceID == part)
	})
	if part != "" {
		isMaintenance := func(c consul.Check) bool { return definition.IsMaintenance(c.CheckID) }
		w.catalog.put(node, part, l.addressOf(part), slices.DeleteFunc(l.checksOf(part), isMaintenance))
		return
	}
	for _, c := range slices.Concat(l.checksOf(""), l.checksOf(db)) {
		if definition.IsMaintenance(c.CheckID) {
			node.Checks[c.CheckID] = c
		}
	}
	w.judge.isMaintenanceKnown = l.maintenance != ""
}

// antiEntropy is the agent's full comparison, once a minute.
func (w *world) antiEntropy(p *process) {
	if node := w.catalog.nodes[nodeName]; node == nil || len(node.Services) < 2 || node.Checks[w.local.maintenance].CheckID != w.local.maintenance {
		w.local.synced = map[string]string{}
	}
	w.consul.meanwhile(p, time.Minute, func() { w.antiEntropy(p) })
}

// updateTTL is an owner's, on an agent that has left. That puts the service back with this one check.
func (w *world) updateTTL() {
	if p := w.consul.process; w.mayCall(p) && w.local.maintenance != "" && w.cluster.status == consul.Left {
		w.judge.isGuarded = w.judge.isGuarded && !w.lacksNetAdmin // only nftables can stop that
		w.catalog.put(w.catalog.node(nodeName, p.address), db, "", w.local.checksOf(db)[:1])
	}
}

// sweep is the leader's, once a minute. It deletes a node that has gossip's check, and that gossip does not know.
func (w *world) sweep() {
	if name := consul.PlaceholderName(nodeName); w.catalog.read(name).HealthIndex != 0 {
		w.tell("the leader sweeps the placeholder away")
		delete(w.catalog.nodes, name)
	}
	w.after(time.Minute, w.sweep)
}
