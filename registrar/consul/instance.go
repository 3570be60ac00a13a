package consul

import "github.com/readdress/readdress/registrar/internal/definition"

// An Instance is one service of the agent, or one sidecar, as its clients should have it.
type Instance struct {
	// Service is as the agent lists it, with its owner's token, but on the addresses where it belongs.
	definition.Service
	// Checks holds its own as the agent lists them, with maintenance and barriers.
	Checks []Check
	// Health is the worst status of its checks and the node's, less maintenance and barriers. A check that has yet to
	// run where it belongs counts as it was before the change.
	Health string
	// IsCutOff says that nothing answers there.
	IsCutOff bool
	// IsMoved says that the agent has it where it belongs, and IsOnLostAddress that it has it where nothing arrives.
	IsMoved, IsOnLostAddress bool
	// MayFailLate says that the agent may yet make a check of it critical that has passed since its start.
	MayFailLate bool
}

// Instances is all that the agent has.
type Instances struct {
	List []Instance
	// NodeChecks is as Instance.Checks.
	NodeChecks []Check
}
