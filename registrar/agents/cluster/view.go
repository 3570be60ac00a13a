package cluster

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// catalogLag is how long the catalog may disagree with the agent in one thing.
const catalogLag = 10 * time.Second

// A View is the outcome of one look at the cluster.
type View struct {
	// At is when the look began.
	At time.Time
	// Asked says that a server has answered, with Node. Denied says that the token may not ask.
	Asked, Denied bool
	Node          consul.Node
	// Agrees says that the catalog has all that the agent has, with no write of ours to come.
	Agrees bool
	// IsServed also says that no check is critical which was healthy before the last change.
	IsServed bool

	problems []problem.Problem
	// hasServices says that the catalog differs in nothing but health.
	hasServices bool
	// differsSince has each thing in which the catalog disagrees with the agent.
	differsSince map[string]time.Time
}

// HealthLags reports that the catalog has every service as the agent does, but has lacked a check's recovery for so long.
func (v View) HealthLags(long time.Duration) bool {
	return v.hasServices && len(v.differencesOlderThan(long)) > 0
}

func (v View) differencesOlderThan(age time.Duration) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(v.differsSince)), func(d string) bool { return v.At.Sub(v.differsSince[d]) < age })
}

// compared notes since when the catalog has disagreed with the agent in each thing. Checks are the agent's.
func (v View) compared(last View, agent consul.Info, listing services.Listing, checks map[string]consul.Check) View {
	differences := differences(v.Node, agent, listing)
	v.hasServices = len(differences) == 0 && listing.IsSettled
	for _, id := range v.Node.Critical {
		if check, exists := checks[id]; exists && check.IsHealthy() {
			differences = append(differences, "it still has the check "+id+" critical")
		}
	}

	v.differsSince = map[string]time.Time{}
	for _, difference := range differences {
		v.differsSince[difference] = v.At
		if since, isOld := last.differsSince[difference]; isOld {
			v.differsSince[difference] = since
		}
	}
	v.Agrees = v.hasServices && len(differences) == 0
	v.IsServed = v.Agrees && !slices.ContainsFunc(v.Node.Critical, func(id string) bool { return listing.Healthy[id] })
	return v
}

func differences(node consul.Node, agent consul.Info, listing services.Listing) (list []string) {
	if node.Address != agent.Address {
		list = append(list, fmt.Sprintf("it has the node on %s, not %s", node.Address, agent.Address))
	}
	for id, wanted := range listing.Addresses {
		if address, isListed := node.Services[id]; !isListed {
			list = append(list, "it lacks "+id)
		} else if address != wanted {
			list = append(list, fmt.Sprintf("it has %s on %q, not %q", id, address, wanted))
		}
	}
	for id := range node.Services {
		if _, isOnAgent := listing.Addresses[id]; !isOnAgent && id != "consul" { // the servers register that one themselves
			list = append(list, "it still has "+id)
		}
	}
	return list
}

// judge returns what follows from the attempt to read the node.
func (v View) judge(agent consul.Info, err error) problem.Problem {
	switch lasting := v.differencesOlderThan(catalogLag); {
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
