package setup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/readdress/readdress/config"
)

const (
	// tokenSuffix ends the name of each file whose text is never shown.
	tokenSuffix = ".token"
	// guess is the one setting in the config that the package ships.
	guess = `client_interface = "eth0"`
)

// A draft is readdress's config, with what setup adds to it.
type draft struct {
	// location is the config's folder, or its only file.
	location string
	flags    config.Flags
	sources  []config.Source
	// own takes the additions. shipped is the package's file, if nobody has touched it.
	own, shipped file
	// tokens holds the files of new tokens, by the block that names each.
	tokens map[string]file
}

func readDraft(flags config.Flags) (_ *draft, err error) {
	d := &draft{flags: flags, tokens: map[string]file{}}
	d.flags.Interface = []string{"*"} // the files need not name one yet
	if d.location, err = filepath.Abs(flags.Location()); err != nil {
		return nil, err
	}
	own := filepath.Join(d.location, "setup.hcl")
	if info, err := os.Stat(d.location); !errors.Is(err, fs.ErrNotExist) {
		cfg, loadErr := config.Load(config.Flags{Path: d.location, Interface: d.flags.Interface})
		if loadErr != nil {
			return nil, loadErr
		}
		if d.sources = cfg.Sources; !info.IsDir() {
			own = d.location // such a plan is only shown
		}
	}
	if d.own, err = readFile(own, 0o644); err != nil || d.own.exists {
		return d, err
	}

	binary, _ := os.Executable() // with no example to compare with, the file counts as the operator's
	example, _ := os.ReadFile(filepath.Join(binary, "../../share/readdress/readdress.hcl"))
	if shipped, err := readFile(filepath.Join(d.location, "readdress.hcl"), 0o644); err == nil && shipped.old == string(example) {
		d.shipped = shipped
	}
	return d, nil
}

func (d *draft) parse(own file, flags config.Flags) (*config.Config, error) {
	sources := slices.Clone(d.sources)
	for _, f := range changed(own, d.shipped) {
		sources = slices.DeleteFunc(sources, func(s config.Source) bool { return s.Path == f.path })
		sources = append(sources, config.Source{Path: f.path, Text: f.text})
	}
	return config.Parse(sources, flags)
}

// offer adds a setting, unless the config would refuse it, as it does one that is set already.
func (d *draft) offer(comment, setting string) (isTaken bool) {
	next := d.own.with("# " + comment + "\n" + setting)
	if _, err := d.parse(next, d.flags); err != nil {
		return false
	}
	d.own = next
	return true
}

// quote returns text as a string of HCL.
func quote(text string) string {
	return strings.NewReplacer("${", "$${", "%{", "%%{").Replace(strconv.Quote(text))
}

// offerInterface is offer for client_interface. It replaces the package's guess.
func (d *draft) offerInterface(selector string) (isTaken bool) {
	setting := "client_interface = " + quote(selector)
	if strings.Contains(d.shipped.text, guess) {
		d.shipped.text = strings.Replace(d.shipped.text, guess, setting, 1)
		return true
	}
	return d.offer("The interface whose address the services are to have.", setting)
}

// offerToken is offer for a block's token_file, which goes into the folder beside the config.
func (d *draft) offerToken(block, token string) error {
	dir := strings.TrimSuffix(d.location, filepath.Ext(d.location))
	f, err := readFile(filepath.Join(dir, "setup-"+block+tokenSuffix), 0o600)
	if err == nil && d.offer("Its ACLs are on.", block+" { token_file = "+quote(f.path)+" }") {
		f.text = token + "\n"
		d.tokens[block] = f
	}
	return err
}

// config returns the draft as the daemon would read it, but with each new token in place of its file.
func (d *draft) config() *config.Config {
	cfg, err := d.parse(d.own, config.Flags{StateDir: d.flags.StateDir})
	if err != nil { // it has no client_interface yet
		cfg, _ = d.parse(d.own, d.flags) // each addition has been tried with these
	}
	if f, isNew := d.tokens[consulAPI.block]; isNew {
		cfg.Registrar.Consul.Token, cfg.Registrar.Consul.TokenFile = strings.TrimSpace(f.text), ""
	}
	if f, isNew := d.tokens[nomadAPI.block]; isNew {
		cfg.Nomad.Token, cfg.Nomad.TokenFile = strings.TrimSpace(f.text), ""
	}
	return cfg
}

func (d *draft) files() []file {
	return changed(d.tokens[consulAPI.block], d.tokens[nomadAPI.block], d.shipped, d.own)
}
