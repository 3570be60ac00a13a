package control

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/services"
)

const (
	// syncWait is how long `status` waits for a fresh comparison with the agent.
	syncWait = 2 * time.Second
	// progressInterval is how often `reload` hears of a long move.
	progressInterval = 250 * time.Millisecond
	// stallLimit is how long `reload` waits on a move that makes no progress. The daemon goes on with it.
	stallLimit = 10 * time.Second
)

// A Daemon is what the socket gives access to.
type Daemon interface {
	Status() Status
	History() []history.Change
	// Sync compares with the agent, and waits for the writes.
	Sync(ctx context.Context) error
	// Refresh finds out afresh how the servers see the node, and whether its agents could be moved.
	Refresh(ctx context.Context)
	// MoveAgent returns once a server has the agent on its binding's address, or that has failed.
	MoveAgent(context.Context, agents.Request) AgentMove
	// Reload returns once the configuration is taken or refused.
	Reload(ctx context.Context) error
}

// socketIn reaches the socket through its open folder, since a socket's own path may have only 107 bytes.
func socketIn(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/control.sock", dir.Fd()) }

// Listener says where the daemon that has dir open listens.
func Listener(dir *os.File) config.Listener {
	return config.Listener{Address: "unix://" + socketIn(dir), SocketMode: 0o600}
}

// An update is one line of the answer to a reload. The last has Refused or Status.
type update struct {
	Refused string  `json:"refused,omitempty"`
	Pending int     `json:"pending,omitempty"`
	Status  *Status `json:"status,omitempty"`
}

// An AgentMove is one line of the answer to `move-agent`. All but the last have Waiting or Note.
type AgentMove struct {
	Waiting string     `json:"waiting,omitempty"`
	Note    string     `json:"note,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
	Nomad   netip.Addr `json:"nomad,omitzero"`
	Error   string     `json:"error,omitempty"`
	// NotBack says that the error came after a restart was tried.
	NotBack bool `json:"not_back,omitempty"`
}

// Handler serves d, which runs on the configuration at the absolute configPath.
func Handler(d Daemon, configPath string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /config-path", func(w http.ResponseWriter, _ *http.Request) { send(w, configPath) })
	mux.HandleFunc("GET /history", func(w http.ResponseWriter, _ *http.Request) { send(w, d.History()) })
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), syncWait)
		defer cancel()
		var asking sync.WaitGroup
		asking.Go(func() { d.Refresh(ctx) })
		_ = d.Sync(ctx) // the status says what kept it from finishing
		asking.Wait()
		send(w, d.Status())
	})
	mux.HandleFunc("POST /move-agent", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush() // the command waits only so long for an answer to begin
		send(w, d.MoveAgent(r.Context(), agents.Request{
			IsForced: r.URL.Query().Get("force") == "true",
			Waiting:  func(reason string) { send(w, AgentMove{Waiting: reason}) },
			Note:     func(note string) { send(w, AgentMove{Note: note}) },
		}))
	})
	mux.HandleFunc("POST /reload", func(w http.ResponseWriter, r *http.Request) {
		if err := d.Reload(r.Context()); err != nil {
			send(w, update{Refused: err.Error()})
			return
		}
		awaitMove(r.Context(), d, func(pending int) { send(w, update{Pending: pending}) })
		send(w, update{Status: new(d.Status())})
	})
	return mux
}

func awaitMove(ctx context.Context, d Daemon, progress func(pending int)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(stallLimit, cancel)
	defer stalled.Stop()
	synced := make(chan error)
	go func() { synced <- d.Sync(ctx) }()
	for last, tick := 0, time.Tick(progressInterval); ; {
		select {
		case <-synced:
			return
		case <-tick:
			if pending := Count(d.Status().Services, services.Pending); pending != last && pending > 0 {
				stalled.Reset(stallLimit)
				progress(pending)
				last = pending
			}
		}
	}
}

// send ignores errors, which only say that the command has gone.
func send(w http.ResponseWriter, value any) {
	_ = json.NewEncoder(w).Encode(value)
	_ = http.NewResponseController(w).Flush()
}
