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
	answer, err := a.do(ctx, r)
	found, us := answer.Survey.Launch, os.Geteuid()
	mayNotGainRights, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) // as under the package, where sudo fails
	answer.Survey.IsOutOfReach = us != 0 && found.PID != 0 && int(found.User.Uid) != us && mayNotGainRights == 1
	return answer, err
}

func (a Admin) do(ctx context.Context, r Request) (Answer, error) {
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
		err = beginGoodbye(r.Goodbye)
	case DropShadow:
		err = nft.DropGoodbyeShadow()
	case EndGoodbye:
		err = endGoodbye(r.Goodbye)
	default:
		return w.doForAgent(ctx, r)
	}
	return a, err
}

func (w worker) doForAgent(ctx context.Context, r Request) (answer Answer, err error) {
	if r.Program != launch.Consul && r.Program != launch.Nomad {
		return answer, errors.New("not a request: it names no program that readdress moves")
	}
	a := w.findAgent(ctx, r.Program, r.Port)
	switch r.Action {
	case Look, Keep, Prepare:
		answer.Survey, err = a.survey(ctx, r)
		answer.Life = a.life(ctx) // only now, since a process that has begun meanwhile may have read the old file
	case Watch:
		answer.Life = a.life(ctx)
	case Intend:
		a.intend(ctx)
	case Restart:
		err = a.restart(ctx, r.Grace)
		return Answer{StaysStopped: errors.Is(err, errStaysStopped)}, err
	case Stop:
		return answer, a.stop(ctx)
	case Ping:
		answer.IsAlive, err = a.ping(r.From, r.Member)
		return answer, err
	case Kill:
		return answer, a.kill()
	case Reload:
		return answer, a.reload()
	case Remove:
		remove := func() error { return addressfile.Remove(a.addressFile) }
		err = errors.Join(a.asOwner(remove), a.keepPeers(nil, netip.AddrPort{}))
	default:
		return answer, errors.New("not a request: it asks for nothing known")
	}
	if r.Action != Look && r.Action != Watch {
		a.save()
	}
	return answer, err
}
