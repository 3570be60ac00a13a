package proxy

import (
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// A nomadSpotter tells Nomad from other callers, though it does not give its
// name. Each of its syncs lists the services and then the checks, on one
// connection. The first comes right after agent/self, and the rest 30 s apart.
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

// A trail is when a connection last made each call of a sync.
type trail struct {
	self, services, sync time.Time
	isNomad              bool
}

const (
	syncPeriod = 30 * time.Second
	// slack is how far apart the calls of one sync may be, and how far off its period.
	slack = 3 * time.Second
	// maxTrails bounds how many connections are followed.
	maxTrails = 256
)

// spots reports whether req is a part of Nomad's sync.
func (s *nomadSpotter) spots(req *http.Request) bool { return s.spotsAt(req, time.Now()) }

func (s *nomadSpotter) spotsAt(req *http.Request, now time.Time) bool {
	call, _ := strings.CutPrefix(req.URL.Path, "/v1/agent/")
	if call != "self" && call != "services" && call != "checks" || !strings.HasPrefix(req.UserAgent(), "Go-http-client/") {
		return false
	}
	local, _ := req.Context().Value(http.LocalAddrContextKey).(net.Addr)
	from := connection{local, req.RemoteAddr}
	s.mu.Lock()
	defer s.mu.Unlock()
	t, known := s.trails[from]
	if !known {
		s.makeRoom(now)
	}
	if now.Sub(t.services) > 2*syncPeriod+slack {
		t.isNomad = false // the port may be somebody else's by now
	}
	switch call {
	case "self":
		t.self = now
	case "services":
		t.services = now
	case "checks":
		if now.Sub(t.services) < slack {
			isFirst := t.sync.IsZero() && t.services.Sub(t.self).Abs() < slack
			t.isNomad = t.isNomad || isFirst || (t.services.Sub(t.sync)-syncPeriod).Abs() < slack
			t.sync = now
		}
	}
	s.trails[from] = t
	return t.isNomad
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
