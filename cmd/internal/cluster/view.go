package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/registrar"
)

// The codes of problems.
const (
	NodeFailed     = "node_failed"
	Unreachable    = "servers_unreachable"
	CatalogDiffers = "catalog_differs"
	DeadRoute      = "dead_route"
)

// The codes of warnings.
const (
	Unknown      = "cluster_unknown"
	WrongNetwork = "wrong_network"
)

// catalogLag is how long the catalog may disagree with the agent in one thing.
const catalogLag = 10 * time.Second

// Known is what was last seen. It stands in for an agent that hangs or is stopped.
type Known struct {
	Agent       Agent    `json:"agent,omitzero"`
	Servers     []Server `json:"servers,omitempty"`
	HealthIndex uint64   `json:"health_index,omitempty"`
	// Critical is not stored, or each change of a check would cost a write.
	Critical []string `json:"-"`
}

// A View is the outcome of one look.
type View struct {
	// At is when the look began.
	At time.Time
	// Asked says that a server has answered, with Node.
	Asked bool
	Node  Node
	// Agrees says that the catalog has been seen to have all that the agent has, with no write of ours to come.
	Agrees bool
	// Denied says that the token may not ask.
	Denied bool

	Problems, Warnings []registrar.Problem

	// hasServices says that the catalog differs in nothing but health.
	hasServices bool
	// differsSince has each thing in which the catalog disagrees with the agent.
	differsSince map[string]time.Time
}

// HealthLags reports that the catalog has every service as the agent does, but has lacked a check's recovery for so long.
func (v *View) HealthLags(long time.Duration) bool {
	return v.hasServices && len(v.differencesOlderThan(long)) > 0
}

func (v *View) differencesOlderThan(age time.Duration) (list []string) {
	for difference, since := range v.differsSince {
		if v.At.Sub(since) >= age {
			list = append(list, difference)
		}
	}
	slices.Sort(list)
	return list
}

// judge adds what follows from the attempt to read the node.
func (v *View) judge(agent Agent, err error) {
	add := func(code, message, cure string) {
		v.Problems = append(v.Problems, registrar.Problem{Code: code, Message: message, Cure: cure})
	}
	switch {
	case v.Denied:
		v.Warnings = append(v.Warnings, registrar.Problem{
			Code:    Unknown,
			Message: "readdress's token may not ask how the Consul servers see this node, so an outage could go unreported",
			Cure:    "give the token agent:read and node:read on this node",
		})
	case err != nil:
		add(Unreachable, "the Consul agent gets no answer from a server: "+explain(err),
			"check this host's way to the servers, on their RPC and gossip ports, and the agent's log. If an address has just gone, "+
				"the agent waits 30 s on its dead connection, unless close_dead_connections is on")
	case v.Node.Failed:
		add(NodeFailed, fmt.Sprintf("the Consul servers take the node %s for failed, so clients are sent to none of its services", agent.Node),
			fmt.Sprintf("let the other agents reach %s on port %d, by TCP and UDP. If the agent has just come back on a new address "+
				"without a goodbye, restart it once the node has been failed for 30 s", agent.Address(), agent.GossipPort))
	case v.Node.HealthIndex == 0:
		add(NodeFailed, fmt.Sprintf("the Consul servers do not have the node %s as a member", agent.Node),
			"see the agent's log; if it has not joined, run `consul join` with the address of a server")
	}
	if lasting := v.differencesOlderThan(catalogLag); len(lasting) > 0 {
		const most = 5
		if len(lasting) > most {
			lasting = append(lasting[:most], fmt.Sprintf("and %d more", len(lasting)-most))
		}
		add(CatalogDiffers, "Consul's catalog keeps disagreeing with the agent: "+strings.Join(lasting, "; "),
			"the agent's log says why it can't sync: often the servers have no leader, or a token may not write the node or the service")
	}
}

// explain leaves out the URL, which says nothing to an operator.
func explain(err error) string {
	if status := statusOf(err); status != 0 && status != http.StatusOK {
		return fmt.Sprintf("%.200s", err)
	}
	return "the call to it did not come back"
}
