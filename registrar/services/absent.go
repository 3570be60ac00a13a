package services

import (
	"errors"
	"io/fs"
	"syscall"
)

// IsAbsent reports the error of a call to an address at which no agent listens.
func IsAbsent(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)
}

// FindsNoAgent reports that no agent has answered since the start, and that none listens now.
func (r *Registrar) FindsNoAgent() bool {
	state, setup := r.health.State(), r.current().setup
	return setup != nil && !state.Answered && IsAbsent(state.Outage(setup.agent))
}
