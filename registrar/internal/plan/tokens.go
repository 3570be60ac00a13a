package plan

import (
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// Tokens returns those that the write would register with.
func (d Decision) Tokens() (tokens []string) {
	if w := d.Write; w.Register {
		for _, call := range w.Service.Calls(w.WithSidecar, func(c definition.Check) bool { return w.Send[c.ID] }) {
			tokens = append(tokens, call.Token)
		}
		if w.WithSidecar && w.Service.Sidecar != nil {
			tokens = append(tokens, w.Service.Sidecar.Token)
		}
	}
	return slices.DeleteFunc(tokens, func(token string) bool { return token == "" })
}

// WithRevokedToken returns what `readdress plan` is to show of a write that has a token which Consul does not know.
func (d Decision) WithRevokedToken() Memory {
	reason := "the token that it was registered with has been revoked or has expired, so Consul would deny the move; have its owner register it again, with a valid token"
	if d.service.declared != nil {
		reason = "its token has been revoked or has expired, so Consul would deny the write; put a valid one in its block"
	}
	m := d.Memory
	m.Statuses = d.service.statuses(Failed, reason, d.action.changes)
	return m
}
