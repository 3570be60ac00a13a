package lab

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// A Mirror is a workload that tells each client which address it sees it come from.
type Mirror struct {
	tcp *Workload
	udp net.PacketConn
}

// ServeMirror answers HTTP and UDP on one address, such as "192.0.2.10:8080".
func (h *Host) ServeMirror(address string) *Mirror {
	h.Helper()
	m := &Mirror{tcp: h.Serve(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) }))}
	require.NoError(h, h.Do(func() (err error) {
		m.udp, err = new(net.ListenConfig).ListenPacket(context.Background(), "udp"+family(address), address)
		return err
	}))
	go func() {
		buffer := make([]byte, 1500)
		for _, from, err := m.udp.ReadFrom(buffer); err == nil; _, from, err = m.udp.ReadFrom(buffer) {
			_, _ = m.udp.WriteTo([]byte(from.String()), from)
		}
	}()
	return m
}

// Close stops listening.
func (m *Mirror) Close() {
	m.tcp.Close()
	require.NoError(m.tcp.host, m.udp.Close())
}

// AskMirror asks a [Mirror] once, by "tcp" or "udp" and from a new socket, which address it sees the host come from.
func (h *Host) AskMirror(network, address string, patience time.Duration) (seen string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := h.Dial(ctx, network, address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return AskMirrorOver(conn, patience)
}

// AskMirrorOver is [Host.AskMirror] over a connection that stays open.
func AskMirrorOver(conn net.Conn, patience time.Duration) (seen string, err error) {
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: mirror\r\n\r\n"); err != nil {
		return "", err
	}
	buffer := make([]byte, 1500)
	n, err := conn.Read(buffer) // the answer is written in one piece
	if err != nil {
		return "", err
	}
	answer := string(buffer[:n])
	seen, _, err = net.SplitHostPort(answer[strings.LastIndex(answer, "\n")+1:])
	return seen, err
}
