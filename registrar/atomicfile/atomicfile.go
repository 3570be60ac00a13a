// Package atomicfile replaces files so that a reader, or a crash, finds the old content or the new.
package atomicfile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// Write replaces the file at path. The temporary file beside it has a name that starts with a dot and ends
// in digits, so that no program takes it for a config file.
func Write(path string, data []byte, mode fs.FileMode) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err == nil {
		defer func() { _ = file.Cleanup() }() // it has nothing to do after a success
		if _, err = file.Write(data); err == nil {
			err = file.CloseAtomicallyReplace()
		}
	}
	// The temporary file's name differs each time, and would make one failure look like many.
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return &fs.PathError{Op: "writing", Path: path, Err: errno}
	}
	return err
}

// Update is Write, unless the file has that content already.
func Update(path string, data []byte, mode fs.FileMode) (changed bool, err error) {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return false, nil
	}
	return true, Write(path, data, mode)
}

// Remove deletes the file, if it is there.
func Remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
