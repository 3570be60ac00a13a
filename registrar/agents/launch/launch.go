// Package launch finds out how an agent was started: its process, user, unit, flags and config files.
package launch

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/readdress/readdress/netwatch"
)

// A Program is one whose agent readdress moves.
type Program string

// The programs, as their binaries are named.
const (
	Consul Program = "consul"
	Nomad  Program = "nomad"
)

// Title returns the name for a sentence.
func (p Program) Title() string { return strings.ToUpper(string(p[:1])) + string(p[1:]) }

// Block returns the name of its block in readdress's config.
func (p Program) Block() string {
	if p == Consul {
		return "agent"
	}
	return string(p)
}

// A Launch says how an agent was started. It holds no secret. The zero value is an agent that was not found.
type Launch struct {
	PID int `json:"pid"`
	// Socket is the inode of the listener that it was found by. Another one means another start.
	Socket uint32 `json:"socket"`
	// Binary is empty if it can't be found.
	Binary string `json:"binary"`
	// Dir is its working folder.
	Dir  string             `json:"dir"`
	User syscall.Credential `json:"user"`
	// Unit is the system unit whose main process it is, if there is one.
	Unit string `json:"unit,omitempty"`
	// KillsChildren says that a stop of Unit also ends what the agent has started.
	KillsChildren bool `json:"kills_children,omitempty"`
	CommandLine
}

// Find returns the launch of the agent that listens on a TCP port of this network namespace. With none, it returns known.
func Find(ctx context.Context, program Program, port uint16, known Launch) (_ Launch, isRunning bool) {
	socket := Listener(port)
	if socket == 0 { // a Consul agent that has lost the vote on its name runs on without gossip
		_, isRunning = program.Process(known.PID)
		return known, isRunning
	}
	l := known
	if socket != known.Socket || agentArgs(program, known.PID) == nil { // after a boot, a socket may have the same inode
		l = findLaunch(program, socket)
	}
	if l.PID == 0 && socket == known.Socket { // a process that ends loses its command line before its sockets
		return known, true
	}
	// The owner may have edited the unit. An agent that has just ended keeps the one that it had.
	if unit, killsChildren := unitOf(ctx, l.PID); unit != "" {
		l.Unit, l.KillsChildren = unit, killsChildren
	}
	return l, true
}

func findLaunch(program Program, socket uint32) Launch {
	pid, args := findProcess(program, func(pid int, _ []string) bool { return mayHold(pid, socket) })
	if pid == 0 {
		return Launch{}
	}
	l := Launch{PID: pid, Socket: socket, Binary: binaryOf(pid, args[0]), User: userOf(pid), Dir: "/"}
	if dir, err := os.Readlink(procFile(pid, "cwd")); err == nil {
		l.Dir = dir
	}
	l.CommandLine = parseCommandLine(program, args[2:], l.Dir)
	if isElsewhere(pid, l.Binary) || slices.ContainsFunc(l.Places, func(place string) bool { return isElsewhere(pid, place) }) {
		return Launch{}
	}
	return l
}

// Listener returns the inode of a TCP socket that listens on port, or 0. The kernel answers even for an agent that hangs.
func Listener(port uint16) (inode uint32) {
	if port == 0 {
		return 0
	}
	listeners, _ := netwatch.ListenersOn(netwatch.TCP, port) // in doubt, it is taken for stopped, and so is not started
	for _, l := range listeners {
		inode = min(l.Inode, cmp.Or(inode, l.Inode))
	}
	return inode
}

// Process returns the process with a PID, if that is an agent of the program.
func (p Program) Process(pid int) (_ *os.Process, isRunning bool) {
	process, err := os.FindProcess(pid) // from here on, no other process can take its place
	return process, err == nil && pid != 0 && agentArgs(p, pid) != nil
}
