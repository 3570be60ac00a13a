package mover

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/readdress/readdress/cmd/internal/cluster"
	"github.com/readdress/readdress/cmd/internal/history"
)

const (
	memoryFile    = "agent.json"
	memoryVersion = 1
)

// Memory is what lets a daemon that has just started move an agent that hangs. It holds no token.
type Memory struct {
	Version int             `json:"version"`
	History history.History `json:"history,omitempty"`
	Known   cluster.Known   `json:"known,omitzero"`
	// File is the address file that we have written, if any.
	File string `json:"file,omitempty"`
	// Removed is the last one that we have deleted. Consul's own files beside it count again.
	Removed string  `json:"removed,omitempty"`
	Attempt attempt `json:"attempt,omitzero"`
}

// An attempt is the move of the agent to one address, with all the restarts that it takes.
type attempt struct {
	From netip.Addr `json:"from"`
	To   netip.Addr `json:"to"`
	// OutSince is when From stopped working, if it had. Began is the first restart, and At the latest.
	OutSince time.Time `json:"out_since,omitzero"`
	Began    time.Time `json:"began"`
	At       time.Time `json:"at"`
	// Owed says that we may have stopped the agent, and have not seen it run since.
	Owed     bool `json:"owed,omitempty"`
	Failures int  `json:"failures,omitempty"`
	// Failure is why the latest restart did not move the agent, and Futile says that another would not either.
	Failure failure `json:"failure,omitzero"`
	Futile  bool    `json:"futile,omitempty"`
	// HealthIndex is the node's from before. The servers have taken the new address only once that has changed.
	HealthIndex uint64 `json:"health_index,omitempty"`
	// wereCritical holds the checks that were so before, and are not waited for.
	wereCritical []string
	// FailedAt is when the servers were first seen to take the node for failed, and NoGoodbye why they might.
	FailedAt  time.Time `json:"failed_at,omitzero"`
	NoGoodbye string    `json:"no_goodbye"`
	// DoneAt is when a server was seen to have the node alive on To.
	DoneAt time.Time `json:"done_at,omitzero"`
	// CaughtUp says that clients have since been sent to all its services again. What fails later is not the restart's doing.
	CaughtUp bool `json:"caught_up,omitempty"`
}

// A failure is what keeps the agent from being moved.
type failure struct {
	Cause string `json:"cause"`
	Cure  string `json:"cure"`
}

// ReadMemory returns the zero Memory for a file that is missing or corrupt: all of it is learned again.
// One from a newer readdress keeps its Version, and is never overwritten.
func ReadMemory(stateDir string) (m Memory) {
	data, _ := os.ReadFile(filepath.Join(stateDir, memoryFile))
	if err := json.Unmarshal(data, &m); m.Version > memoryVersion {
		return Memory{Version: m.Version}
	} else if err != nil {
		return Memory{}
	}
	return m
}

// save writes the file unless it would stay the same.
func (m Memory) save(stateDir string) error {
	path := filepath.Join(stateDir, memoryFile)
	if m.Version > memoryVersion {
		return fmt.Errorf("%s was written by a newer readdress", path)
	}
	m.Version = memoryVersion
	data, err := json.Marshal(m)
	if old, _ := os.ReadFile(path); err != nil || bytes.Equal(old, data) {
		return err
	}
	err = renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(stateDir))
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("writing %s: %w", path, cause.Err) // without the temporary file's name
	}
	return err
}
