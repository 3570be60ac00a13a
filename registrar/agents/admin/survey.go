package admin

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/binder/observe"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/problem"
)

// A Survey says how an agent was started, and whether it could be moved.
type Survey struct {
	Launch launch.Launch `json:"launch,omitzero"`
	// CanRestart says that it has a unit which we may restart.
	CanRestart bool `json:"can_restart,omitempty"`
	// IsOutOfReach says that it is another user's, and that a restart command can't gain that user's rights.
	IsOutOfReach bool `json:"-"`
	// Obstacles keep it from being moved. Except for Prepare, they include those that any change of address would meet.
	Obstacles []problem.Problem `json:"obstacles,omitempty"`

	// AddressFile is where that is or would be. HasFile says that it is there, and Wrote that this request has changed it.
	AddressFile string `json:"address_file,omitempty"`
	HasFile     bool   `json:"has_file,omitempty"`
	Wrote       bool   `json:"wrote,omitempty"`

	// Files holds the paths of its own config files.
	Files []string `json:"files,omitempty"`
	// Named holds the addresses that its own config spells out.
	Named []netip.Addr `json:"named,omitempty"`
	// Moved holds, by key, the addresses that the address file has, or has replaced. Each was a binding's once.
	Moved map[string][]netip.Addr `json:"moved,omitempty"`
	// Faults says where its own config names an address that the host lacks.
	Faults string `json:"faults,omitempty"`
}

// survey carries out Look, Keep and Prepare.
func (a *agent) survey(ctx context.Context, r Request) (Survey, error) {
	network, err := netwatch.Read(netwatch.Options{})
	if err = cmp.Or(err, r.Placement.Check(network)); err != nil {
		return Survey{}, err
	}
	var present addressfile.Own
	var config stored.Config
	s := Survey{Launch: a.Launch, AddressFile: a.addressFile, CanRestart: a.Launch.Unit != "" && os.Geteuid() == 0}
	fileErr := a.asUser(func() (err error) {
		config = new(stored.ConfigDirs).ReadWithout(a.places, a.addressFile)
		present, err = addressfile.Read(a.addressFile)
		s.HasFile = present != nil
		return err
	})

	host, placement, isMove := addressfile.Host{Network: network, Evaluate: observe.Evaluate}, r.Placement, r.Action == Prepare
	own := a.own(config, present, placement)
	s.Named, s.Moved = namedAndMoved(own, present)
	for _, file := range config.Files {
		s.Files = append(s.Files, file.Path)
	}
	if len(placement.Join) == 0 { // an agent that has left needs them, though we have forgotten them
		placement.Join = present.Join()
	}
	s.Faults = host.Faults(own)
	if a.program == launch.Consul {
		own, placement = host.WithConsulsDefaults(own, placement)
	} else {
		own = host.WithNomadsDefaults(own)
	}
	file := host.WorkOut(own, placement)

	isNeeded := len(own.Needed(file, placement, !isMove)) > 0
	fileObstacle := a.fileObstacle(fileErr)
	if len(placement.Wanted) > 0 {
		s.Obstacles = slices.Concat(a.launchObstacles(), host.Obstacles(own, file, placement, a.addressFile, !isMove))
	}
	if isNeeded && fileObstacle.Exists() {
		s.Obstacles = slices.Insert(s.Obstacles, 0, fileObstacle)
	}
	// A flag may be taken off before the next start, so the file is right without it too.
	maps.Copy(file.Overrides, host.WorkOut(a.hiddenByFlags(config), placement).Overrides)

	write := func() (err error) {
		if a.addressFile != "" && !fileObstacle.Exists() {
			err = a.asOwner(func() (err error) { s.Wrote, err = file.Write(a.addressFile); return err })
			s.HasFile = s.HasFile || err == nil
		}
		return cmp.Or(err, a.keepPeers(own, placement.Raft))
	}
	// The owner may be about to restart the agent, so Keep writes before the slow part.
	if r.Action == Keep && (s.HasFile || a.PeersFile != "" || len(placement.Replace) > 0 && isNeeded && len(file.Overrides) > 0) {
		err = write()
	}
	if len(s.Obstacles) == 0 && len(placement.Wanted) > 0 && !errors.As(config.Err, new(*fs.PathError)) {
		s.Obstacles = a.validate(ctx, config, file)
	}
	if isMove && len(s.Obstacles) == 0 {
		err = write()
		a.intend(ctx)
	}
	return s, err
}

// settings returns what the files in config say, and the agent's flags.
func (a *agent) settings(config stored.Config) addressfile.Own {
	own := addressfile.Own{}
	for key, setting := range config.Settings {
		own[key] = addressfile.Setting{Value: setting.Value, Source: setting.File, IsLate: a.loadsAfter(setting.File, a.addressFile)}
	}
	for key, flag := range a.Launch.Flags {
		own[key] = addressfile.Setting{Value: flag.Value, Source: flag.Name, IsFlag: true}
	}
	return own
}

// own returns the agent's own settings, and brings record.Values up to date. Present holds those of the address file.
func (a *agent) own(config stored.Config, present addressfile.Own, p addressfile.Placement) addressfile.Own {
	own := a.settings(config)
	if config.Err != nil { // any key may be set in what we can't read
		for key, wanted := range p.Wanted {
			if _, isSet := own[key]; !isSet && !slices.Equal(wanted, p.Wanted[string(consul.Key(key).Default())]) {
				own[key] = addressfile.Unreadable
			}
		}
	}

	isFirst := a.Values == nil
	if isFirst {
		a.Values = map[string]string{}
	}
	for key, setting := range own {
		if _, isOverridden := present[key]; isFirst || a.hasRestarted && !isOverridden {
			a.Values[key] = setting.Value
		}
		setting.IsEdited = setting.Value != a.Values[key]
		own[key] = setting
	}
	return own
}

func (a *agent) hiddenByFlags(config stored.Config) addressfile.Own {
	hidden := addressfile.Own{}
	for key := range a.Launch.Flags {
		hidden[key] = addressfile.Setting{Value: config.Settings[key].Value}
	}
	return hidden
}

// loadsAfter reports that the agent loads one file after another. It loads a folder's files in order of name.
func (a *agent) loadsAfter(file, other string) bool {
	return cmp.Or(cmp.Compare(a.placeOf(file), a.placeOf(other)), cmp.Compare(file, other)) > 0
}

func (a *agent) placeOf(file string) int {
	return slices.IndexFunc(a.places, func(place string) bool { return place == file || place == filepath.Dir(file) })
}

func namedAndMoved(own, present addressfile.Own) (named []netip.Addr, moved map[string][]netip.Addr) {
	moved = map[string][]netip.Addr{}
	overrides := present.Literals()
	for key, literals := range overrides {
		if len(literals) == 1 { // a list may also hold the addresses of other links
			moved[key] = literals
		}
	}
	for key, literals := range own.Literals() {
		named = append(named, literals...)
		for _, addr := range literals {
			if override, isOverridden := overrides[key]; isOverridden && !slices.Contains(override, addr) {
				moved[key] = append(moved[key], addr)
			}
		}
	}
	slices.SortFunc(named, netip.Addr.Compare)
	return slices.Compact(named), moved
}

// fileObstacle says why the address file can't be written, or would not be loaded. ReadErr is from reading it.
func (a *agent) fileObstacle(readErr error) problem.Problem {
	if a.addressFile == "" {
		return problem.Problem{}
	}
	if readErr != nil {
		return problem.AddressFileTaken.With(readErr, a.program.Block())
	}
	dir := filepath.Dir(a.addressFile)
	if err := a.asOwner(func() error { return unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK, unix.AT_EACCESS) }); err != nil {
		return problem.AddressFileUnwritable.With(a.addressFile, err, a.program.Title(), dir)
	}
	if extension := filepath.Ext(a.addressFile); a.placeOf(a.addressFile) < 0 || extension != ".json" && extension != ".hcl" {
		return problem.AddressFileNotLoaded.With(a.addressFile, a.program.Title(), a.program.Block())
	}
	return problem.Problem{}
}

func (a *agent) launchObstacles() (obstacles []problem.Problem) {
	if a.Launch.IsDev {
		obstacles = append(obstacles, problem.DevMode.With())
	}
	if a.program == launch.Nomad && a.Launch.KillsChildren {
		obstacles = append(obstacles, problem.UnitKillsTasks.With(a.Launch.Unit))
	}
	// Another user's binary may be hidden from a daemon that is not root.
	if _, err := os.Stat(a.Launch.Binary); a.Launch.PID != 0 && os.Geteuid() == 0 && err != nil {
		obstacles = append(obstacles, problem.BinaryMissing.With(cmp.Or(a.Launch.Binary, string(a.program))))
	}
	return obstacles
}
