package proxy

import (
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// This file is for a host with no nomad block, where Nomad can't be asked whether it uses the proxy.
//
// Nomad does not give its name, and any Go program can read what it reads. So only one thing shows that Nomad
// uses the proxy: it registers a service under an ID of Nomad's. A Nomad that has nothing to register is prompted
// to, by a list in which one of its services looks outdated. We find the callers that are worth prompting.
//
// Afterwards, only Nomad's own calls may show that it is still there. If any caller's did, another owner could hide that
// Nomad has gone back to calling Consul, and Nomad would end a service's maintenance when it undoes the move.

// A resemblance says how much a connection's reads are like Nomad's. Each sync of Nomad's lists the services
// and then the checks. The first comes right after agent/self, and the rest 30 s apart.
type resemblance int

const (
	unlike resemblance = iota
	// mayBeNomad has begun or made one sync.
	mayBeNomad
	// likelyNomad has made two, a period apart, or has registered a service of Nomad's.
	// Its reads keep a Nomad that is trusted from being taken for silent.
	likelyNomad
)

// A nomadSpotter follows the reads of each connection.
type nomadSpotter struct {
	mu     sync.Mutex
	trails map[connection]trail
}

// A connection is told by its two addresses. All callers of a unix socket have
// the same remote one, but each connection has a local one of its own, by pointer.
type connection struct {
	local  net.Addr
	remote string
}

func connectionOf(req *http.Request) connection {
	local, _ := req.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return connection{local, req.RemoteAddr}
}

// A trail is when a connection last listed the services, and last began a whole sync.
type trail struct {
	services, sync time.Time
	resemblance    resemblance
}

const (
	syncPeriod = 30 * time.Second
	// slack is how far apart the calls of one sync may be, and how far off its period.
	slack = 3 * time.Second
	// maxTrails bounds how many connections are followed.
	maxTrails = 256
)

// note follows one request, and judges its connection if the request is one that a sync makes.
func (s *nomadSpotter) note(req *http.Request, now time.Time) resemblance {
	call, _ := strings.CutPrefix(req.URL.Path, "/v1/agent/")
	if call != "self" && call != "services" && call != "checks" || !strings.HasPrefix(req.UserAgent(), "Go-http-client/") {
		return unlike
	}
	from := connectionOf(req)
	s.mu.Lock()
	defer s.mu.Unlock()
	t, known := s.trails[from]
	if !known {
		s.makeRoom(now)
	}
	if !t.services.IsZero() && now.Sub(t.services) > 2*syncPeriod+slack {
		t = trail{} // the port may be somebody else's by now
	}
	switch {
	case call == "self":
		t.resemblance = max(t.resemblance, mayBeNomad)
	case call == "services":
		t.services = now
	case now.Sub(t.services) < slack:
		t.resemblance = max(t.resemblance, mayBeNomad)
		if (t.services.Sub(t.sync) - syncPeriod).Abs() < slack {
			t.resemblance = likelyNomad
		}
		t.sync = t.services
	}
	s.trails[from] = t
	return t.resemblance
}

// registered notes a connection on which a service of Nomad's was registered. While Consul is away, Nomad's syncs keep no pace.
func (s *nomadSpotter) registered(from connection, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.makeRoom(now)
	s.trails[from] = trail{services: now, sync: now, resemblance: likelyNomad}
}

func (s *nomadSpotter) makeRoom(now time.Time) {
	if s.trails == nil {
		s.trails = map[connection]trail{}
	}
	for from, t := range s.trails {
		if len(s.trails) >= maxTrails && (t.sync.IsZero() || now.Sub(t.sync) > syncPeriod+slack) {
			delete(s.trails, from)
		}
	}
	if len(s.trails) >= maxTrails {
		clear(s.trails)
	}
}
