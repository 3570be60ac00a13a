package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// Raft is the servers' cluster, as its leader sees it.
type Raft struct {
	// Voters is in order of name.
	Voters []Member `json:"voters,omitempty"`
	Leader string   `json:"leader,omitempty"`
	// IsHealthy says that autopilot finds every server healthy.
	IsHealthy bool `json:"is_healthy,omitempty"`
}

// Raft needs operator:read, and a leader.
func (c *Client) Raft(ctx context.Context) (Raft, error) {
	raft, err := c.raft(ctx, api.QueryOptions{})
	if err != nil {
		return raft, err
	}
	var health struct{ Healthy bool }
	if err := c.read(ctx, "/v1/operator/autopilot/health", "", &health); Status(err) != http.StatusTooManyRequests && err != nil {
		return raft, err // 429 is its way to say no
	}
	raft.IsHealthy = health.Healthy
	return raft, nil
}

// OwnRaft is Raft as this server has last heard of it, also while it is cut off. It leaves out IsHealthy.
func (c *Client) OwnRaft(ctx context.Context) (Raft, error) {
	return c.raft(ctx, api.QueryOptions{AllowStale: true})
}

func (c *Client) raft(ctx context.Context, options api.QueryOptions) (raft Raft, err error) {
	var config api.RaftConfiguration
	_, err = c.query(ctx, readTimeout, "/v1/operator/raft/configuration", options, &config)
	for _, server := range config.Servers {
		if rpc, err := netip.ParseAddrPort(server.Address); err == nil && server.Voter {
			raft.Voters = append(raft.Voters, Member{Name: server.Node, RPC: rpc})
		}
		if server.Leader {
			raft.Leader = server.Node
		}
	}
	slices.SortFunc(raft.Voters, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return raft, err
}

// TurnKey is the key that a server holds while it is moved on request. A session's lock would not do, since leaving ends it.
const TurnKey = "readdress/moving-server"

// A Turn is the value of TurnKey.
type Turn struct {
	Node  string    `json:"node"`
	Since time.Time `json:"since"`
}

// TakeTurn makes TurnKey unless it exists, and returns who holds it.
func (c *Client) TakeTurn(ctx context.Context, ours Turn) (holder Turn, err error) {
	value, _ := json.Marshal(ours) // a name and a time
	var pair *api.KVPair
	for pair == nil && err == nil { // its holder may delete it between the two calls
		err = c.call(ctx, readTimeout, func(ctx context.Context) error {
			_, _, err := c.api.KV().CAS(&api.KVPair{Key: TurnKey, Value: value}, new(api.WriteOptions).WithContext(ctx))
			return err
		})
		if err == nil {
			holder, pair, err = c.turn(ctx)
		}
	}
	return holder, err
}

// EndTurn deletes TurnKey if a node holds it.
func (c *Client) EndTurn(ctx context.Context, node string) error {
	holder, pair, err := c.turn(ctx)
	if err != nil || holder.Node != node {
		return err
	}
	return c.call(ctx, readTimeout, func(ctx context.Context) error {
		_, _, err := c.api.KV().DeleteCAS(pair, new(api.WriteOptions).WithContext(ctx))
		return err
	})
}

func (c *Client) turn(ctx context.Context) (holder Turn, pair *api.KVPair, err error) {
	err = c.call(ctx, readTimeout, func(ctx context.Context) error {
		pair, _, err = c.api.KV().Get(TurnKey, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
		return err
	})
	if pair != nil {
		_ = json.Unmarshal(pair.Value, &holder) // a value of somebody else's has no holder, and blocks all the same
	}
	return holder, pair, err
}

// Sessions returns the name, or else the ID, of each session of a node. An ACL filters the answer in silence, unless the token has session:read.
func (c *Client) Sessions(ctx context.Context, node string) (names []string, err error) {
	var sessions []api.SessionEntry
	_, err = c.query(ctx, readTimeout, "/v1/session/node/"+node, api.QueryOptions{AllowStale: true}, &sessions)
	for _, s := range sessions {
		names = append(names, cmp.Or(s.Name, s.ID))
	}
	return names, err
}
