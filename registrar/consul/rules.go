package consul

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/hcl"
)

// DeniedNames returns the rules by which the token's policies deny a node or a service, such as `service "db"`.
// It needs acl:read, unless ACLs are off or the token has no policy.
func (c *Client) DeniedNames(ctx context.Context, datacenter string) (rules []string, err error) {
	var token api.ACLToken
	_, err = c.Catalog(ctx, datacenter, "/v1/acl/token/self", "", &token)
	if Status(err) == http.StatusUnauthorized { // ACLs are off
		return nil, nil
	}
	if err != nil && c.token == "" { // the agent has no default token either
		_, err = c.As("anonymous").Catalog(ctx, datacenter, "/v1/acl/token/self", "", &token)
	}
	if err != nil {
		return nil, err
	}

	texts := []string{token.Rules} // a legacy token has its own
	for _, link := range token.Roles {
		var role api.ACLRole
		if _, err := c.Catalog(ctx, datacenter, "/v1/acl/role/"+link.ID, "", &role); err != nil {
			return nil, err
		}
		token.Policies = append(token.Policies, role.Policies...)
	}
	for _, link := range token.Policies {
		var policy api.ACLPolicy
		if _, err := c.Catalog(ctx, datacenter, "/v1/acl/policy/"+link.ID, "", &policy); err != nil {
			return nil, err
		}
		texts = append(texts, policy.Rules)
	}
	return denials(texts)
}

func denials(policies []string) (denied []string, err error) {
	type rule struct {
		Name   string `hcl:",key"`
		Policy string
	}
	for _, text := range policies {
		var policy struct {
			Node          []rule `hcl:"node,expand"`
			NodePrefix    []rule `hcl:"node_prefix,expand"`
			Service       []rule `hcl:"service,expand"`
			ServicePrefix []rule `hcl:"service_prefix,expand"`
		}
		if err := hcl.Decode(&policy, text); err != nil {
			return nil, fmt.Errorf("a policy of the token can't be parsed: %w", err)
		}
		for kind, rules := range map[string][]rule{"node": policy.Node, "node_prefix": policy.NodePrefix, "service": policy.Service, "service_prefix": policy.ServicePrefix} {
			for _, r := range rules {
				if strings.EqualFold(r.Policy, "deny") {
					denied = append(denied, fmt.Sprintf("%s %q", kind, r.Name))
				}
			}
		}
	}
	slices.Sort(denied)
	return slices.Compact(denied), nil
}
