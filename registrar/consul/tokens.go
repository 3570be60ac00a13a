package consul

import (
	"cmp"
	"context"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/registrar/consul/stored"
)

// anonymousAccessor identifies the token that Consul uses for a call that has none.
const anonymousAccessor = "00000000-0000-0000-0000-000000000002"

// A TokenLoss says what the agent's next start would lack of the tokens that it has now.
type TokenLoss struct {
	// Agent says that it would have no token for its own calls, and IsRevoked that it would have one that Consul refuses.
	Agent     bool `json:"agent,omitempty"`
	IsRevoked bool `json:"is_revoked,omitempty"`
	// Default says that calls without a token would no longer get the one that they get now.
	Default bool `json:"default,omitempty"`
}

// TokenLoss compares the tokens in the agent's files and folders with those that it runs with.
func (c *Client) TokenLoss(ctx context.Context, agent Info, places []string) (loss TokenLoss) {
	config := new(stored.ConfigDirs).Read(places, "")
	if !agent.ACLs || len(places) == 0 || config.Err != nil {
		return loss
	}
	next := config.Tokens
	if agent.StoresTokens {
		next = stored.ReadAPITokens(agent.DataDir).Over(next)
	}
	own := cmp.Or(next.Agent, next.Default)
	loss.Agent = own == "" && !agent.StoresTokens
	loss.IsRevoked = own != "" && c.As(own).IsRevoked(ctx)

	var byDefault api.ACLToken
	if !agent.StoresTokens && c.As("").read(ctx, "/v1/acl/token/self", "", &byDefault) == nil {
		loss.Default = byDefault.AccessorID != anonymousAccessor && byDefault.SecretID != next.Default
	}
	return loss
}
