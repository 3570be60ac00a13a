package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-version"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
)

const (
	aclGap = `ACLs may have filtered this answer; set CONSUL_HTTP_TOKEN to a token with ` +
		`node_prefix "" { policy = "read" } and service_prefix "" { policy = "read" }`
	rulesGap = `ACLs may have filtered this answer: Consul does not say so before 1.11, nor to a caller without a token; ` +
		`set CONSUL_HTTP_TOKEN to a token that also has acl = "read", so that its rules can be checked`
	leaderGap = "the server that answered has no leader, so its catalog may be out of date"
)

// standardTags are the tagged addresses that Consul itself hands to clients. A filter must name each.
var standardTags = []string{"lan", "lan_ipv4", "lan_ipv6", "wan", "wan_ipv4", "wan_ipv6"}

// A catalog makes the requests of one survey.
type catalog struct {
	client     *consul.Client
	datacenter string
	pattern    string

	mu          sync.Mutex // guards gaps and aclFiltered
	gaps        map[string]bool
	aclFiltered bool
}

func (c *catalog) noteGap(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gaps[reason] = true
}

// noteFiltering keeps the first sign that ACLs hide something.
func (c *catalog) noteFiltering(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.aclFiltered {
		c.gaps[reason], c.aclFiltered = true, true
	}
}

func (c *catalog) read(ctx context.Context, route, filter string, answer any) error {
	meta, err := c.client.Catalog(ctx, c.datacenter, route, filter, answer)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		address, _, _ := strings.Cut(failed.URL, "/v1/") // the rest is mostly our filter
		return fmt.Errorf("the Consul agent at %s does not answer: %w; set CONSUL_HTTP_ADDR to one that does", address, failed.Err)
	}
	switch {
	case consul.IsDenied(err):
		return fmt.Errorf("the Consul agent refuses the token in CONSUL_HTTP_TOKEN: %w", err)
	case err != nil:
		return fmt.Errorf("reading %s from Consul: %w", route, err)
	}
	if meta.ResultsFilteredByACLs {
		c.noteFiltering(aclGap)
	}
	if !meta.KnownLeader {
		c.noteGap(leaderGap)
	}
	return nil
}

// matches returns a filter on an address, and on the standard tags of a map of tagged addresses.
func (c *catalog) matches(address, tagged, suffix string) string {
	terms := []string{fmt.Sprintf("%s matches `%s`", address, c.pattern)}
	for _, tag := range standardTags {
		// A key that is missing would match any pattern.
		terms = append(terms, fmt.Sprintf("%[1]q in %[2]s and %[2]s.%[1]s%[3]s matches `%[4]s`", tag, tagged, suffix, c.pattern))
	}
	return strings.Join(terms, " or ")
}

// nodes also returns every placeholder.
func (c *catalog) nodes(ctx context.Context) (nodes []*api.Node, err error) {
	filter := fmt.Sprintf("%s or %q in Meta", c.matches("Address", "TaggedAddresses", ""), consul.PlaceholderMark)
	err = c.read(ctx, "/v1/catalog/nodes", filter, &nodes)
	return nodes, err
}

func (c *catalog) serviceFilter() string {
	return c.matches("ServiceAddress", "ServiceTaggedAddresses", ".Address")
}

// serviceNames may return more than is of use. On this route an old Consul ignores
// the filter, and some later ones can't filter on the node's address.
func (c *catalog) serviceNames(ctx context.Context) (names []string, err error) {
	var tagsByName map[string][]string
	err = c.read(ctx, "/v1/catalog/services", c.serviceFilter()+` or ServiceAddress == ""`, &tagsByName)
	for name := range tagsByName {
		if path.Clean("/"+name) == strings.TrimSuffix("/"+name, "/") {
			names = append(names, name)
		} else { // the agent would redirect the request to another name
			c.noteGap(fmt.Sprintf("Consul's API can't look up a service named %q", name))
		}
	}
	return names, err
}

func (c *catalog) instances(ctx context.Context, name string) (instances []*api.CatalogService, err error) {
	filter := fmt.Sprintf("%s or ServiceAddress == %q and Address matches `%s`", c.serviceFilter(), "", c.pattern)
	err = c.read(ctx, "/v1/catalog/service/"+name, filter, &instances)
	return instances, err
}

func (c *catalog) criticalChecks(ctx context.Context) (checks api.HealthChecks, err error) {
	err = c.read(ctx, "/v1/health/state/critical", "", &checks)
	return checks, err
}

// checkACLs finds out whether the lists may lack something, where Consul itself would not have said so.
func (c *catalog) checkACLs(ctx context.Context, members []consul.Member) error {
	// These routes refuse where a list would leave out. The names do not exist, so only a rule for all names allows them.
	for _, route := range []string{"/v1/coordinate/node/", "/v1/config/service-defaults/"} {
		if consul.IsDenied(c.read(ctx, route+"readdress-permission-probe", "", new(any))) {
			c.noteFiltering(aclGap)
			return nil
		}
	}
	if c.client.Token() != "" && len(members) > 0 && !slices.ContainsFunc(members, filtersInSilence) {
		return nil
	}
	switch denied, err := c.client.DeniedNames(ctx, c.datacenter); {
	case consul.IsDenied(err):
		c.noteFiltering(rulesGap)
	case err != nil:
		return fmt.Errorf("can't tell whether ACLs have filtered the answer: %w", err)
	case len(denied) > 0:
		c.noteFiltering("ACLs may have filtered this answer, since the token's policies deny " + problem.Some(denied) + "; use a token without such rules")
	}
	return nil
}

// filtersInSilence reports a running agent that does not send X-Consul-Results-Filtered-By-ACLs.
func filtersInSilence(m consul.Member) bool {
	v, err := version.NewVersion(m.Version)
	return m.Status == consul.Alive && (err != nil || v.Core().LessThan(version.Must(version.NewVersion("1.11"))))
}
