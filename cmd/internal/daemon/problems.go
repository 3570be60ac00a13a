package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/registrar"
)

// A topic is one thing that can be wrong with the daemon itself.
type topic struct {
	code string
	// headline is the log's message, and begins the problem's.
	headline string
	cure     string
}

const (
	cureConfig = "correct it, check with `readdress validate`, and run `readdress reload`"
	cureDisk   = "make state_dir writable, or free space there; readdress keeps trying"
	curePort   = "free the address, or correct the setting and run `readdress reload`; readdress keeps trying"
)

var (
	refused       = &topic{control.ConfigProblem, "config refused", "the config from before is still in use; " + cureConfig}
	brokenAtStart = &topic{control.ConfigProblem, "config refused", "the last good config is in use, to keep the proxy up; " + cureConfig}
	credentials   = &topic{control.ConfigProblem, "running without Consul credentials", "make the file readable for readdress's user; readdress keeps trying"}

	unusable = &topic{registrar.StateUnsaved, "state is unusable, so nothing is moved",
		"install the readdress that wrote it, or correct state_dir, or move state.json away; then restart readdress"}
	corrupt = &topic{registrar.StateUnsaved, "state was corrupt",
		"if an address changed while readdress was down, add the old one to follow.from; delete the file that was kept to clear this"}
	unsaved         = &topic{registrar.StateUnsaved, "state not saved", cureDisk}
	lastGoodUnsaved = &topic{registrar.StateUnsaved, "last good config not saved", cureDisk}

	netlinkDown = &topic{control.NetlinkProblem, "the host's network can't be read, so no change of address is seen",
		"allow readdress AF_NETLINK sockets and enough open files; it keeps trying"}

	proxyDown     = &topic{control.ListenerProblem, "proxy is not listening", curePort}
	telemetryDown = &topic{control.ListenerProblem, "telemetry is not listening", curePort}
	controlDown   = &topic{control.ListenerProblem, "control socket is not listening", cureDisk}
	proxyClosed   = &topic{control.ListenerProblem, "the proxy refuses every caller",
		"set proxy.cert_file, key_file and ca_file, so that callers can show a certificate, or listen on a unix socket"}
	socketUnused = &topic{control.ListenerProblem, "a socket from systemd is not served",
		"make proxy.listen and readdress.socket's ListenStream the same, or disable readdress.socket"}
)

type problem struct {
	registrar.Problem
	topic *topic
	// file is one whose removal ends the problem.
	file string
}

// problems holds what is wrong now, and logs each when it begins and ends.
type problems struct {
	log     *zap.Logger
	changed func()

	mu   sync.Mutex
	open []problem
}

// set opens the problem of a topic, or closes it if err is nil.
func (p *problems) set(t *topic, err error) { p.put(t, err, "") }

// setAside tells of a corrupt state file for as long as the operator keeps it.
func (p *problems) setAside(file string, err error) {
	p.put(corrupt, fmt.Errorf("%w; it is kept as %s", err, file), file)
}

func (p *problems) put(t *topic, err error, file string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var old, now problem
	if i := slices.IndexFunc(p.open, func(open problem) bool { return open.topic == t }); i >= 0 {
		old = p.open[i]
		p.open = slices.Delete(p.open, i, i+1)
	}
	if err != nil {
		now = problem{registrar.Problem{Code: t.code, Message: t.headline + ": " + err.Error(), Cure: t.cure}, t, file}
		p.open = append(p.open, now)
	}
	switch {
	case now == old && (err == nil || t != refused): // a retry is not news, but each reload is
		return
	case err != nil:
		p.log.Error(t.headline, zap.Error(err), zap.String("cure", t.cure))
	default:
		p.log.Info("problem solved", zap.String("problem", t.headline))
	}
	p.changed()
}

func (p *problems) has(t *topic) bool {
	return slices.ContainsFunc(p.list(), func(open problem) bool { return open.topic == t })
}

func (p *problems) list() []problem {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = slices.DeleteFunc(p.open, func(open problem) bool {
		if open.file == "" {
			return false
		}
		_, err := os.Lstat(open.file)
		return errors.Is(err, fs.ErrNotExist)
	})
	return slices.Clone(p.open)
}
