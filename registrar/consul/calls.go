package consul

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"net/http"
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

// A Check is a check as the API lists it: without its definition.
type Check struct {
	CheckID, ServiceID string
	Name, Status, Type string
	Output             string
}

// IsHealthy reports a check that does not keep clients from its service.
func (c Check) IsHealthy() bool { return c.Status != api.HealthCritical }

// IsInMaintenance reports a check whose result no client goes by, given all that the agent has. A sidecar's alias
// repeats its parent's maintenance.
func (c Check) IsInMaintenance(all map[string]Check) bool {
	has := func(id string) bool { return all[id].CheckID != "" }
	parent := strings.TrimSuffix(c.ServiceID, definition.SidecarSuffix)
	return has(api.NodeMaint) || has(api.ServiceMaintPrefix+c.ServiceID) || c.Type == "alias" && has(api.ServiceMaintPrefix+parent)
}

// Token returns our own token.
func (c *Client) Token() string { return c.token }

// As returns a client for the same agent that calls with another token, or with none.
func (c *Client) As(token string) *Client {
	other := *c
	other.token = token
	return &other
}

// asOwner makes a call with a service's token, and then with ours if that one is refused: it may have been deleted.
func (c *Client) asOwner(token string, call func(*Client) error) error {
	err := call(c.As(token))
	if IsDenied(err) && token != c.token {
		return call(c)
	}
	return err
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
	_, err := c.query(ctx, readTimeout, path, api.QueryOptions{Filter: filter}, out)
	return err
}

func (c *Client) query(ctx context.Context, timeout time.Duration, path string, options api.QueryOptions, out any) (meta *api.QueryMeta, err error) {
	err = c.call(ctx, timeout, func(ctx context.Context) error {
		meta, err = c.api.Raw().Query(path, out, options.WithContext(ctx))
		return err
	})
	return meta, err
}

func (c *Client) write(ctx context.Context, path string, body any) error {
	return c.call(ctx, writeTimeout, func(ctx context.Context) error {
		_, err := c.api.Raw().Write(path, body, nil, new(api.WriteOptions).WithContext(ctx))
		return err
	})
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

// IsRevoked reports that Consul does not know c's token. Any token that it knows may read itself.
func (c *Client) IsRevoked(ctx context.Context) bool {
	return IsDenied(c.read(ctx, "/v1/acl/token/self", "", new(struct{})))
}
