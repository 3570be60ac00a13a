package lab

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
)

// A Request is one HTTP request, TCP connection or UDP datagram that arrived.
type Request struct {
	Time   time.Time
	Local  string // the address that it arrived on, without the port
	Method string
	Path   string
	Query  string
	Header http.Header
	Body   string
}

// A Workload is a listener that records what it gets.
type Workload struct {
	host     *Host
	listener io.Closer

	mu       sync.Mutex // guards requests
	requests []Request
}

// ServeHTTP answers every request with 200. An address of ":80" takes both
// families, "0.0.0.0:80" IPv4 only, and "[::]:80" IPv6 only.
func (h *Host) ServeHTTP(address string) *Workload {
	h.Helper()
	return h.Serve(address, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

// Serve is [Host.ServeHTTP] with a handler of the caller's.
func (h *Host) Serve(address string, handler http.Handler) *Workload {
	h.Helper()
	server := &http.Server{ReadHeaderTimeout: Patience}
	w := &Workload{host: h, listener: server}
	server.Handler = http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		local := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		w.record(local, Request{Method: r.Method, Path: r.URL.Path, Query: r.URL.RawQuery, Header: r.Header.Clone(), Body: string(body)})
		handler.ServeHTTP(response, r)
	})
	listener := h.listen(address)
	go func() { _ = server.Serve(listener) }()
	return w
}

// ServeTCP accepts connections and closes them.
func (h *Host) ServeTCP(address string) *Workload {
	h.Helper()
	listener := h.listen(address)
	w := &Workload{host: h, listener: listener}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			w.record(conn.LocalAddr(), Request{})
			_ = conn.Close()
		}
	}()
	return w
}

// ServeUDP echoes datagrams.
func (h *Host) ServeUDP(address string) *Workload {
	h.Helper()
	var conn net.PacketConn
	require.NoError(h, h.Do(func() (err error) {
		conn, err = new(net.ListenConfig).ListenPacket(context.Background(), "udp"+family(address), address)
		return err
	}))
	w := &Workload{host: h, listener: conn}
	go func() {
		buffer := make([]byte, 1500)
		for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
			w.record(conn.LocalAddr(), Request{Body: string(buffer[:n])})
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
	return w
}

func (h *Host) listen(address string) (listener net.Listener) {
	h.Helper()
	require.NoError(h, h.Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp"+family(address), address)
		return err
	}))
	return listener
}

// family keeps Go from widening a wildcard address to both families.
func family(address string) string {
	switch parsed, err := netip.ParseAddrPort(address); {
	case err != nil:
		return ""
	case parsed.Addr().Is4():
		return "4"
	default:
		return "6"
	}
}

func (w *Workload) record(local net.Addr, r Request) {
	r.Time = time.Now()
	r.Local, _, _ = net.SplitHostPort(local.String())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests = append(w.requests, r)
}

// Requests returns what has arrived since the last [Workload.Reset].
func (w *Workload) Requests() []Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.requests)
}

// Reset forgets what has arrived.
func (w *Workload) Reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests = nil
}

// WaitRequestOn waits for a further request on a local address, and returns it.
func (w *Workload) WaitRequestOn(address string) (found Request) {
	w.host.Helper()
	since := time.Now()
	w.host.WaitFor("a request on "+address, func() bool {
		return slices.ContainsFunc(w.Requests(), func(r Request) bool {
			found = r
			return r.Local == address && r.Time.After(since)
		})
	})
	return found
}

// Close stops listening.
func (w *Workload) Close() {
	w.host.Helper()
	require.NoError(w.host, w.listener.Close())
}
