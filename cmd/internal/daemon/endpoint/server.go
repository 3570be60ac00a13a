package endpoint

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/readdress/readdress/config"
)

// A server serves one listening socket.
type server struct {
	net.Listener
	spec     config.Listener
	security atomic.Pointer[tls.Config] // nil for plain HTTP
	http     *http.Server
	log      *serverLog
	callers  *callers

	accepting sync.WaitGroup
}

// Accept decides on TLS for each connection, so that a reload can change it and keep the socket.
func (s *server) Accept() (net.Conn, error) {
	for {
		raw, err := s.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if conn, hasRoom := s.callers.admit(raw, &s.security); hasRoom {
			return conn, nil
		}
		s.log.warn(fmt.Sprintf("a caller was turned away, since %d connections are open", s.callers.limit))
		raw.Close()
	}
}

func (s *server) update(spec config.Listener, security *tls.Config) error {
	if path, ok := socketPath(spec.Address); ok && spec.SocketMode != s.spec.SocketMode {
		if err := os.Chmod(path, spec.SocketMode); err != nil {
			return err
		}
	}
	s.spec = spec
	s.security.Store(security)
	return nil
}

// stopAccepting lets each connection end after its request. http.Server.Shutdown
// would drop one that was accepted and has not been read yet.
func (s *server) stopAccepting() {
	s.Close()
	s.accepting.Wait()
	s.http.SetKeepAlivesEnabled(false)
}

func (s *server) close(grace time.Duration) {
	drained := make(chan struct{})
	go func() {
		s.callers.all.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(grace):
	}
	s.http.Close()
}
