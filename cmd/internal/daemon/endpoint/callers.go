package endpoint

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// The bounds on callers.
const (
	maxConnections = 2048
	maxHeader      = 64 << 10
	// readTimeout is for a whole request, and ends once that has been read.
	readTimeout = 30 * time.Second
	// idleTimeout is longer than Go's clients keep a connection, so that they are the ones to close it.
	idleTimeout = 2 * time.Minute
)

// callers is the open connections of one server.
type callers struct {
	limit int
	all   sync.WaitGroup

	mu   sync.Mutex // guards open
	open map[net.Conn]*caller
}

type caller struct {
	raw net.Conn
	// authorities are those that its certificate is or was checked against, if any.
	authorities *x509.CertPool
	// chain is what it has shown, from its first request on.
	chain []*x509.Certificate
}

func newCallers() *callers {
	// A call through the proxy takes two descriptors, and a move needs some too.
	files := syscall.Rlimit{Cur: 4 * maxConnections}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // if that fails, the guess stands
	return &callers{limit: int(min(maxConnections, files.Cur/4)), open: map[net.Conn]*caller{}}
}

// admit returns the connection to serve. It reads security under the lock, so that keepTrusted misses nobody.
func (c *callers) admit(raw net.Conn, security *atomic.Pointer[tls.Config]) (conn net.Conn, hasRoom bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.open) >= c.limit {
		return nil, false
	}
	conn, who := raw, &caller{raw: raw}
	if config := security.Load(); config != nil {
		conn, who.authorities = tls.Server(raw, config), config.ClientCAs
	}
	c.open[conn] = who
	c.all.Add(1)
	return conn, true
}

// track is an http.Server's ConnState.
func (c *callers) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch secured, isTLS := conn.(*tls.Conn); {
	case state == http.StateActive && isTLS:
		c.open[conn].chain = secured.ConnectionState().PeerCertificates
	case state == http.StateClosed || state == http.StateHijacked:
		delete(c.open, conn)
		c.all.Done()
	}
}

// keepTrusted closes the connections that authorities do not vouch for.
func (c *callers) keepTrusted(authorities *x509.CertPool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, who := range c.open {
		if !authorities.Equal(who.authorities) && !isVouchedFor(who.chain, authorities) {
			who.raw.Close() // closing the TLS layer could wait for the caller
		}
	}
}

func isVouchedFor(chain []*x509.Certificate, authorities *x509.CertPool) bool {
	if len(chain) == 0 {
		return false
	}
	opts := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		opts.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(opts)
	return err == nil
}
