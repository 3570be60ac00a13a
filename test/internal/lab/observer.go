package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

// requestTimeout is below the kernel's first retransmission, so that a request which began in an outage fails.
const requestTimeout = 900 * time.Millisecond

// Reach does what a client on the far host does: it asks Consul's health API and DNS for a healthy
// instance of a service, and makes an HTTP request to it. It returns the instance's address.
func (c *Cluster) Reach(service string) (address string, err error) {
	address, inDNS, err := c.call(service)
	if err == nil && !slices.Contains(inDNS, address) {
		return "", fmt.Errorf("DNS gives another address: %q, not %s", inDNS, address)
	}
	return address, err
}

// call is [Cluster.Reach] for a service that may be moving. Where the two lookups differ, it calls what each has given.
func (c *Cluster) call(service string) (address string, inDNS []string, err error) {
	entries, _, err := c.Far.API.Health().Service(service, "", true, &api.QueryOptions{Datacenter: datacenter})
	if err != nil {
		return "", nil, err
	}
	if inDNS, err = c.Far.Lookup(service); err != nil {
		return "", nil, err
	}
	if len(entries) == 0 || len(inDNS) == 0 {
		return "", nil, errors.New("no healthy instance")
	}
	called := []string{addressOf(entries[0])}
	if !slices.Contains(inDNS, called[0]) { // DNS may ask a follower, which is a moment behind.
		called = append(called, inDNS[0])
	}
	client := http.Client{Transport: &http.Transport{DialContext: c.FarHost.Dial, DisableKeepAlives: true}, Timeout: requestTimeout}
	for _, host := range called {
		response, err := client.Get("http://" + net.JoinHostPort(host, strconv.Itoa(entries[0].Service.Port)) + "/health")
		if err != nil {
			return "", nil, err
		}
		_ = response.Body.Close()
	}
	return called[0], inDNS, nil
}

func addressOf(entry *api.ServiceEntry) string {
	return cmp.Or(entry.Service.Address, entry.Node.Address)
}

// refusal is longer than Consul's servers refuse a node that has come back on another address without a goodbye.
const refusal = time.Minute

// WaitReached waits until [Cluster.Reach] gets an answer from address.
func (c *Cluster) WaitReached(service, address string) {
	c.Helper()
	c.EventuallyWithin(refusal+Patience, func(t require.TestingT) {
		reached, err := c.Reach(service)
		require.NoError(t, err, "a client on another host can't reach %q", service)
		require.Equal(t, address, reached, "the address of %q", service)
	})
}

// WaitMember waits until the server's gossip has the host alive on address.
func (c *Cluster) WaitMember(address string) {
	c.Helper()
	c.EventuallyWithin(refusal+Patience, func(t require.TestingT) {
		require.Equal(t, address, c.Member(), "where the server takes %s for alive", c.Name)
	})
}

// Member returns the address on which the server's gossip has the host alive, or "".
func (c *Cluster) Member() string {
	if c.federated {
		return c.Server.aliveOn(c.Name+"."+datacenter, true)
	}
	return c.Server.aliveOn(c.Name, false)
}

// alive is a status of gossip's members.
const alive = 1

func (c *Consul) aliveOn(member string, wan bool) string {
	members, _ := c.API.Agent().Members(wan)
	for _, m := range members {
		if m.Name == member && m.Status == alive {
			return m.Addr
		}
	}
	return ""
}

// observeEvery is the resolution of an outage.
const observeEvery = 50 * time.Millisecond

// Observe calls a service 20 times a second, until stop is called. That returns for how long the tries failed or took over a second.
func (c *Cluster) Observe(service string) (stop func() (outage time.Duration)) {
	ctx, cancel := context.WithCancel(context.Background())
	var tries sync.WaitGroup
	var mu sync.Mutex
	var outage time.Duration
	tries.Go(func() {
		for last := time.Now(); ctx.Err() == nil; {
			time.Sleep(observeEvery)
			stands := time.Since(last)
			last = last.Add(stands)
			tries.Go(func() {
				began := time.Now()
				_, _, err := c.call(service)
				if err != nil || time.Since(began) > time.Second { // Consul holds a query while it has no leader
					mu.Lock()
					defer mu.Unlock()
					outage += stands
				}
			})
		}
	})
	c.Cleanup(cancel)
	return func() time.Duration {
		cancel()
		tries.Wait()
		return outage
	}
}
