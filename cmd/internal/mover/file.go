package mover

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/readdress/readdress/cmd/internal/addressfile"
)

// keepFileTrue sees to it that the agent's next start, by whoever, is on an address that the host has.
func (m *Mover) keepFileTrue(ctx context.Context, s situation) failure {
	if failed := m.retireFile(ctx, s); failed != (failure{}) || s.Config.Agent == nil || s.Agent.IsServer {
		return failed
	}
	addresses, err := addressfile.Read(s.Config.Agent.AddressFile)
	if err != nil {
		return failure{} // checkMeans reports it
	}
	if !addresses.Advertise.IsValid() && s.stopped {
		addresses = s.Agent.Addresses
	}
	to := s.departureOf(addresses.Advertise).To
	if s.Network.Has(addresses.Advertise) || !to.IsValid() {
		return failure{}
	}
	failed := m.writeFile(ctx, s, addresses, to)
	if failed == (failure{}) {
		m.Log.Info("address file written", zap.String("file", s.Config.Agent.AddressFile), zap.Stringer("address", to))
	}
	return failed
}

// retireFile deletes a file of ours that the config no longer names. If it names another, that takes its content.
func (m *Mover) retireFile(ctx context.Context, s situation) failure {
	var old, next string
	m.locked(func() { old = m.Memory.File })
	if s.Config.Agent != nil {
		next = s.Config.Agent.AddressFile
	}
	if old == "" || old == next {
		return failure{}
	}
	f, err := addressfile.Read(old)
	if err == nil && next != "" && f.Advertise.IsValid() {
		err = write(ctx, next, f)
	}
	if err == nil {
		err = remove(ctx, old)
	}
	if err != nil {
		return failure{fmt.Sprintf("%s is no longer wanted, but stays: %v", old, err), "delete it"}
	}
	m.Log.Info("address file removed", zap.String("file", old))
	if stale := addressfile.Stale(old, s.Network); stale != "" && next == "" {
		m.Log.Warn("Consul's own config is out of date", zap.String("reason", stale), zap.String("cure", cureStaleConfig))
	}
	m.locked(func() { m.Memory.File, m.Memory.Removed = next, old })
	return failure{}
}
