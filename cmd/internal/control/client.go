package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/registrar/agents"
)

// ErrNotRunning says that nothing listens on the control socket.
var ErrNotRunning = errors.New("readdress is not running")

// answerLimit is how long a daemon may take to begin its answer.
const answerLimit = 2 * stallLimit

// A Client talks to the daemon that uses StateDir.
type Client struct{ StateDir string }

// ConfigPath returns the absolute path of the daemon's configuration.
func (c Client) ConfigPath(ctx context.Context) (path string, err error) {
	err = c.call(ctx, http.MethodGet, "/config-path", func(answer *json.Decoder) error { return answer.Decode(&path) })
	return path, err
}

// Status has the daemon compare itself with the agent, and returns how things stand.
func (c Client) Status(ctx context.Context) (status Status, err error) {
	err = c.call(ctx, http.MethodGet, "/status", func(answer *json.Decoder) error { return answer.Decode(&status) })
	return status, err
}

// History returns the last changes of address, oldest first.
func (c Client) History(ctx context.Context) (changes []history.Change, err error) {
	err = c.call(ctx, http.MethodGet, "/history", func(answer *json.Decoder) error { return answer.Decode(&changes) })
	return changes, err
}

// Reload has the daemon read its configuration again, and waits for the move that follows.
func (c Client) Reload(ctx context.Context, progress func(pending int)) (Status, error) {
	var last update
	err := c.call(ctx, http.MethodPost, "/reload", func(answer *json.Decoder) error {
		for {
			last = update{}
			if err := answer.Decode(&last); err != nil || last.Refused != "" || last.Status != nil {
				return err
			}
			progress(last.Pending)
		}
	})
	if err != nil {
		return Status{}, err
	} else if last.Status == nil {
		return Status{}, fmt.Errorf("config refused; the running one stays:\n%s", last.Refused)
	}
	return *last.Status, nil
}

// MoveAgent has the daemon restart the agents on their bindings' addresses, and waits for the outcome.
func (c Client) MoveAgent(ctx context.Context, request agents.Request) (move AgentMove, err error) {
	err = c.call(ctx, http.MethodPost, fmt.Sprint("/move-agent?force=", request.IsForced), func(answer *json.Decoder) error {
		for {
			move = AgentMove{}
			switch err := answer.Decode(&move); {
			case move.Waiting != "":
				request.Waiting(move.Waiting)
			case move.Note != "":
				request.Note(move.Note)
			default:
				return err
			}
		}
	})
	return move, err
}

func (c Client) call(ctx context.Context, method, path string, read func(*json.Decoder) error) error {
	conn, err := c.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	request, err := http.NewRequestWithContext(ctx, method, "http://readdress"+path, nil)
	if err != nil {
		return err
	}
	transport := http.Transport{
		DialContext:           func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		ResponseHeaderTimeout: answerLimit,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("the daemon in %s does not answer: %w", c.StateDir, err)
	}
	defer response.Body.Close()
	if err := read(json.NewDecoder(response.Body)); err != nil {
		return fmt.Errorf("reading the daemon's answer (%s): %w", response.Status, err)
	}
	return nil
}

func (c Client) dial() (conn net.Conn, err error) {
	dir, err := os.OpenFile(c.StateDir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err == nil {
		defer dir.Close()
		conn, err = net.Dial("unix", socketIn(dir))
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w: nothing answers on control.sock in %s\n"+
			"Start it with `systemctl start readdress` or `readdress run`. If it runs on another state_dir, pass --state-dir;\n"+
			"a change of state_dir needs a restart. If that folder is read-only, the daemon's log says so", ErrNotRunning, c.StateDir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("control.sock in %s: permission denied; run this as root, or as the daemon's user", c.StateDir)
	}
	return conn, err
}
