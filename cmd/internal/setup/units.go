package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
)

const (
	proxyUnit, rootUnit = "readdress.socket", "readdress-agent.socket"
	dropIn              = "/etc/systemd/system/" + launch.DaemonUnit + ".d/setup.conf"
)

// units is readdress's own, and what they are to get.
type units struct {
	service, proxy, root unit
	// shown holds the folders that the sandbox is to show too, and hidden those within them that it is not.
	shown, hidden []string
	// nomad is the unit that calls the proxy.
	nomad string
}

type unit struct {
	isActive, isEnabled bool
	properties          map[string]string
}

// readUnits also says why setup can't manage the daemon, if that is so.
func readUnits(ctx context.Context, location string) (u units, manual string) {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return u, "this host does not run systemd"
	}
	for name, into := range map[string]*unit{launch.DaemonUnit: &u.service, proxyUnit: &u.proxy, rootUnit: &u.root} {
		p, err := launch.Properties(ctx, name, "LoadState", "ActiveState", "UnitFileState", "ExecStart", "BindReadOnlyPaths", "AmbientCapabilities", "Before", "Listen")
		if err != nil || p["LoadState"] != "loaded" {
			return units{}, "systemd has no usable " + name
		}
		*into = unit{isActive: p["ActiveState"] == "active", isEnabled: p["UnitFileState"] == "enabled", properties: p}
	}
	if info, err := os.Stat(location); err != nil || !info.IsDir() || !strings.Contains(u.service.properties["ExecStart"], location+" ") {
		return units{}, launch.DaemonUnit + " does not load a folder " + location
	}
	return u, ""
}

// isPlain matches a path that needs no quotes in a unit. `status` asks for any other.
var isPlain = regexp.MustCompile(`^/[\w./@+-]+$`)

// show has the sandbox show paths, and reports that it did not yet. A file comes with its folder, since a mount would keep
// it from being replaced; but never with a folder at the top, such as /etc.
func (u *units) show(paths ...string) (isNew bool) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if dir := filepath.Dir(path); err == nil && !info.IsDir() && filepath.Dir(dir) != "/" {
			path = dir
		}
		covers := func(mount string) bool {
			source, _, _ := strings.Cut(strings.TrimPrefix(mount, "-"), ":")
			return strings.HasPrefix(path+"/", source+"/")
		}
		mounts := append(strings.Fields(u.service.properties["BindReadOnlyPaths"]), u.shown...)
		if err == nil && isPlain.MatchString(path) && !slices.ContainsFunc(mounts, covers) {
			u.shown, isNew = append(u.shown, path), true
		}
	}
	return isNew
}

func (u *units) hide(paths ...string) { u.hidden = append(u.hidden, paths...) }

// addTo returns the drop-in with what the service lacks.
func (u *units) addTo(f file, cfg *config.Config) file {
	add := func(paragraph string) {
		if !strings.Contains(f.text, paragraph) { // or a later drop-in overrules it
			f = f.with(paragraph)
		}
	}
	if len(u.shown) > 0 {
		add("# Consul's files, and certificates.\n[Service]\nBindReadOnlyPaths=-" + strings.Join(u.shown, " -"))
	}
	if len(u.hidden) > 0 {
		add("# A server's database and the gossip keys.\n[Service]\nInaccessiblePaths=-" + strings.Join(u.hidden, " -"))
	}
	if cfg.Registrar.Forward != nil && !strings.Contains(u.service.properties["AmbientCapabilities"], "cap_net_admin") {
		add("# For the forward block. With it, the daemon and its hooks could change any route or firewall rule.\n" +
			"[Service]\nCapabilityBoundingSet=CAP_NET_ADMIN\nAmbientCapabilities=CAP_NET_ADMIN")
	}
	if u.nomad != "" && !slices.Contains(strings.Fields(u.service.properties["Before"]), u.nomad) {
		add("# The proxy is there first, and goes last.\n[Unit]\nBefore=" + u.nomad)
	}
	return f
}

// commands returns what brings the units into effect, and what takes that back once the files are as they were.
func (u *units) commands(proxy string, hasChanged bool) (do, undo []string) {
	const service = launch.DaemonUnit
	// The socket unit is of no use to a proxy that the operator has put elsewhere.
	wantsSocket := strings.HasPrefix(u.proxy.properties["Listen"], strings.TrimPrefix(proxy, "unix://")+" ")
	if !u.service.isEnabled {
		do, undo = append(do, "enable "+service), append(undo, "disable "+service)
	}
	if wantsSocket && !u.proxy.isEnabled {
		do, undo = append(do, "enable "+proxyUnit), append(undo, "disable "+proxyUnit)
	}
	if !hasChanged && u.service.isActive && u.root.isActive && (u.proxy.isActive || !wantsSocket) {
		return do, undo
	}

	do, undo = append(do, "daemon-reload"), append(undo, "daemon-reload")
	if wantsSocket && !u.proxy.isActive {
		// The service may hold the port, and a socket does not start beside its running service.
		do, undo = append(do, "stop "+service, "start "+proxyUnit), append(undo, "stop "+proxyUnit)
	}
	do = append(do, "restart "+service)
	if u.service.isActive {
		return do, append(undo, "restart "+service)
	}
	undo = append(undo, "stop "+service)
	if !u.root.isActive {
		undo = append(undo, "stop "+rootUnit)
	}
	return do, undo
}

// daemonStage writes readdress's own files, and has it run on them.
func (s *survey) daemonStage(cfg *config.Config) (stage, error) {
	files := s.draft.files()
	if s.Manual != "" {
		if len(files) == 0 {
			return stage{}, nil
		}
		const start = "have a supervisor run `readdress run --config %s` as root; if it runs already, run `readdress reload`"
		return stage{files: files, actions: []string{fmt.Sprintf(start, s.draft.location)}}, nil
	}

	if len(s.units.shown) > 0 {
		s.cost("readdress can't see %s, so it could not move every service", strings.Join(s.units.shown, ", "))
	}
	unitFile, err := readFile(dropIn, 0o644)
	files = append(files, changed(s.units.addTo(unitFile, cfg))...)
	do, undo := s.units.commands(cfg.Proxy.Address, len(files) > 0)
	deleteState := func() error { return nil }
	if !s.units.service.isActive { // its first start makes these
		deleteState = deleteLater(cfg.StateDir, admin.RootStateDir)
	}
	st := stage{
		files: files,
		apply: func(ctx context.Context) error {
			for _, command := range do {
				if _, err := launch.Systemctl(ctx, strings.Fields(command)...); err != nil {
					return err
				}
			}
			return checkDaemon(ctx, cfg)
		},
		revert: func(ctx context.Context) (err error) {
			for _, command := range undo {
				_, failure := launch.Systemctl(ctx, strings.Fields(command)...)
				err = errors.Join(err, failure)
			}
			_, _ = launch.Systemctl(ctx, "reset-failed", launch.DaemonUnit, proxyUnit) // it fails for a unit that is not loaded
			return errors.Join(err, deleteState())
		},
	}
	for _, command := range do {
		st.actions = append(st.actions, "systemctl "+command)
	}
	return st, err
}

// deleteLater returns a function that deletes what has been added to some folders by then, and each that is new itself.
func deleteLater(dirs ...string) func() error {
	list := func() (paths []string) {
		for _, dir := range dirs {
			entries, err := os.ReadDir(dir)
			if !errors.Is(err, fs.ErrNotExist) {
				paths = append(paths, dir)
			}
			for _, entry := range entries {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
		return paths
	}
	before := list()
	return func() (err error) {
		for _, path := range list() {
			if !slices.Contains(before, path) {
				err = errors.Join(err, os.RemoveAll(path))
			}
		}
		return err
	}
}

// checkDaemon makes sure that the daemon has taken the config, reaches Consul from its sandbox, and serves the proxy.
func checkDaemon(ctx context.Context, cfg *config.Config) error {
	status, err := control.Client{StateDir: cfg.StateDir}.Status(ctx)
	for _, p := range status.Problems {
		if p.Code == "config" || p.Code == "agent_unreachable" || p.Code == "listener" {
			return p.Err()
		}
	}
	return err
}
