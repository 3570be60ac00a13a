package addressfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/atomicfile"
	"github.com/readdress/readdress/registrar/consul/stored"
)

// A File is what the agent loads after its own.
type File struct {
	// Overrides holds values by key.
	Overrides map[string]string
	// Join is for a Consul agent that has left the cluster, and would otherwise stay alone.
	Join []netip.AddrPort
	// Rejoin has it call the members that it last knew at once. Join comes after the owner's entries, each dead one of which costs up to 10 s.
	Rejoin bool
	// ElectsAtOnce is for a lone server, which would wait 5 to 10 s for a leader that can only be itself.
	ElectsAtOnce bool
}

// Read returns the settings in the file at path, or nil if there is none. It refuses a file that holds anything but addresses.
func Read(path string) (Own, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	config := new(stored.ConfigDirs).Read([]string{path}, "")
	if errors.As(config.Err, new(*fs.PathError)) {
		return nil, config.Err
	}
	settings, isOurs := Own{}, config.Err == nil && !config.HasMore && len(config.Services)+len(config.Checks) == 0
	for key, setting := range config.Settings {
		settings[key] = Setting{Value: setting.Value, Source: path}
		isOurs = isOurs && (holdsAddresses.MatchString(key) || key == retryJoin || key == rejoin || key == raftMultiplier)
	}
	if !isOurs {
		return nil, fmt.Errorf("%s holds more than addresses, so it is not readdress's to replace", path)
	}
	return settings, nil
}

// Write replaces the file at path, unless it is as it should be or is somebody else's.
func (f File) Write(path string) (changed bool, err error) {
	if _, err := Read(path); err != nil {
		return false, err
	}
	return atomicfile.Update(path, f.Encode(filepath.Ext(path)), 0o644)
}

// Remove deletes the file at path, unless it is somebody else's.
func Remove(path string) error {
	if _, err := Read(path); err != nil {
		return err
	}
	return atomicfile.Remove(path)
}

// Encode returns the file as HCL for the extension ".hcl", and otherwise as JSON.
func (f File) Encode(extension string) []byte {
	tree := map[string]any{}
	for key, value := range f.Overrides {
		if block, name, isInBlock := strings.Cut(key, "."); isInBlock {
			if tree[block] == nil {
				tree[block] = map[string]any{}
			}
			tree[block].(map[string]any)[name] = value
		} else {
			tree[key] = value
		}
	}
	if len(f.Join) > 0 {
		tree[retryJoin] = f.Join
	}
	if len(f.Join) > 0 && f.Rejoin {
		tree[rejoin] = true
	}
	if block, name, _ := strings.Cut(raftMultiplier, "."); f.ElectsAtOnce {
		tree[block] = map[string]any{name: 1}
	}
	if extension == ".hcl" {
		return appendHCL([]byte("# readdress writes this file, and replaces it whenever an address changes.\n"), tree, "")
	}
	data, _ := json.MarshalIndent(tree, "", "  ") // it holds only text and addresses
	return append(data, '\n')
}

// appendHCL spells values as JSON does, which HCL takes too.
func appendHCL(text []byte, tree map[string]any, indent string) []byte {
	for _, key := range slices.Sorted(maps.Keys(tree)) {
		if block, isBlock := tree[key].(map[string]any); isBlock {
			text = append(appendHCL(fmt.Appendf(text, "%s {\n", key), block, "  "), "}\n"...)
			continue
		}
		value, _ := json.Marshal(tree[key])
		text = fmt.Appendf(text, "%s%s = %s\n", indent, key, value)
	}
	return text
}

// Join returns the members in the settings of an address file.
func (own Own) Join() (members []netip.AddrPort) {
	for word := range strings.FieldsSeq(own[retryJoin].Value) {
		if member, err := netip.ParseAddrPort(word); err == nil && member.Addr().Zone() == "" {
			members = append(members, member)
		}
	}
	return members
}
