package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/test/internal/lab"
)

// The catalog of the row fleet. Every tenth node is still in 10.1.0.0/16, and the rest are in 10.2.0.0/16.
const fleetNodes, servicesPerNode, serviceNames = 10_000, 10, 1_000

// fleet times `readdress fleet` against a client that reads the same catalog whole, and parses nothing.
func (b *bench) fleet() {
	h := b.NewHost("catalog")
	s := &site{Site: &lab.Site{Host: h, Consul: h.StartConsul(lab.WithDevMode())}, client: h.HTTPClient()}
	defer s.Consul.Kill()
	s.fillCatalog()

	for _, c := range []struct {
		what, prefix string
		nodes        int
	}{{"all", "10.0.0.0/14", fleetNodes}, {"a tenth", "10.1.0.0/16", fleetNodes / 10}, {"none", "10.9.0.0/16", 0}} {
		var ours, theirs []time.Duration
		var peak int64
		for range 3 {
			cmd, start := h.Command(h.Readdress(), "fleet", "--json", c.prefix), time.Now()
			result := h.Exec(cmd)
			ours, peak = append(ours, time.Since(start)), max(peak, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
			var found struct{ Nodes, Services []struct{} }
			require.NoError(h, json.Unmarshal([]byte(result.Stdout), &found), result.Stderr)
			require.Equal(h, []int{c.nodes, c.nodes * servicesPerNode}, []int{len(found.Nodes), len(found.Services)}, result.Stderr)
			theirs = append(theirs, s.readCatalog())
		}
		what := fmt.Sprintf("fleet, %d nodes and %d instances, %s left: ", fleetNodes, fleetNodes*servicesPerNode, c.what)
		b.report.times(what+"against reading all", median(ours), median(theirs), noTarget)
		if c.nodes == fleetNodes { // A smaller peak would be hidden by our own, which a child inherits.
			b.report.amount(what+"peak memory", "%.0f MB", float64(peak)*1024/1e6, noTarget)
		}
	}
}

func (s *site) fillCatalog() {
	const nodesAtOnce = 64 / (1 + servicesPerNode) // a transaction has at most 64 operations
	var senders errgroup.Group
	senders.SetLimit(8)
	for first := 0; first < fleetNodes; first += nodesAtOnce {
		var ops api.TxnOps
		for n := first; n < min(first+nodesAtOnce, fleetNodes); n++ {
			node, address := fmt.Sprint("node-", n), fmt.Sprintf("10.%d.%d.%d", 1+min(n%10, 1), n/250, 1+n%250)
			ops = append(ops, &api.TxnOp{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{
				Node: node, Address: address, TaggedAddresses: map[string]string{"lan": address, "lan_ipv4": address, "wan": address, "wan_ipv4": address},
			}}})
			for i := range servicesPerNode {
				name, at := fmt.Sprint("web-", (n+i*serviceNames/servicesPerNode+i)%serviceNames), api.ServiceAddress{Address: address, Port: firstPort + i}
				ops = append(ops, &api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: node, Service: api.AgentService{
					ID: name, Service: name, Address: address, Port: at.Port, Tags: []string{"http", "v1"},
					TaggedAddresses: map[string]api.ServiceAddress{"lan_ipv4": at, "wan_ipv4": at},
				}}})
			}
		}
		var body bytes.Buffer
		require.NoError(s, json.NewEncoder(&body).Encode(ops))
		senders.Go(func() error { return s.call(http.MethodPut, lab.ConsulHTTP, "/v1/txn", body.Bytes()) })
	}
	require.NoError(s, senders.Wait())
}

func (s *site) readCatalog() time.Duration {
	start := time.Now()
	var readers errgroup.Group
	readers.SetLimit(8)
	read := func(path string) {
		readers.Go(func() error { return s.call(http.MethodGet, lab.ConsulHTTP, "/v1/catalog/"+path+"?stale", nil) })
	}
	read("nodes")
	read("services")
	for i := range serviceNames {
		read(fmt.Sprint("service/web-", i))
	}
	require.NoError(s, readers.Wait())
	return time.Since(start)
}
