package consul

import (
	"context"

	"github.com/readdress/readdress/registrar/consul/stored"
)

// Hidden is what ACLs keep out of the agent's lists.
type Hidden struct {
	Services map[string]bool
	// All says that no service is listed, and that the token may not read just any.
	All bool
	// Node says that the node's checks are hidden.
	Node bool
	// Unchecked says that the rest is from an earlier snapshot, so that what is not listed may be hidden or gone.
	Unchecked bool
}

// Any reports that the lists may lack something.
func (h Hidden) Any() bool { return len(h.Services) > 0 || h.All || h.Node || h.Unchecked }

// maxRefusals is how many services must be found hidden before the other unlisted ones are taken to be so too.
const maxRefusals = 32

// FindHidden tells what the token may not read from what is gone, and completes s with that. Remembered
// are the services that we know of. It takes a call for each unlisted one, and gives up once stop is closed.
func (r *Reader) FindHidden(ctx context.Context, stop <-chan struct{}, client *Client, s *Snapshot, remembered []string) error {
	if s.ACLsAreOff() {
		return nil
	}
	found := Hidden{Services: map[string]bool{}}
	for id := range s.unlisted(remembered) {
		select {
		case <-stop:
			return nil
		default:
		}
		if len(found.Services) >= maxRefusals {
			found.Services[id] = true
		} else if _, _, err := client.Service(ctx, id); IsDenied(err) {
			found.Services[id] = true
		} else if IsUnavailable(err) {
			return err
		}
	}
	// With nothing listed and nothing else to go by, ask about a service that does not exist.
	found.All = len(s.Services)+len(found.Services) == 0 && client.DeniesServices(ctx)
	for id, c := range s.Persisted.Checks {
		if c.ServiceID == "" && len(s.Checks[""]) == 0 {
			checks, err := client.ChecksOf(ctx, "")
			found.Node = err == nil && checks[id].CheckID == "" && stored.Unchanged(c.File)
			break
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s.Hidden, r.hidden = found, found
	return nil
}

func (s *Snapshot) unlisted(remembered []string) map[string]bool {
	ids := map[string]bool{}
	note := func(id string) {
		if _, listed := s.Services[id]; !listed {
			ids[id] = true
		}
	}
	for _, id := range remembered {
		note(id)
	}
	for _, known := range []stored.Definitions{s.Persisted, s.Files} {
		for id := range known.Services {
			note(id)
		}
	}
	return ids
}
