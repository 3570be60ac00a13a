package probe

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/services/follow"
)

func TestWithNoFileDescriptorLeftTheAnswerIsUnknown(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	at := netip.MustParseAddrPort(listener.Addr().String())
	require.Equal(t, follow.Yes, New(t.Context(), netwatch.Snapshot{}).IsBound(netwatch.TCP, at))

	require.Equal(t, follow.Yes, ForOneService(t.Context(), netwatch.Snapshot{}).IsBound(netwatch.TCP, at))

	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	p := New(t.Context(), netwatch.Snapshot{})
	answers := []follow.Answer{p.IsBound(netwatch.TCP, at), p.Fresh(t.Context()).Serves(netwatch.UDP, at), p.connects(at)}
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))

	require.Equal(t, []follow.Answer{follow.Unknown, follow.Unknown, follow.Unknown}, answers)
	require.ErrorIs(t, p.Err(), syscall.EMFILE)
}
