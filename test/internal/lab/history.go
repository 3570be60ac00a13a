package lab

import (
	"encoding/json"
	"time"

	"github.com/stretchr/testify/require"
)

// An AddressChange is one entry of `readdress history --json`.
type AddressChange struct {
	At                       time.Time
	Binding, From, To, Cause string
	OutageSeconds            *float64 `json:"outage_seconds"`
	Ongoing                  bool
	Events                   []Event
}

// An Event is one step of an [AddressChange].
type Event struct {
	At            time.Time
	Event, Detail string
	IDs           []string
	Count         int
}

// Event returns the first event of this kind, or the zero value.
func (c AddressChange) Event(kind string) Event {
	return find(c.Events, func(e Event) bool { return e.Event == kind })
}

// History runs `readdress history`.
func (d *Daemon) History() []AddressChange {
	d.host.Helper()
	result := d.CLI("history", "--json")
	require.Zero(d.host, result.Exit, result.Output())
	var history struct{ Changes []AddressChange }
	require.NoError(d.host, json.Unmarshal([]byte(result.Stdout), &history))
	return history.Changes
}

// WaitChange waits until the last change is one to address, and no outage is under way.
func (d *Daemon) WaitChange(address string) (last AddressChange) {
	d.host.Helper()
	d.host.Eventually(func(t require.TestingT) {
		changes := d.History()
		require.NotEmpty(t, changes)
		last = changes[len(changes)-1]
		require.True(t, last.To == address && !last.Ongoing, "the last change is %+v", last)
	})
	return last
}
