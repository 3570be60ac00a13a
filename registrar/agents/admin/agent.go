package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/atomicfile"
	"github.com/readdress/readdress/registrar/consul/stored"
)

// A record is what is kept of an agent, since a stopped one can't be found. All of it can be learned again.
type record struct {
	Launch launch.Launch `json:"launch"`
	// Values holds the agent's own settings as they were when it got its present addresses.
	Values map[string]string `json:"values,omitempty"`
	// Validated identifies the config and the binary that last passed validation.
	Validated string `json:"validated,omitempty"`
	// IntendedAt is when the running agent was about to be stopped for a move, until it has been seen to run again.
	IntendedAt time.Time `json:"intended_at,omitzero"`
	// PeersFile is the peers.json that we have written for Nomad, until it is gone.
	PeersFile string `json:"peers_file,omitempty"`
}

// An agent is one that a request is about.
type agent struct {
	record
	program    launch.Program
	recordPath string
	// An agent that has lost the vote on its name runs, but no longer listens.
	isRunning, listens bool
	// hasRestarted says that it has started since the record was last saved.
	hasRestarted bool
	// places holds its config files and folders.
	places []string
	// addressFile is empty if it loads no folder to put one in.
	addressFile string
	// mayBeImpostor says that the daemon, or any other user, could have started it to have us write what it likes.
	mayBeImpostor bool
}

// usualFiles are in the folders that the programs' own packages load, and sort last there.
var usualFiles = map[launch.Program]string{launch.Consul: "/etc/consul.d/zz-readdress.json", launch.Nomad: "/etc/nomad.d/zz-readdress.hcl"}

func (w worker) findAgent(ctx context.Context, program launch.Program, port uint16) *agent {
	a := &agent{program: program, recordPath: filepath.Join(w.stateDir, "launch-"+string(program)+".json")}
	if raw, _ := os.ReadFile(a.recordPath); json.Unmarshal(raw, &a.record) != nil {
		a.record = record{}
	}

	before := a.Launch
	if w.found == nil {
		a.Launch, a.isRunning = launch.Find(ctx, program, port, before)
	} else {
		a.Launch, a.isRunning = *w.found, launch.Listener(port) != 0
	}
	a.listens = a.isRunning && launch.Listener(port) != 0
	if a.hasRestarted = a.Launch.Socket != before.Socket; a.hasRestarted {
		a.IntendedAt = time.Time{}
	}

	a.mayBeImpostor = w.isRootPart && a.Launch.Unit == ""
	a.places, a.addressFile = a.Launch.Places, w.addressFile
	if a.Launch.PID == 0 { // its process can't be seen
		a.addressFile = cmp.Or(w.addressFile, usualFiles[program])
		a.places = slices.Clone(w.configDirs)
		if dir := filepath.Dir(a.addressFile); !slices.Contains(a.places, dir) {
			a.places = append(a.places, dir)
		}
	}
	for _, place := range slices.Backward(a.places) {
		if info, err := os.Stat(place); a.addressFile == "" && err == nil && info.IsDir() {
			a.addressFile = filepath.Join(place, filepath.Base(usualFiles[program]))
		}
	}
	return a
}

// save does what it can. A full disk is no reason to leave the agent stranded.
func (a *agent) save() {
	if data, err := json.Marshal(a.record); err == nil {
		_, _ = atomicfile.Update(a.recordPath, data, 0o600)
	}
}

// life spares systemd the question about an agent that listens.
func (a *agent) life(ctx context.Context) launch.Life {
	if a.listens {
		return launch.Life{PID: a.Launch.PID, HasListened: true}
	}
	return a.Launch.Life(ctx, a.program)
}

// intend does nothing for an agent that the operator has stopped.
func (a *agent) intend(ctx context.Context) {
	if a.isRunning {
		a.IntendedAt = time.Now()
	} else if life := a.life(ctx); life.Unit == launch.Up || life.Unit == launch.FailedAtStart {
		a.IntendedAt = time.Now()
	}
}

// user returns whom to act as, or nil for ourselves. What root has found is never read, written or run as root, unless the agent is root's.
func (a *agent) user() *syscall.Credential {
	if os.Geteuid() != 0 || a.Launch.PID == 0 || a.Launch.User.Uid == 0 {
		return nil
	}
	return &a.Launch.User
}

// asUser runs f with the agent's own access to files.
func (a *agent) asUser(f func() error) error {
	user := a.user()
	if user == nil {
		return f()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with this goroutine
		groups := make([]int, len(user.Groups))
		for i, group := range user.Groups {
			groups[i] = int(group)
		}
		err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(user.Gid)), unix.Setfsuid(int(user.Uid)))
		if now, _ := unix.SetfsuidRetUid(-1); err != nil || now != int(user.Uid) {
			done <- fmt.Errorf("can't act as user %d: %w", user.Uid, cmp.Or(err, error(unix.EPERM)))
			return
		}
		done <- f()
	}()
	return <-done
}

// asOwner is asUser for the address file, unless that is in a folder of root's which holds the agent's own config.
func (a *agent) asOwner(f func() error) error {
	dir := filepath.Dir(a.addressFile)
	isConfigFolder := a.addressFile == usualFiles[a.program] || slices.Contains(a.places, dir) && a.hasOwnConfigIn(dir)
	if !a.mayBeImpostor && isConfigFolder && onlyRootMayChange(dir) {
		return f()
	}
	return a.asUser(f)
}

// hasOwnConfigIn keeps an agent that has rewritten its command line from leading root to just any folder.
func (a *agent) hasOwnConfigIn(dir string) (has bool) {
	_ = a.asUser(func() error {
		has = new(stored.ConfigDirs).ReadWithout([]string{dir}, a.addressFile).IsAnAgents()
		return nil
	})
	return has
}

// onlyRootMayChange reports a folder that no other user can replace, or replace a folder above.
func onlyRootMayChange(dir string) bool {
	info, err := os.Lstat(dir)
	if err != nil || info.Sys().(*syscall.Stat_t).Uid != 0 {
		return false
	}
	if dir == "/" {
		return true
	}
	parent, err := os.Stat(filepath.Dir(dir))
	isShut := err == nil && (parent.Mode()&0o022 == 0 || parent.Mode()&os.ModeSticky != 0)
	return isShut && onlyRootMayChange(filepath.Dir(dir))
}
