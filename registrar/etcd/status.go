package etcd

// A State sums up a key. Scripts and metrics see the same words as for a service.
type State string

// The states of a key.
const (
	Current   State = "current"   // it is on the current address
	Pending   State = "pending"   // it is about to be written, or waits for an address or for etcd
	Held      State = "held"      // its port answers on the old address, where it stays for now
	Contested State = "contested" // its owner keeps undoing the move
	Failed    State = "failed"    // it can't be written
	Ignored   State = "ignored"   // it may be another machine's
)

// NeedsLook is false for Current and Ignored.
func (s State) NeedsLook() bool { return s != Current && s != Ignored }

// A Status is what `status` and `plan` show of one key. It has no value, which may hold a secret.
type Status struct {
	// ID and Name are both the key's name, and Kind is "etcd", so that a script can read it as it does a service.
	ID      string `json:"id"`
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	Address string `json:"address"`
	State   State  `json:"state"`
	// Reason says why, and what to do. Where it says both, Why and Cure are its halves.
	Reason string `json:"reason"`
	Why    string `json:"why,omitempty"`
	Cure   string `json:"cure,omitempty"`
	// Changes is what a move would rewrite, or would if it were not held back.
	Changes []Change `json:"changes,omitempty"`
}

// A Change is one address of a move.
type Change struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
}

func newStatus(name string) Status { return Status{ID: name, Name: name, Kind: "etcd", State: Current} }

func (s Status) with(state State, why, cure string) Status {
	s.State, s.Reason = state, why
	if cure != "" {
		s.Reason, s.Why, s.Cure = why+"; "+cure, why, cure
	}
	return s
}
