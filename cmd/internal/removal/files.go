package removal

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func (in *inspection) consulFiles() error {
	dirs := in.Config.Registrar.Consul.ConfigDirs
	if len(dirs) == 0 {
		in.warn(Source, "consul.config_dirs", "Consul's own files were not searched for the address", `set consul.config_dirs, for example to ["/etc/consul.d"]`)
	}
	cure := "put the new address there"
	if in.Config.Agent != nil {
		cure += "; for the agent's own addresses that can wait, since agent.address_file overrides them"
	}
	for _, dir := range dirs {
		paths, err := configFiles(dir)
		if err != nil {
			return fmt.Errorf("consul.config_dirs: %w", err)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				return fmt.Errorf("consul.config_dirs: %w", err)
			}
			lines := strings.Split(string(text), "\n")
			at := slices.IndexFunc(lines, in.isIn)
			isOurs := in.Config.Agent != nil && path == in.Config.Agent.AddressFile // moving the agent rewrites it
			if at >= 0 && !isOurs {
				in.warn(File, path, fmt.Sprintf("line %d has %s, and Consul reads this file again at each reload and start", at+1, in.Address), cure)
			}
		}
	}
	return nil
}

// configFiles returns the files that Consul loads from a folder, or the path itself if that is a file.
func configFiles(path string) (files []string, err error) {
	if isFile(path) {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		if extension := filepath.Ext(file); (extension == ".hcl" || extension == ".json") && isFile(file) {
			files = append(files, file)
		}
	}
	return files, err
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
