package consul

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/internal/definition"
)

// A Snapshot is the agent at one moment. It is a plain value, and is never changed.
type Snapshot struct {
	Info Info
	// InfoErr is why Info is empty: the token may not read it.
	InfoErr  error
	Services map[string]definition.Service
	// Checks is by service ID, and has the node's under "". Maintenance and barriers are left out, and so are never written.
	Checks map[string][]Check
	// Barriers holds the ID of each barrier.
	Barriers map[string]bool
	Hidden   Hidden

	// AllChecks is by ID, and leaves none out.
	AllChecks map[string]Check

	// DataDir is empty if the agent stores nothing, or if we can't learn where.
	DataDir string
	// Persisted is what the data_dir holds, and Files what the agent's configuration files do.
	Persisted, Files stored.Definitions
	// WatchErr is why changes to the data_dir are not noticed.
	WatchErr error
	// ServesEnvoy says that the agent has proxies, and that something is connected to its gRPC port.
	ServesEnvoy bool
}

func (s *Snapshot) servesEnvoy() bool {
	for _, service := range s.Services {
		if service.BindsRegisteredAddress() {
			return slices.ContainsFunc(s.Info.GRPCPorts, func(port uint16) bool {
				clients, _ := netwatch.Connections(port) // where the kernel won't tell, no proxy is taken for Envoy
				return len(clients) > 0
			})
		}
	}
	return false
}

// StoresNothing reports an agent that runs with -dev.
func (s *Snapshot) StoresNothing() bool { return s.DataDir == "" && s.InfoErr == nil }

// ACLsAreOff is false too if the token may not ask.
func (s *Snapshot) ACLsAreOff() bool { return !s.Info.ACLs && s.InfoErr == nil }

// A Query says where and how to read an agent.
type Query struct {
	// DataDir is asked of the agent when it is empty.
	DataDir    string
	ConfigDirs []string
	// Info, if it is known, spares the agent one question.
	Info Info
}

// A Reader takes Snapshots, and parses again only what has changed. The zero value is ready for concurrent use.
type Reader struct {
	// Watcher follows the data_dir that is read.
	Watcher stored.Watcher

	mu         sync.Mutex // guards the rest
	services   Listing
	dataDir    stored.DataDir
	configDirs stored.ConfigDirs
	hidden     Hidden
}

// Read returns the agent as it is now. Hidden is as FindHidden last found it.
func (r *Reader) Read(ctx context.Context, client *Client, q Query) (*Snapshot, error) {
	s := &Snapshot{Info: q.Info, Checks: map[string][]Check{}, Barriers: map[string]bool{}}
	if q.Info.Version == "" {
		s.Info, s.InfoErr = client.Self(ctx)
	}
	switch {
	case s.InfoErr != nil && !IsDenied(s.InfoErr):
		return nil, s.InfoErr
	case s.Info.Status > Alive:
		return nil, errLeaving
	}
	if s.DataDir = cmp.Or(q.DataDir, s.Info.DataDir); s.DataDir != "" {
		s.WatchErr = r.Watcher.Follow(s.DataDir) // first, so that no change falls between the two
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var servicesErr, checksErr error
	var lists sync.WaitGroup
	lists.Go(func() { servicesErr = client.Services(ctx, &r.services) })
	lists.Go(func() { s.AllChecks, checksErr = client.Checks(ctx) })
	if s.DataDir != "" {
		s.Persisted = r.dataDir.Read(s.DataDir, client.Namespace)
	} else if s.InfoErr != nil {
		s.Persisted.Err = errors.New("the token may not ask the agent where it is")
	}
	var apiToken string
	if s.Info.StoresTokens && len(q.ConfigDirs) > 0 {
		apiToken = stored.ReadAPITokens(s.DataDir).Registration
	}
	s.Files = r.configDirs.Read(q.ConfigDirs, apiToken).Definitions
	lists.Wait()

	s.Services = r.services.ByID
	s.ServesEnvoy = s.servesEnvoy()
	for _, c := range s.AllChecks {
		if definition.IsDefined(c.CheckID) {
			s.Checks[c.ServiceID] = append(s.Checks[c.ServiceID], c)
		} else if definition.IsBarrier(c.CheckID) {
			s.Barriers[c.CheckID] = true
		}
	}
	if !s.ACLsAreOff() {
		s.Hidden = r.hidden
		s.Hidden.Unchecked = true
	}
	return s, cmp.Or(servicesErr, checksErr)
}
