package endpoint

import (
	"crypto/tls"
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

	accepting, connections sync.WaitGroup
}

// Accept decides on TLS for each connection, so that a reload can change it and keep the socket.
func (s *server) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if security := s.security.Load(); err == nil && security != nil {
		conn = tls.Server(conn, security)
	}
	return conn, err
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

func (s *server) track(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.connections.Add(1)
	case http.StateClosed, http.StateHijacked:
		s.connections.Done()
	default:
	}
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
		s.connections.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(grace):
	}
	s.http.Close()
}
