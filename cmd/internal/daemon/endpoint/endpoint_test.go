package endpoint

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/readdress/readdress/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is an Endpoint whose /slow waits to be released.
type rig struct {
	*Endpoint
	entered, release chan struct{}
}

func newRig(t *testing.T, passed ...*os.File) rig {
	r := rig{entered: make(chan struct{}, 1), release: make(chan struct{})}
	r.Endpoint = New(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/slow" {
			r.entered <- struct{}{}
			select {
			case <-r.release:
			case <-request.Context().Done():
			}
		}
		fmt.Fprint(w, "ok")
	}), zap.NewNop(), passed...)
	t.Cleanup(func() { r.Close(0) })
	return r
}

func socket(t *testing.T) config.Listener {
	dir, err := os.MkdirTemp("", "endpoint") // t.TempDir can be too long for a socket
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return config.Listener{Address: "unix://" + filepath.Join(dir, "s"), SocketMode: 0o660}
}

func occupy(t *testing.T) (*net.TCPListener, config.Listener) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, config.Listener{Address: listener.Addr().String()}
}

func get(spec config.Listener, path string) error {
	transport := http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		if path, ok := socketPath(spec.Address); ok {
			return net.Dial("unix", path)
		}
		return net.Dial("tcp", spec.Address)
	}}
	response, err := (&http.Client{Transport: &transport}).Get("http://endpoint" + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.ReadAll(response.Body)
	return err
}

func (r rig) slowRequest() <-chan error {
	result, spec := make(chan error, 1), r.Serving()
	go func() { result <- get(spec, "/slow") }()
	<-r.entered
	return result
}

func TestASwitchCutsNoRequestShort(t *testing.T) {
	r, first, second := newRig(t), socket(t), socket(t)
	require.NoError(t, r.Switch(first))
	slow := r.slowRequest()

	require.NoError(t, r.Switch(second))
	require.NoError(t, get(second, "/"))
	require.ErrorIs(t, get(first, "/"), os.ErrNotExist)
	close(r.release)
	require.NoError(t, <-slow)
}

func TestAFailedSwitchChangesNothing(t *testing.T) {
	r, first := newRig(t), socket(t)
	require.NoError(t, r.Switch(first))
	_, busy := occupy(t)
	require.ErrorContains(t, r.Switch(busy), "address already in use")
	require.ErrorContains(t, r.Switch(config.Listener{Address: first.Address, CertFile: "/no/cert", KeyFile: "/no/key"}), "cert_file /no/cert")
	assert.Equal(t, first, r.Serving())
	require.NoError(t, get(first, "/"))
}

func TestOurOwnListenerIsNotInTheWay(t *testing.T) {
	free, byAddress := occupy(t)
	byName := config.Listener{Address: fmt.Sprint("localhost:", free.Addr().(*net.TCPAddr).Port)}
	free.Close()
	r := newRig(t)
	require.NoError(t, r.Switch(byAddress))
	require.NoError(t, r.Switch(byName))
	require.NoError(t, get(byAddress, "/"))
}

func TestCloseWaitsOnlyForTheGrace(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.Switch(socket(t)))
	stuck := r.slowRequest()
	r.Close(time.Millisecond)
	require.Error(t, <-stuck)

	require.NoError(t, r.Switch(socket(t)))
	finishing := r.slowRequest()
	time.AfterFunc(20*time.Millisecond, func() { close(r.release) })
	r.Close(time.Hour)
	require.NoError(t, <-finishing)
}

func TestOnlyADeadSocketIsReplaced(t *testing.T) {
	r, spec := newRig(t), socket(t)
	path, _ := socketPath(spec.Address)
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.Error(t, r.Switch(spec), "a file")
	require.NoError(t, os.Remove(path))

	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	require.Error(t, r.Switch(spec), "a live socket")
	other.SetUnlinkOnClose(false)
	other.Close()

	for _, spec.SocketMode = range []os.FileMode{0o666, 0o600} {
		require.NoError(t, r.Switch(spec))
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, spec.SocketMode, info.Mode().Perm())
	}
}

func TestAPassedSocketIsUsedWhereItFits(t *testing.T) {
	listener, spec := occupy(t)
	file, err := listener.File()
	require.NoError(t, err)
	defer file.Close()
	r := newRig(t, file)
	for range 2 {
		require.NoError(t, r.Switch(spec))
		require.NoError(t, get(spec, "/"))
		assert.Empty(t, r.Unused())

		require.NoError(t, r.Switch(socket(t)))
		assert.Equal(t, []string{spec.Address}, r.Unused())
	}
}
