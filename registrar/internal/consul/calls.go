package consul

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar/internal/definition"
)

const (
	readTimeout = 5 * time.Second
	// A write that we give up on may still be carried out, and out of order, so it gets longer.
	writeTimeout = 30 * time.Second
)

// Info is what an agent says of itself.
type Info struct {
	Version, Node string
	// Address is the one that the agent advertises to the cluster.
	Address netip.Addr
	// Bind is the one that it listens on for the cluster; it may be unspecified.
	Bind netip.Addr
	// DataDir is empty on an agent that stores nothing.
	DataDir string
	ACLs    bool
	// StoresTokens says that tokens which are set through the API go into the data_dir, and are loaded from there.
	StoresTokens bool
	// GRPCPorts are the plain and the TLS port on which Envoy gets its configuration. One that is off is not above 0.
	GRPCPorts [2]int
}

// A Check is a check as the API lists it: without its definition.
type Check struct {
	CheckID, ServiceID string
	Name, Status, Type string
	Output             string
}

// Token returns our own token.
func (c *Client) Token() string { return c.token }

// As returns a client for the same agent that calls with another token, or with none.
func (c *Client) As(token string) *Client {
	other := *c
	other.token = token
	return &other
}

// call makes one request with c's token.
func (c *Client) call(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	if strings.ContainsFunc(c.token, unicode.IsControl) {
		return errToken
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, tokenKey{}, c.token), timeout)
	defer cancel()
	defer c.calls.begin()()
	return redact(request(ctx), c.token)
}

func (c *Client) read(ctx context.Context, path, filter string, out any) error {
	return c.call(ctx, readTimeout, func(ctx context.Context) error {
		_, err := c.api.Raw().Query(path, out, (&api.QueryOptions{Filter: filter}).WithContext(ctx))
		return err
	})
}

func (c *Client) write(ctx context.Context, path string, body any) error {
	return c.call(ctx, writeTimeout, func(ctx context.Context) error {
		_, err := c.api.Raw().Write(path, body, nil, new(api.WriteOptions).WithContext(ctx))
		return err
	})
}

// memberAlive is serf's first status. The later ones are leaving, left and failed.
const memberAlive = 1

// Self needs agent:read.
func (c *Client) Self(ctx context.Context) (Info, error) {
	var self struct {
		Config      struct{ Version, NodeName string }
		Member      api.AgentMember
		DebugConfig struct {
			DataDir, BindAddr     string
			ACLsEnabled           bool
			HTTPMaxConnsPerClient int64
			GRPCPort, GRPCTLSPort int
			// Consul 1.9 renamed this.
			ACLEnableTokenPersistence bool
			ACLTokens                 struct{ EnablePersistence bool }
		}
	}
	err := c.read(ctx, "/v1/agent/self", "", &self)
	if err == nil || IsDenied(err) {
		c.shared.limit.Store(self.DebugConfig.HTTPMaxConnsPerClient)
	}
	if self.Member.Status > memberAlive {
		return Info{}, errLeaving
	}
	return Info{
		Version: self.Config.Version,
		Node:    self.Config.NodeName,
		Address: definition.ParseAddr(self.Member.Addr),
		Bind:    definition.ParseAddr(self.DebugConfig.BindAddr),
		DataDir: self.DebugConfig.DataDir,
		ACLs:    self.DebugConfig.ACLsEnabled,

		GRPCPorts:    [2]int{self.DebugConfig.GRPCPort, self.DebugConfig.GRPCTLSPort},
		StoresTokens: self.DebugConfig.ACLEnableTokenPersistence || self.DebugConfig.ACLTokens.EnablePersistence,
	}, err
}

// A Listing is the agent's services. It silently lacks those that the token may not read.
type Listing struct {
	// ByID is replaced, never changed.
	ByID map[string]definition.Service
	sum  [sha256.Size]byte
}

// UnmarshalJSON keeps what l has if the answer is the same as last time, which it nearly always is.
func (l *Listing) UnmarshalJSON(raw []byte) error {
	sum := sha256.Sum256(raw)
	if sum == l.sum {
		return nil
	}
	var listed map[string]definition.Body
	if err := json.Unmarshal(raw, &listed); err != nil {
		return err
	}
	*l = Listing{make(map[string]definition.Service, len(listed)), sum}
	for id, body := range listed {
		l.ByID[id] = definition.FromAgent(body, "")
	}
	return nil
}

// Services brings a Listing up to date.
func (c *Client) Services(ctx context.Context, into *Listing) error {
	return c.read(ctx, "/v1/agent/services", "", into)
}

// Service looks one service up. Unlike Services, it fails for one that the token may not read.
func (c *Client) Service(ctx context.Context, id string) (s definition.Service, exists bool, err error) {
	if strings.Contains(id, "/") || id == "register" || strings.Trim(id, ".") == "" {
		// As part of a path, this ID would reach another route.
		var listing Listing
		err := c.read(ctx, "/v1/agent/services", "ID == "+quote(id), &listing)
		s, exists = listing.ByID[id]
		return s, exists, err
	}
	var body definition.Body
	if err := c.read(ctx, "/v1/agent/service/"+id, "", &body); Status(err) == http.StatusNotFound {
		return s, false, nil
	} else if err != nil {
		return s, false, err
	}
	return definition.FromAgent(body, ""), true, nil
}

// DeniesServices reports that the token lacks service:read on all names. Unlike a list, this call is refused aloud.
func (c *Client) DeniesServices(ctx context.Context) bool {
	match := &api.IntentionMatch{By: api.IntentionMatchDestination, Names: []string{"readdress-permission-probe"}}
	return IsDenied(c.call(ctx, readTimeout, func(ctx context.Context) error {
		_, _, err := c.api.Connect().IntentionMatch(match, (&api.QueryOptions{AllowStale: true}).WithContext(ctx))
		return err
	}))
}

// Checks lists the checks by ID. It silently lacks those that the token may not read.
func (c *Client) Checks(ctx context.Context) (checks map[string]Check, err error) {
	err = c.read(ctx, "/v1/agent/checks", "", &checks)
	return checks, err
}

// ChecksOf is Checks for one service, or for the node if serviceID is empty.
func (c *Client) ChecksOf(ctx context.Context, serviceID string) (checks map[string]Check, err error) {
	err = c.read(ctx, "/v1/agent/checks", "ServiceID == "+quote(serviceID), &checks)
	return checks, err
}

// catalogTags returns a service's tags as the servers have them.
func (c *Client) catalogTags(ctx context.Context, node string, s definition.Service) (tags []string, found bool) {
	var instances []api.CatalogService
	filter := "Node == " + quote(node) + " and ServiceID == " + quote(s.ID)
	if err := c.read(ctx, "/v1/catalog/service/"+s.Name(), filter, &instances); err != nil || len(instances) != 1 {
		return nil, false
	}
	return instances[0].ServiceTags, true
}

// Register sends a registration. It never asks to replace existing checks, which would end a maintenance.
func (c *Client) Register(ctx context.Context, call definition.Call) error {
	return c.write(ctx, call.Path, call.Body)
}

// DeregisterService removes a service with its checks and sidecar, if it is there.
func (c *Client) DeregisterService(ctx context.Context, id string) error {
	err := c.write(ctx, "/v1/agent/service/deregister/"+id, nil)
	if !IsUnavailable(err) && err != nil {
		// Versions differ in how they refuse an unknown ID.
		if _, exists, lookErr := c.Service(ctx, id); lookErr == nil && !exists {
			return nil
		}
	}
	return err
}

// DeregisterCheck removes a check, if it is there.
func (c *Client) DeregisterCheck(ctx context.Context, id string) error {
	err := c.write(ctx, "/v1/agent/check/deregister/"+id, nil)
	if !IsUnavailable(err) && !IsDenied(err) && err != nil {
		if checks, lookErr := c.Checks(ctx); lookErr == nil && checks[id].CheckID == "" {
			return nil
		}
	}
	return err
}

// quote makes a string of the filter language, which knows Go's escapes but for \".
func quote(text string) string {
	quoted := strconv.Quote(text)
	return `"` + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `\x22`) + `"`
}
