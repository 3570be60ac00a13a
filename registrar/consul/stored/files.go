// Package stored reads the definitions that Consul's API does not show, from
// the agent's data_dir and configuration files. It never writes there.
package stored

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// MaxFileSize is the largest file of the agent's that is read.
const MaxFileSize = 8 << 20

// A Stamp identifies one version of a file.
type Stamp struct {
	Path    string
	inode   uint64
	size    int64
	changed syscall.Timespec
}

// StampOf returns the zero Stamp for a file that is not there.
func StampOf(path string) Stamp {
	stamp, _, _ := stampOf(path)
	return stamp
}

func stampOf(path string) (Stamp, fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Stamp{}, nil, err
	}
	sys := info.Sys().(*syscall.Stat_t)
	return Stamp{path, sys.Ino, sys.Size, sys.Ctim}, info, nil
}

// Unchanged reports whether a file is still as it was read.
func Unchanged(s Stamp) bool {
	now, _, err := stampOf(s.Path)
	return err == nil && now == s
}

// A folder parses the files of directories, each version of a file once.
type folder[T any] struct {
	cache map[Stamp]T
}

// scan returns what it could parse, and an error for each file or directory that it could not.
func (f *folder[T]) scan(places []string, list func(place string) ([]string, error), parse func(Stamp, []byte) (T, error)) (found []T, errs []error) {
	fresh := make(map[Stamp]T, len(f.cache))
	for _, place := range places {
		paths, err := list(place)
		if err != nil {
			errs = append(errs, err)
		}
		for _, path := range paths {
			stamp, value, err := f.load(path, parse)
			if err == nil {
				fresh[stamp] = value
				found = append(found, value)
			} else if !errors.Is(err, fs.ErrNotExist) { // or else it was removed just now
				errs = append(errs, err)
			}
		}
	}
	f.cache = fresh
	return found, errs
}

// filesIn lists a directory's files for which wanted is true, by name.
func filesIn(dir string, wanted func(path string) bool) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); !entry.IsDir() && wanted(path) {
			paths = append(paths, path)
		}
	}
	return paths, err
}

func (f *folder[T]) load(path string, parse func(Stamp, []byte) (T, error)) (stamp Stamp, value T, err error) {
	stamp, info, err := stampOf(path)
	if err != nil {
		return stamp, value, err
	}
	if cached, ok := f.cache[stamp]; ok {
		return stamp, cached, nil
	}
	if !info.Mode().IsRegular() || stamp.size > MaxFileSize {
		return stamp, value, fmt.Errorf("%s: not a regular file of at most %d MiB", path, MaxFileSize>>20)
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return stamp, value, err
	}
	if value, err = parse(stamp, raw); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return stamp, value, err
}
