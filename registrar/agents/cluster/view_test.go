package cluster

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/services"
)

var (
	own   = netip.MustParseAddr("10.1.0.10")
	agent = consul.Info{Node: "web-1", Address: own}
)

func TestOnlyADifferenceThatLastsIsAProblem(t *testing.T) {
	var last View
	look := func(seconds int, inCatalog, onAgent map[string]string) string {
		view := View{At: time.Unix(int64(seconds), 0), Asked: true, Node: consul.Node{Address: own, HealthIndex: 1, Services: inCatalog}}
		last = view.compared(last, agent, services.Listing{Addresses: onAgent, IsSettled: true}, nil)
		return last.judge(agent, nil).Message
	}
	web, db := map[string]string{"web": ""}, map[string]string{"db": ""}

	require.Empty(t, look(0, web, nil))
	require.Empty(t, look(10, db, nil), "each deleted service has its own time to leave the catalog")
	require.Contains(t, look(20, db, nil), "it still has db")
	require.Empty(t, look(21, db, db))
	require.True(t, last.Agrees)
}

func TestAServiceIsUnsyncedWhileTheCatalogLacksItsFailure(t *testing.T) {
	failure := map[string]consul.Check{"ttl": {CheckID: "ttl", ServiceID: "db", Status: "critical"}}
	db := map[string]string{"db": ""}
	for name, c := range map[string]struct {
		inCatalog  map[string]consul.Check
		isUnsynced bool
	}{
		"the catalog lacks the check": {nil, true},
		"it has the check as passing": {map[string]consul.Check{"ttl": {CheckID: "ttl", ServiceID: "db", Status: "passing"}}, true},
		"it has the failure":          {failure, false},
	} {
		var last View
		for _, at := range []time.Time{time.Unix(0, 0), time.Unix(0, 0).Add(syncTime)} {
			view := View{At: at, Node: consul.Node{Address: own, HealthIndex: 1, Services: db, Checks: c.inCatalog}}
			last = view.compared(last, agent, services.Listing{Addresses: db}, failure)
		}
		require.Equal(t, c.isUnsynced, last.Unsynced["db"], name)
	}
}

func TestANodeIsServedOnceWhatWasHealthyIsSoAgain(t *testing.T) {
	view := View{Node: consul.Node{Address: own, HealthIndex: 1, Critical: []string{"check"}}}
	for wasHealthy, isServed := range map[bool]bool{true: false, false: true} {
		listing := services.Listing{IsSettled: true, Healthy: map[string]bool{"check": wasHealthy}}
		require.Equal(t, isServed, view.serves(binder.Host{}, agent, listing, nil))
	}
}

func TestTheServersWordIsJudged(t *testing.T) {
	require.Equal(t, "cluster_unknown", View{Denied: true}.judge(agent, errors.New("403")).Code)
	require.Equal(t, "servers_unreachable", View{}.judge(agent, errors.New("timeout")).Code)
	require.Contains(t, View{Node: consul.Node{Failed: true, HealthIndex: 1}}.judge(agent, nil).Message, "for failed")
	require.Contains(t, View{}.judge(agent, nil).Message, "as a member")
}

func TestAnAgentBehindNATIsStrandedOnlyByTheAddressThatItIsBoundTo(t *testing.T) {
	natted := Known{Instance: 1, Agent: consul.Info{Address: netip.MustParseAddr("203.0.113.7"), Addresses: map[consul.Key][]netip.Addr{consul.SerfLAN: {own}}}}
	link := netwatch.Link{Index: 2, Up: true, Carrier: true, Addresses: []netwatch.Address{{Prefix: netip.PrefixFrom(own, 24)}}}

	require.Zero(t, natted.Stranded(binder.Host{Network: netwatch.Snapshot{Links: []netwatch.Link{link}}}))
	require.Equal(t, own, natted.Stranded(binder.Host{}))
}

func TestAnAgentOnAnotherMachineIsNotStranded(t *testing.T) {
	remote := Known{Agent: consul.Info{Address: own, Addresses: map[consul.Key][]netip.Addr{consul.SerfLAN: {own}}}}

	require.Zero(t, remote.Stranded(binder.Host{}))
}
