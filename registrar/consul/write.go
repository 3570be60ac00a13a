package consul

import (
	"context"
	"slices"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// A Write is all that is to be sent to the agent for one service, or for one check of the node.
// What may change while it waits for its turn is named here, and looked up by the Writer.
type Write struct {
	// Register asks for Service to be registered, with the checks in Send, and perhaps its sidecar.
	// A check that must be sent on its own keeps the status that it has at that moment.
	Register    bool
	Service     definition.Service
	Send        map[string]bool
	WithSidecar bool
	// KeepTags asks for the catalog's tags in place of Service's.
	KeepTags bool
	// UseOwnToken stands our token in for the owner's, which is not known.
	UseOwnToken bool
	// Retyped holds the checks that must be made anew, or the agent would leave the checker of their old type running.
	Retyped []Removal
	// These are removed afterwards.
	DropChecks, DropServices []Removal

	Expect Expectation
}

// A Removal is a service or check to deregister, and the token to do it with.
type Removal struct{ ID, Token string }

// IsEmpty reports that there is nothing to send.
func (w Write) IsEmpty() bool { return !w.Register && len(w.DropChecks)+len(w.DropServices) == 0 }

// Requests returns how many times w writes to the agent.
func (w Write) Requests() int { return len(w.steps()) }

// SentChecks returns the checks that w registers.
func (w Write) SentChecks() []definition.Check {
	return slices.DeleteFunc(slices.Clone(w.Service.AllChecks()), func(c definition.Check) bool { return !w.Send[c.ID] })
}

// A step is one request.
type step func(context.Context, *Client) error

func (w Write) steps() (steps []step) {
	if w.Register {
		for _, call := range w.Service.Calls(w.WithSidecar, func(c definition.Check) bool { return w.Send[c.ID] }) {
			steps = append(steps, func(ctx context.Context, client *Client) error {
				return client.As(call.Token).Register(ctx, call)
			})
		}
	}
	if len(w.Retyped) > 0 {
		// Registering first shows that the agent takes the new check, before the old one goes.
		steps = slices.Concat(steps, removals(w.Retyped, (*Client).DeregisterCheck), steps)
	}
	return slices.Concat(steps, removals(w.DropChecks, (*Client).DeregisterCheck), removals(w.DropServices, (*Client).DeregisterService))
}

func removals(all []Removal, deregister func(*Client, context.Context, string) error) (steps []step) {
	for _, gone := range all {
		steps = append(steps, func(ctx context.Context, client *Client) error {
			return client.asOwner(gone.Token, func(client *Client) error { return deregister(client, ctx, gone.ID) })
		})
	}
	return steps
}
