// Package endpoint serves HTTP on an address that can change while it runs.
package endpoint

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/event"
)

// An Endpoint is one handler's place on the network. Its methods must not be called concurrently.
type Endpoint struct {
	handler http.Handler
	log     *zap.Logger
	passed  []*os.File

	current *server // nil while nothing is served
	// retired servers take no new connection, and finish the requests that they have.
	retired []*server
}

// New returns an Endpoint that listens nowhere. It prefers one of the passed listening sockets to a new one.
func New(handler http.Handler, log *zap.Logger, passed ...*os.File) *Endpoint {
	return &Endpoint{handler: handler, log: log, passed: passed}
}

// Serving returns where e listens. It is zero for nowhere.
func (e *Endpoint) Serving() config.Listener {
	if e.current == nil {
		return config.Listener{}
	}
	return e.current.spec
}

// Switch reads spec's certificates, and serves there from now on. No request is
// cut short, unless its caller's certificate is no longer trusted. After an error, e serves as it did before.
func (e *Endpoint) Switch(spec config.Listener) error {
	security, err := loadTLS(spec)
	if err != nil {
		return err
	}
	old := e.current
	switch {
	case spec.Address == "":
		e.retire()
		return nil
	case old != nil && old.spec.Address == spec.Address:
		err := old.update(spec, security)
		e.closeUntrusted()
		return err
	}
	listener, err := e.listen(spec)
	if errors.Is(err, syscall.EADDRINUSE) && old != nil && samePort(old.spec.Address, spec.Address) {
		// We may be in our own way, as between 127.0.0.1:8550 and 0.0.0.0:8550.
		e.retire()
		if listener, err = e.listen(spec); err != nil {
			if back, backErr := e.listen(old.spec); backErr == nil {
				e.current = e.serve(back, old.spec, old.security.Load())
			}
		}
	}
	if err != nil {
		return err
	}
	e.retire()
	e.current = e.serve(listener, spec, security)
	e.closeUntrusted()
	return nil
}

// closeUntrusted cuts off the callers that the present ca_file would not let in.
func (e *Endpoint) closeUntrusted() {
	if security := e.current.security.Load(); security != nil && security.ClientCAs != nil {
		e.current.callers.keepTrusted(security.ClientCAs)
		for _, s := range e.retired {
			if s.security.Load() != nil { // or else its callers came in by other means, such as a socket's mode
				s.callers.keepTrusted(security.ClientCAs)
			}
		}
	}
}

func (e *Endpoint) retire() {
	if e.current != nil {
		e.current.stopAccepting()
		e.retired, e.current = append(e.retired, e.current), nil
	}
}

// Close gives the requests in flight a moment to finish, and then cuts every connection.
func (e *Endpoint) Close(grace time.Duration) {
	e.retire()
	var closing sync.WaitGroup
	for _, s := range e.retired {
		closing.Go(func() { s.close(grace) })
	}
	closing.Wait()
	e.retired = nil
}

func (e *Endpoint) serve(listener net.Listener, spec config.Listener, security *tls.Config) *server {
	log := newServerLog(e.log.With(zap.String("listen", spec.Address)))
	s := &server{Listener: listener, spec: spec, log: log, callers: newCallers()}
	s.security.Store(security)
	// There is no write timeout: a blocking query may wait for ten minutes, and a stream for ever.
	s.http = &http.Server{
		Handler: e.handler, ReadTimeout: readTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader,
		ErrorLog: log.forHTTP(), ConnState: s.callers.track,
	}
	s.accepting.Go(func() {
		if err := s.http.Serve(s); !errors.Is(err, net.ErrClosed) {
			failed := event.Event{Kind: event.ListenerFailed, Reason: "listen=" + spec.Address + ": " + err.Error()}
			e.log.Error("listener failed", failed.Unlogged(), zap.String("listen", spec.Address), zap.Error(err))
		}
	})
	return s
}

func samePort(a, b string) bool {
	_, portA, errA := net.SplitHostPort(a)
	_, portB, errB := net.SplitHostPort(b)
	return errA == nil && errB == nil && portA == portB
}
