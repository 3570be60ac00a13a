package services

import (
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

// barrierRetry is how soon a barrier that could not be written is tried again.
const barrierRetry = 2 * time.Second

// writeBarriers puts up and takes away the barriers of ports. It comes before the moves, which may need one.
func (rd *round) writeBarriers(barriers []plan.Barrier) (allWritten bool) {
	allWritten = true
	for _, b := range barriers {
		allWritten = rd.writeBarrier(b) && allWritten
	}
	return allWritten
}

func (rd *round) writeBarrier(b plan.Barrier) (isWritten bool) {
	ctx, agent, id := rd.turn.Calls, rd.target.setup.agent, zap.String("id", b.Key.ID())
	unlock, ok := rd.r.store.LockForRound(rd.turn.Current, b.Key)
	if !ok {
		return false
	}
	defer unlock()

	message, fields := "service open to clients again", []zap.Field{id}
	write := func(client *consul.Client) error { return client.DeregisterCheck(ctx, b.Check.ID) }
	if b.Keeper.ID != "" {
		message, fields = "service kept from clients", append(fields, zap.Uint16("port", b.Keeper.Port), zap.String("belongs_to", b.Keeper.ID))
		call := b.Check.Alone().Calls(false, func(definition.Check) bool { return true })[0]
		write = func(client *consul.Client) error { return client.Register(ctx, call) }
	}
	err := write(agent.As(b.Check.Token))
	if consul.IsDenied(err) { // the service's token may have been revoked
		err = write(agent)
	}
	switch {
	case err == nil:
		rd.r.log.Info(message, fields...)
	case ctx.Err() == nil:
		rd.r.log.Warn("the check that keeps clients from a service could not be written", id, zap.Error(err))
	}
	return err == nil
}
