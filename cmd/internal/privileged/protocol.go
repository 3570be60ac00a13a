// Package privileged is the part of the package that runs as root: it writes Consul's address file, and
// restarts consul.service. systemd starts it for each request. It does not trust the daemon, and takes
// from it only addresses, never a file or a command.
package privileged

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/readdress/readdress/cmd/internal/addressfile"
	"github.com/readdress/readdress/config"
)

// Socket is where readdress-agent.socket listens.
const Socket = "/run/readdress-agent.sock"

const maxRequest = 64 << 10

// A request has exactly one of its fields set.
type request struct {
	Write   *addressfile.File `json:"write,omitempty"`
	Remove  bool              `json:"remove,omitempty"`
	Restart bool              `json:"restart,omitempty"`
}

type answer struct {
	Error string `json:"error,omitempty"`
}

// Write has config.DefaultAddressFile replaced.
func Write(ctx context.Context, f addressfile.File) error { return ask(ctx, request{Write: &f}) }

// Remove has it deleted.
func Remove(ctx context.Context) error { return ask(ctx, request{Remove: true}) }

// Restart returns once the agent has been started again. The restart goes on if ctx ends.
func Restart(ctx context.Context) error { return ask(ctx, request{Restart: true}) }

func ask(ctx context.Context, r request) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", Socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var a answer
	if err := errors.Join(json.NewEncoder(conn).Encode(r), json.NewDecoder(conn).Decode(&a)); err != nil {
		return fmt.Errorf("readdress-agent@.service gave no answer: %w", err)
	}
	if a.Error != "" {
		return errors.New(a.Error)
	}
	return nil
}

// Serve answers one request.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	var a answer
	if err := carryOut(ctx, in); err != nil {
		a.Error = err.Error()
	}
	return json.NewEncoder(out).Encode(a)
}

func carryOut(ctx context.Context, in io.Reader) error {
	var r request
	decoder := json.NewDecoder(io.LimitReader(in, maxRequest))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&r); {
	case err != nil:
		return fmt.Errorf("not a request: %w", err)
	case r.Write != nil:
		return addressfile.Write(config.DefaultAddressFile, *r.Write)
	case r.Remove:
		return addressfile.Remove(config.DefaultAddressFile)
	case r.Restart:
		return restart(ctx)
	default:
		return errors.New("not a request: it asks for nothing")
	}
}
