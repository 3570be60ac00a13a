package registrar

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/readdress/readdress/registrar/internal/agent"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/stored"
)

// An observation is the agent at one moment.
type observation struct {
	info agent.Info
	// infoErr is why info is empty: the token may not read it.
	infoErr  error
	services map[string]definition.Service
	// checks is by service ID, and has the node's under "". Maintenance is left out, and so is never written.
	checks map[string][]agent.Check

	// dataDir is empty if the agent stores nothing, or if we can't learn where.
	dataDir   string
	persisted stored.Definitions
	files     stored.Definitions
}

// storesNothing reports an agent that runs with -dev.
func (o *observation) storesNothing() bool { return o.dataDir == "" && o.infoErr == nil }

// aclsAreOff is false too if the token may not ask.
func (o *observation) aclsAreOff() bool { return !o.info.ACLs && o.infoErr == nil }

// An observer reads the agent and its files. It parses again only what has changed.
type observer struct {
	services   agent.Listing
	dataDir    stored.DataDir
	configDirs stored.ConfigDirs
}

// observe asks the agent about itself only if known, which saves time, is empty.
func (ob *observer) observe(ctx context.Context, setup *Setup, known agent.Info) (*observation, error) {
	o := &observation{info: known, checks: map[string][]agent.Check{}}
	client := setup.agent
	if known.Version == "" {
		if o.info, o.infoErr = client.Self(ctx); o.infoErr != nil && !agent.IsDenied(o.infoErr) {
			return nil, o.infoErr
		}
	}
	var checks map[string]agent.Check
	var servicesErr, checksErr error
	var lists sync.WaitGroup
	lists.Go(func() { servicesErr = client.Services(ctx, &ob.services) })
	lists.Go(func() { checks, checksErr = client.Checks(ctx) })
	if o.dataDir = cmp.Or(setup.settings.Consul.DataDir, o.info.DataDir); o.dataDir != "" {
		o.persisted = ob.dataDir.Read(o.dataDir, client.Namespace)
	} else if o.infoErr != nil {
		o.persisted.Err = errors.New("the token may not ask the agent where it is")
	}
	o.files = ob.configDirs.Read(setup.settings.Consul.ConfigDirs)
	lists.Wait()

	o.services = ob.services.ByID
	for _, c := range checks {
		if !definition.IsMaintenance(c.CheckID) {
			o.checks[c.ServiceID] = append(o.checks[c.ServiceID], c)
		}
	}
	return o, cmp.Or(servicesErr, checksErr)
}

// concealed is what ACLs keep out of the agent's lists.
type concealed struct {
	services map[string]bool
	// all says that no service is listed, and that the token may not read just any.
	all, node bool
}

// maxLookups bounds the questions that one round asks about unlisted services.
const maxLookups = 32

// findConcealed tells what the token may not read from what is gone. Suspects
// are services that the lists lack, though we know of them.
func findConcealed(ctx context.Context, client *agent.Client, o *observation, suspects []string) concealed {
	found := concealed{services: map[string]bool{}}
	if o.aclsAreOff() {
		return found
	}
	for _, known := range []stored.Definitions{o.persisted, o.files} {
		for id := range known.Services {
			if _, listed := o.services[id]; !listed {
				suspects = append(suspects, id)
			}
		}
	}
	for _, id := range suspects {
		if len(found.services) >= maxLookups { // the rest are hardly different
			found.services[id] = true
		} else if _, _, err := client.Service(ctx, id); agent.IsDenied(err) {
			found.services[id] = true
		}
	}
	// With nothing listed and nothing else to go by, ask about a service that does not exist.
	found.all = len(o.services)+len(found.services) == 0 && client.DeniesServices(ctx)
	for id, c := range o.persisted.Checks {
		if c.ServiceID == "" && len(o.checks[""]) == 0 {
			checks, err := client.ChecksOf(ctx, "")
			found.node = err == nil && checks[id].CheckID == "" && c.File.Holds()
			break
		}
	}
	return found
}
