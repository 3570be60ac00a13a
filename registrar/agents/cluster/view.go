package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

const (
	// catalogLag is how long the catalog may disagree with the agent in one thing.
	catalogLag = 10 * time.Second
	// syncTime is how long an agent that is syncing at all takes for one service.
	syncTime = 2 * time.Second
)

// A View is the outcome of one look at the cluster.
type View struct {
	// At is when the look began, and Instance is the start of the agent that it went through.
	At       time.Time
	Instance uint32
	// Asked says that a server has answered, with Node. Denied says that the token may not ask.
	Asked, Denied bool
	Node          consul.Node
	// LacksClients and LacksWAN say that a server has none of those members, though it had some.
	LacksClients, LacksWAN bool

	// Agrees says that the catalog has all that the agent has, with no write of ours to come.
	Agrees bool
	// IsServed says that clients get all that they got before the last change.
	IsServed bool
	// Unsynced holds the IDs of the services that the catalog keeps lacking, or having in another health, while nothing else arrives.
	Unsynced map[string]bool
	Problems []problem.Problem

	// differsSince has each thing in which the catalog disagrees with the agent.
	differsSince map[difference]time.Time
}

// A difference is a clause about the catalog. It has the ID of a service that a write of that would cure it for.
type difference struct{ text, service string }

func lacks(id string) difference { return difference{"it lacks " + id, id} }

// IsTroubled reports something that is worth another look soon.
func (v View) IsTroubled() bool {
	return !v.Denied && (!v.Asked || len(v.Problems)+len(v.differsSince) > 0)
}

func (v View) differencesOlderThan(age time.Duration) (old []difference) {
	for d, since := range v.differsSince {
		if v.At.Sub(since) >= age {
			old = append(old, d)
		}
	}
	return old
}

// compared notes since when the catalog has disagreed with the agent in each thing. Checks are the agent's.
func (v View) compared(last View, agent consul.Info, listing services.Listing, checks map[string]consul.Check) View {
	v.differsSince = map[difference]time.Time{}
	for _, d := range differences(v.Node, agent, listing, checks) {
		v.differsSince[d] = v.At
		if since, isOld := last.differsSince[d]; isOld && last.Instance == v.Instance {
			v.differsSince[d] = since
		}
	}
	v.Agrees = len(v.differsSince) == 0 && listing.IsSettled

	v.Unsynced = map[string]bool{}
	for _, d := range v.differencesOlderThan(syncTime) {
		if d.service != "" && len(v.differsSince) >= len(last.differsSince) {
			v.Unsynced[d.service] = true
		}
	}
	return v
}

func differences(node consul.Node, agent consul.Info, listing services.Listing, checks map[string]consul.Check) (list []difference) {
	if node.Address != agent.Address {
		list = append(list, difference{text: fmt.Sprintf("it has the node on %s, not %s", node.Address, agent.Address)})
	}
	for id, wanted := range listing.Addresses {
		if address, isListed := node.Services[id]; !isListed {
			list = append(list, lacks(id))
		} else if address != wanted {
			list = append(list, difference{fmt.Sprintf("it has %s on %q, not %q", id, address, wanted), id})
		}
	}
	for id := range node.Services {
		if _, isOnAgent := listing.Addresses[id]; !isOnAgent && id != "consul" { // the servers register that one themselves
			list = append(list, difference{text: "it still has " + id})
		}
	}
	for _, id := range node.Critical {
		if check, exists := checks[id]; exists && check.IsHealthy() {
			list = append(list, difference{"it still has the check " + id + " critical", check.ServiceID})
		}
	}
	for id, check := range checks {
		// A server that has compared itself with its past takes the check for synced.
		if _, isListed := node.Services[check.ServiceID]; isListed && !check.IsHealthy() && node.Checks[id].IsHealthy() {
			list = append(list, difference{"it does not have the check " + id + " critical", check.ServiceID})
		}
	}
	return list
}

// serves reports that a server has the node alive, its services on addresses that work, and no check critical that was healthy.
func (v View) serves(host binder.Host, agent consul.Info, listing services.Listing, checks map[string]consul.Check) bool {
	wasHealthy := func(id string) bool { return listing.Healthy[id] && !checks[id].IsInMaintenance(checks) }
	if listing.IsCutOff || !v.Node.IsAliveOn(agent.Address) || slices.ContainsFunc(v.Node.Critical, wasHealthy) {
		return false
	}
	for id, check := range checks {
		if !check.IsHealthy() && wasHealthy(id) { // the catalog may have yet to hear of it
			return false
		}
	}
	for id := range listing.Addresses {
		address, isInCatalog := v.Node.Services[id]
		addr, _ := netip.ParseAddr(address)
		// One that follows no binding and stays missing is a problem of its own, and not the change's.
		isAwaited := listing.Followed[id] || v.At.Sub(v.differsSince[lacks(id)]) < catalogLag
		if !isInCatalog && isAwaited || listing.Followed[id] && host.IsLost(addr) {
			return false
		}
	}
	return true
}

// judge returns what follows from the attempt to read the node.
func (v View) judge(agent consul.Info, err error) problem.Problem {
	var lasting []string
	for _, d := range v.differencesOlderThan(catalogLag) {
		lasting = append(lasting, d.text)
	}
	switch {
	case v.Denied:
		return problem.ClusterUnknown.With()
	case err != nil:
		return problem.ServersUnreachable.With(explain(err))
	case v.Node.Failed:
		return problem.NodeFailed.With(agent.Node, agent.Address, agent.GossipPort)
	case v.Node.HealthIndex == 0:
		return problem.NodeUnknown.With(agent.Node)
	case len(lasting) > 0:
		return problem.CatalogDiffers.With(problem.Some(lasting))
	}
	return problem.Problem{}
}

// explain leaves out the URL, which says nothing to an operator.
func explain(err error) string {
	if consul.Status(err) != 0 {
		return fmt.Sprintf("%.200s", err)
	}
	return "the call to it did not come back"
}
