package services

import (
	"context"
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/services/internal/plan"
	"github.com/readdress/readdress/registrar/services/internal/schedule"
)

// Instances reads the agent, and returns its services as they will be once they have moved and the node is on an
// address. It opens their forwards, but writes nothing to the agent, and so may be called during a Pause.
func (r *Registrar) Instances(ctx context.Context, node netip.Addr) (consul.Instances, error) {
	rd := r.newRound(schedule.Round{Calls: ctx, Current: ctx}, r.current())
	query := consul.Query{DataDir: rd.target.setup.settings.Consul.DataDir, ConfigDirs: rd.settings.ConfigDirs}
	agent, err := r.reader.Read(ctx, rd.target.setup.Client(), query)
	if err != nil {
		return consul.Instances{}, err
	}
	in := &plan.Input{Now: time.Now(), Settings: rd.settings, Agent: agent, Past: r.store.Past()}
	in.Busy = nil // what an owner is writing needs a copy too
	result := rd.plan(in)
	return in.Instances(result, node, rd.probe), ctx.Err()
}
