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
	entries, _, err := c.Far.API.Health().Service(service, "", true, &api.QueryOptions{Datacenter: datacenter})
	if err != nil {
		return "", err
	}
	if len(entries) == 0 {
		return "", errors.New("no healthy instance")
	}
	address = addressOf(entries[0])
	found, err := c.Far.Lookup(service)
	if err != nil {
		return "", err
	}
	if !slices.Contains(found, address) {
		return "", fmt.Errorf("%w: %q, not %s", errOtherAddress, found, address)
	}
	client := http.Client{Transport: &http.Transport{DialContext: c.FarHost.Dial, DisableKeepAlives: true}, Timeout: requestTimeout}
	response, err := client.Get("http://" + net.JoinHostPort(address, strconv.Itoa(entries[0].Service.Port)) + "/health")
	if err != nil {
		return "", err
	}
	return address, response.Body.Close()
}

var errOtherAddress = errors.New("DNS gives another address")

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

// Observe tries [Cluster.Reach] 20 times a second, until stop is called. That returns for how long the tries failed or took over a second.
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
				_, err := c.Reach(service)
				if errors.Is(err, errOtherAddress) { // The service has moved between the two lookups.
					_, err = c.Reach(service)
				}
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
