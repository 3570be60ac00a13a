package consul

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// defaultConnectionLimit is Consul's default for http_max_conns_per_client. It holds until the agent has told us its own.
	defaultConnectionLimit = 200
	// reservedConnections is how many of those the proxy leaves to readdress and its commands.
	reservedConnections = 8
)

// ErrNoConnectionLeft refuses a call through the proxy that would take a connection which we need ourselves.
var ErrNoConnectionLeft = errors.New("the proxy's callers hold all the connections that Consul allows one address; raise limits.http_max_conns_per_client in Consul's config")

// A connectionCount keeps the proxy's connections below the agent's limit. A limit of 0 is none.
type connectionCount struct{ open, limit atomic.Int64 }

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func (c *connectionCount) limited(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		release := sync.OnceFunc(func() { c.open.Add(-1) })
		open, limit := c.open.Add(1), c.limit.Load()
		if limit > 0 && open > max(limit-reservedConnections, limit/2) {
			release()
			return nil, ErrNoConnectionLeft
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			release()
			return nil, err
		}
		return countedConn{conn, release}, nil
	}
}

type countedConn struct {
	net.Conn
	release func()
}

func (c countedConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

// callsInFlight knows when each call that has no answer yet began.
type callsInFlight struct{ began sync.Map }

func (c *callsInFlight) begin() (end func()) {
	now := new(time.Now())
	c.began.Store(now, nil)
	return func() { c.began.Delete(now) }
}

// Waiting returns for how long our oldest call has had no answer.
func (c *Client) Waiting() (longest time.Duration) {
	for began := range c.calls.began.Range {
		longest = max(longest, time.Since(*began.(*time.Time)))
	}
	return longest
}
