package consul

import "context"

// IsRevoked reports that Consul does not know c's token. Any token that it knows may read itself.
func (c *Client) IsRevoked(ctx context.Context) bool {
	return IsDenied(c.read(ctx, "/v1/acl/token/self", "", new(struct{})))
}
