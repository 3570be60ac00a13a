package admin

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/internal/nft"
)

// An Admin carries out the daemon's requests: through the part that runs as root if that is there, and otherwise itself.
type Admin struct {
	// StateDir keeps what it finds by itself.
	StateDir string
	// AddressFile is empty unless the operator has named one.
	AddressFile string
	// ConfigDirs stands in for the agent's own, if its process can't be seen.
	ConfigDirs []string
}

// hasRootPart is false for root, which needs none, and may be in another network namespace than that part.
func hasRootPart() bool { return os.Geteuid() != 0 && unix.Access(socket, unix.W_OK) == nil }

// Do carries out one request.
func (a Admin) Do(ctx context.Context, r Request) (Answer, error) {
	own := worker{stateDir: a.StateDir, addressFile: a.AddressFile, configDirs: a.ConfigDirs}
	if !hasRootPart() {
		return own.do(ctx, r)
	}
	if a.AddressFile == "" || !slices.Contains([]Action{Look, Keep, Prepare, Remove}, r.Action) {
		return ask(ctx, r)
	}

	// The root part takes no path, so a file other than the one that it finds is ours to write.
	found, err := ask(ctx, Request{Action: Look, Program: r.Program, Port: r.Port})
	if err != nil || found.Survey.AddressFile == a.AddressFile {
		return ask(ctx, r)
	}
	own.found = &found.Survey.Launch
	answer, err := own.do(ctx, r)
	answer.Survey.CanRestart = found.Survey.CanRestart
	if err == nil && r.Action == Prepare && len(answer.Survey.Obstacles) == 0 {
		_, err = ask(ctx, Request{Action: Intend, Program: r.Program, Port: r.Port})
	}
	return answer, err
}

// A worker does the work in this process.
type worker struct {
	stateDir, addressFile string
	configDirs            []string
	// found is the agent's launch, if another process has had to find it.
	found *launch.Launch
	// isRootPart says that the request is from a daemon with fewer rights.
	isRootPart bool
}

func (w worker) do(ctx context.Context, r Request) (a Answer, err error) {
	switch r.Action {
	case Probe:
		a.Abilities = probe()
	case Close:
		a.Closed, err = closeConnections(r)
	case BeginGoodbye:
		err = beginGoodbye(r)
	case EndGoodbye:
		err = nft.EndGoodbye()
	default:
		a.Survey, err = w.doForAgent(ctx, r)
	}
	return a, err
}

func (w worker) doForAgent(ctx context.Context, r Request) (survey Survey, err error) {
	if r.Program != launch.Consul && r.Program != launch.Nomad {
		return survey, errors.New("not a request: it names no program that readdress moves")
	}
	a := w.findAgent(ctx, r.Program, r.Port)
	switch r.Action {
	case Look:
		return a.survey(ctx, r)
	case Keep, Prepare:
		survey, err = a.survey(ctx, r)
	case Intend:
		a.intend()
	case Restart:
		return survey, a.restart(ctx, r.Grace)
	case Stop:
		return survey, a.stop(ctx)
	case Kill:
		return survey, a.kill()
	case Remove:
		err = errors.Join(a.asOwner(func() error { return addressfile.Remove(a.addressFile) }), a.keepPeers(nil, netip.AddrPort{}))
	default:
		return survey, errors.New("not a request: it asks for nothing known")
	}
	a.save()
	return survey, err
}
