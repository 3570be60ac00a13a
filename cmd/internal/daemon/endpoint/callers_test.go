package endpoint

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/readdress/readdress/config"
)

// A pipeListener has no socket, so that a test can run on a clock of its own. A nil connection is a failed accept.
type pipeListener struct {
	conns chan net.Conn
	close func()
}

func (l pipeListener) Accept() (net.Conn, error) {
	switch conn, isOpen := <-l.conns; {
	case !isOpen:
		return nil, net.ErrClosed
	case conn == nil:
		return nil, &net.OpError{Op: "accept", Err: syscall.EMFILE}
	default:
		return conn, nil
	}
}

func (l pipeListener) Close() error { l.close(); return nil }
func (pipeListener) Addr() net.Addr { return nil }

// send makes a call, and returns all that comes back until the server hangs up.
func (l pipeListener) send(request string) string {
	ours, theirs := net.Pipe()
	defer ours.Close()
	l.conns <- theirs
	go func() { _, _ = io.WriteString(ours, request) }()
	answer, _ := io.ReadAll(ours)
	return string(answer)
}

func onPipes(t *testing.T, story func(*testing.T, *Endpoint, pipeListener, *observer.ObservedLogs)) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		conns := make(chan net.Conn)
		listener := pipeListener{conns, sync.OnceFunc(func() { close(conns) })}
		e := New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			if r.URL.Path == "/panic" {
				panic("a bug")
			}
			if wait, err := time.ParseDuration(r.URL.RawQuery); err == nil {
				time.Sleep(wait)
			}
			fmt.Fprint(w, "ended: ", r.Context().Err())
		}), zap.New(core))
		e.current = e.serve(listener, config.Listener{Address: "pipes"}, nil)
		defer e.Close(0)
		story(t, e, listener, logs)
	})
}

func TestACallerThatStallsIsHungUpOnButOneThatWaitsIsNot(t *testing.T) {
	onPipes(t, func(t *testing.T, _ *Endpoint, l pipeListener, _ *observer.ObservedLogs) {
		for request, want := range map[string]time.Duration{
			"GET / HTTP/1.1\r\nHo": readTimeout,
			"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{": readTimeout,
			"GET / HTTP/1.1\r\nHost: a\r\n\r\n":                       idleTimeout,
		} {
			start := time.Now()
			l.send(request)
			require.InDelta(t, want, time.Since(start), float64(time.Second), request)
		}
		require.Contains(t, l.send("GET /?1h HTTP/1.0\r\n\r\n"), "ended: <nil>")
		require.Contains(t, l.send("PUT /?1h HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}"), "ended: <nil>")
		require.Contains(t, l.send("GET / HTTP/1.0\r\nLong: "+strings.Repeat("x", 2*maxHeader)), "431")
	})
}

func TestCallersPastTheLimitAreTurnedAwayAtOnce(t *testing.T) {
	onPipes(t, func(t *testing.T, e *Endpoint, l pipeListener, logs *observer.ObservedLogs) {
		for range e.current.callers.limit {
			go l.send("")
		}
		synctest.Wait()
		for range 100 {
			require.Empty(t, l.send("GET / HTTP/1.0\r\n\r\n"))
		}
		require.Equal(t, 5, logs.Len(), "the log is not flooded")
		require.Contains(t, logs.All()[0].ContextMap()["reason"], "turned away")

		time.Sleep(readTimeout + time.Second)
		require.Contains(t, l.send("GET / HTTP/1.0\r\n\r\n"), "200 OK")
	})
}

func TestPanicsAndFailedAcceptsAreLogged(t *testing.T) {
	onPipes(t, func(t *testing.T, _ *Endpoint, l pipeListener, logs *observer.ObservedLogs) {
		l.conns <- nil
		l.send("GET /panic HTTP/1.0\r\n\r\n")
		require.Contains(t, logs.FilterLevelExact(zap.WarnLevel).All()[0].ContextMap()["reason"], "too many open files")
		require.Contains(t, logs.FilterLevelExact(zap.ErrorLevel).All()[0].ContextMap()["reason"], "a bug")
	})
}
