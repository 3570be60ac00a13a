package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

func procFile(pid int, name string) string { return filepath.Join("/proc", strconv.Itoa(pid), name) }

// findProcess returns the one agent of this network namespace that fits.
func findProcess(program Program, fits func(pid int, args []string) bool) (pid int, args []string) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		candidate, _ := strconv.Atoi(entry.Name())
		found := agentArgs(program, candidate)
		if found == nil || !isSameFile(procFile(candidate, "net/dev"), "/proc/self/net/dev") || !fits(candidate, found) {
			continue
		}
		if pid != 0 {
			return 0, nil
		}
		pid, args = candidate, found
	}
	return pid, args
}

// agentArgs returns the command line of a process that is an agent of program, or nil.
func agentArgs(program Program, pid int) []string {
	raw, _ := os.ReadFile(procFile(pid, "cmdline"))
	args := strings.Split(strings.TrimSuffix(string(raw), "\x00"), "\x00")
	if len(args) < 2 || args[1] != "agent" || !strings.Contains(filepath.Base(args[0]), string(program)) {
		return nil
	}
	// Any user can give a setuid program that command line, and would then choose what is run as root.
	if binary, err := os.Readlink(procFile(pid, "exe")); err == nil && !strings.Contains(filepath.Base(binary), string(program)) {
		return nil
	}
	return args
}

// mayHold reports that a process has a socket, or that we can't tell: only root can see that for sure.
func mayHold(pid int, socket uint32) bool {
	files, err := os.ReadDir(procFile(pid, "fd"))
	return err != nil || slices.ContainsFunc(files, func(file fs.DirEntry) bool {
		target, err := os.Readlink(procFile(pid, "fd/"+file.Name()))
		return errors.Is(err, fs.ErrPermission) || target == fmt.Sprintf("socket:[%d]", socket)
	})
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// isElsewhere reports a path that is another file to the process than to us, as in a container.
func isElsewhere(pid int, path string) bool {
	theirs := procFile(pid, "root") + path
	_, err := os.Stat(theirs)
	return path != "" && err == nil && !isSameFile(theirs, path)
}

func userOf(pid int) (user syscall.Credential) {
	status, _ := os.ReadFile(procFile(pid, "status"))
	user.Uid, user.Gid = math.MaxUint32, math.MaxUint32 // never root, if the process has just ended
	for line := range strings.Lines(string(status)) {
		name, values, _ := strings.Cut(line, ":")
		var ids []uint32
		for word := range strings.FieldsSeq(values) {
			id, _ := strconv.ParseUint(word, 10, 32)
			ids = append(ids, uint32(id))
		}
		switch name {
		case "Uid":
			user.Uid = ids[0]
		case "Gid":
			user.Gid = ids[0]
		case "Groups":
			user.Groups = ids
		}
	}
	return user
}

// binaryOf returns the path at which the next start would find the program. An upgrade has left another file there.
func binaryOf(pid int, name string) string {
	if path, err := os.Readlink(procFile(pid, "exe")); err == nil && !filepath.IsAbs(name) {
		return strings.TrimSuffix(path, " (deleted)")
	}
	if filepath.IsAbs(name) {
		return name
	}
	path, _ := exec.LookPath(name)
	return path
}
