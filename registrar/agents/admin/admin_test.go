package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/consul/stored"
)

// These tests are of whom and what the root part acts on. "make test-systemd" runs it on real agents and a real systemd.

const nobody = 65534

// A standIn is a shell that holds a port, with an agent's command line. Its subcommands are scripts in dir.
type standIn struct {
	*testing.T
	dir    string
	port   uint16
	cmd    *exec.Cmd
	worker worker
}

func startStandIn(t *testing.T, binary string) *standIn {
	t.Helper()
	s := &standIn{T: t, dir: t.TempDir(), worker: worker{stateDir: t.TempDir()}}
	require.NoError(t, os.Chmod(filepath.Dir(s.dir), 0o755))
	require.NoError(t, os.Chmod(s.dir, 0o777))
	shell, err := os.ReadFile("/bin/sh")
	require.NoError(t, err)
	s.write(binary, string(shell))
	s.write("agent", "echo; read -r _")
	s.write("validate", "id -u >validated-by; ! grep -r broken conf")
	s.write("conf/consul.hcl", `bind_addr = "0.0.0.0"`)

	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	socket, err := listener.File()
	require.NoError(t, err)
	defer socket.Close()
	s.port = uint16(listener.Addr().(*net.TCPAddr).Port)

	s.cmd = exec.CommandContext(t.Context(), s.path(binary), "agent", "-config-dir", "conf")
	s.cmd.Args[0], s.cmd.Dir, s.cmd.ExtraFiles = "consul", s.dir, []*os.File{socket}
	if os.Geteuid() == 0 {
		s.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	_, _ = s.cmd.StdinPipe()
	output, _ := s.cmd.StdoutPipe()
	require.NoError(t, s.cmd.Start())
	t.Cleanup(s.end)
	_, err = output.Read(make([]byte, 1))
	require.NoError(t, err)
	return s
}

func (s *standIn) path(name string) string { return filepath.Join(s.dir, name) }

func (s *standIn) write(name, text string) {
	require.NoError(s, os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	require.NoError(s, os.WriteFile(s.path(name), []byte(text), 0o755))
}

func (s *standIn) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

func (s *standIn) end() { _, _ = s.cmd.Process.Kill(), s.cmd.Wait() }

func (s *standIn) agent() *agent { return s.worker.findAgent(s.Context(), launch.Consul, s.port) }

func (s *standIn) do(action Action) error {
	_, err := s.worker.do(s.Context(), Request{Action: action, Program: launch.Consul, Port: s.port, Grace: time.Hour})
	return err
}

// inUnit has it known as consul.service, under a systemctl that notes its calls and lists the jobs in a file.
func (s *standIn) inUnit() *standIn {
	s.write("bin/systemctl", fmt.Sprintf("#!/bin/sh\ncd %q\necho \"$*\" >>calls\ncase $1 in list-jobs) cat jobs;; show) cat properties;; esac; true", s.dir))
	s.Setenv("PATH", s.path("bin")+":"+os.Getenv("PATH"))
	a := s.agent()
	a.Launch.Unit = "consul.service"
	a.save()
	return s
}

func (s *standIn) restarts() int { return strings.Count(s.read("calls"), "restart ") }

func TestAnAgentIsFoundByItsPortAndRememberedOnceItHasStopped(t *testing.T) {
	s, other := startStandIn(t, "consul-1.2.3"), startStandIn(t, "consul")
	require.NoError(t, s.do(Keep))
	s.end()

	found := s.agent()

	assert.False(t, found.isRunning)
	assert.Equal(t, s.cmd.Process.Pid, found.Launch.PID)
	assert.Equal(t, s.path("consul-1.2.3"), found.Launch.Binary)
	assert.Equal(t, s.path("conf/zz-readdress.json"), found.addressFile)
	assert.Equal(t, other.cmd.Process.Pid, other.agent().Launch.PID)
}

func TestAnotherProgramWithAnAgentsCommandLineIsNoAgent(t *testing.T) {
	assert.Zero(t, startStandIn(t, "other").agent().Launch)
}

func TestWhatWasFoundIsRunAndWrittenAsTheAgentsUser(t *testing.T) {
	s := startStandIn(t, "consul")
	a, user := s.agent(), os.Geteuid()
	if user == 0 {
		user = nobody
	}
	file := addressfile.File{Overrides: map[string]string{}}

	assert.Empty(t, a.validate(t.Context(), stored.Config{}, file))
	assert.Equal(t, fmt.Sprintln(user), s.read("validated-by"))

	require.NoError(t, os.Chmod(s.path("conf"), 0o555))
	assert.Contains(t, a.fileObstacle(nil).Message, "can't be written")
	require.NoError(t, os.Chmod(s.path("conf"), 0o777))
	require.NoError(t, a.asOwner(func() error { _, err := file.Write(a.addressFile); return err }))
	info, err := os.Stat(a.addressFile)
	require.NoError(t, err)
	assert.EqualValues(t, user, info.Sys().(*syscall.Stat_t).Uid)
}

func TestAFailedValidationIsAnObstacleThatQuotesNothing(t *testing.T) {
	s := startStandIn(t, "consul")
	s.write("conf/token.hcl", "broken secret")

	obstacles := s.agent().validate(t.Context(), stored.Config{}, addressfile.File{})

	require.Len(t, obstacles, 1)
	assert.Contains(t, obstacles[0].Message, "consul validate "+s.path("conf"))
	assert.NotContains(t, obstacles[0].Message, "secret")
}

func TestARestartLeavesOtherUnitsAloneAndMayBeTriedAgain(t *testing.T) {
	s := startStandIn(t, "consul").inUnit()

	require.NoError(t, s.do(Restart))
	assert.Contains(t, s.read("calls"), "restart --no-block --job-mode=ignore-dependencies -- consul.service")

	s.end() // and the new one has failed to start
	require.NoError(t, s.do(Restart))
	assert.Equal(t, 2, s.restarts())
}

func TestAStoppedAgentIsStartedOnlyIfWeWereAboutToStopIt(t *testing.T) {
	for name, c := range map[string]struct {
		story     func(s *standIn)
		isStarted bool
	}{
		"it has left for us":          {func(s *standIn) { _ = s.do(Intend); s.end() }, true},
		"the operator has stopped it": {func(s *standIn) { s.end(); _ = s.do(Intend) }, false},
		"the operator is stopping it": {func(s *standIn) {
			s.write("jobs", "42 consul.service stop running")
			_, _ = s.do(Intend), s.do(Restart)
			s.write("jobs", "")
			s.end()
		}, false},
		"our intent is old": {func(s *standIn) {
			a := s.agent()
			a.IntendedAt = time.Now().AddDate(-1, 0, 0) // as after a step of the clock
			a.save()
			s.end()
		}, true},
		"systemd has given up on its start": {func(s *standIn) {
			s.write("properties", "ActiveState=failed\nExecMainStartTimestampMonotonic=1000\nExecMainExitTimestampMonotonic=9000")
			s.end()
		}, true},
		"its stop has left the unit failed": {func(s *standIn) {
			s.write("properties", "ActiveState=failed\nExecMainStartTimestampMonotonic=1000\nExecMainExitTimestampMonotonic=90000000")
			s.end()
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := startStandIn(t, "consul").inUnit()
			c.story(s)

			err := s.do(Restart)

			assert.Equal(t, c.isStarted, err == nil, err)
			assert.Equal(t, c.isStarted, s.restarts() > 0)
		})
	}
}

func TestAnAgentWithNoUnitIsNotRestartedAndIsKilledOnlyForAMove(t *testing.T) {
	s := startStandIn(t, "consul")

	require.ErrorContains(t, s.do(Restart), "not the main process of a system unit")
	require.ErrorIs(t, s.do(Kill), errNotIntended)

	require.NoError(t, s.do(Intend))
	require.NoError(t, s.do(Kill))
	assert.EqualError(t, s.cmd.Wait(), "signal: killed")
}

func TestARequestHoldsNothingButKnownActionsAndAddresses(t *testing.T) {
	for request, cause := range map[string]string{
		`{"action": "restart", "program": "consul", "unit": "other.service"}`:                       "unknown field",
		`{"action": "restart", "program": "../other"}`:                                              "names no program",
		`{"action": "run", "program": "consul"}`:                                                    "nothing known",
		`{"action": "look", "program": "consul", "placement": {"wanted": {"bind_addr": ["eth0"]}}}`: "ParseAddr",
		`{"action": "look", "program": "consul", "placement": {"wanted": {"bind_addr": ["::"]}}}`:   "not an address of this host",
		`{"action": "look", "program": "consul", "placement": {"join": ["[fe80::1%{{x}}]:8301"]}}`:  "not an address and a port",
	} {
		var out bytes.Buffer
		var answer Answer
		require.NoError(t, Serve(t.Context(), strings.NewReader(request), &out))
		require.NoError(t, json.Unmarshal(out.Bytes(), &answer))
		assert.Contains(t, answer.Error, cause, request)
	}
}

func TestAnAddressThatWorksIsNotLost(t *testing.T) {
	for _, text := range []string{"127.0.0.1", "::1", "0.0.0.0"} {
		_, err := checkLost(netip.MustParseAddr(text))
		assert.ErrorContains(t, err, "works on this host", text)
	}
}

func TestRootWritesIntoAFolderOfItsOwnOnlyIfThatHoldsTheAgentsConfig(t *testing.T) {
	s := startStandIn(t, "consul")
	require.NoError(t, os.Chmod(s.dir, 0o755))
	require.NoError(t, os.Chmod(s.path("conf"), 0o555))
	isRoot := os.Geteuid() == 0

	assert.Equal(t, isRoot, !s.agent().fileObstacle(nil).Exists(), "with the agent's config in it")

	require.NoError(t, os.Chmod(s.dir, 0o777))
	assert.True(t, s.agent().fileObstacle(nil).Exists(), "where another user could replace it")

	require.NoError(t, errors.Join(os.Chmod(s.dir, 0o755), os.Chmod(s.path("conf"), 0o755)))
	s.write("conf/consul.hcl", `storage "file" { path = "/srv" }`)
	assert.Equal(t, isRoot, s.agent().fileObstacle(nil).Exists(), "with another program's config in it")
}

func TestAProcessThatDoesNotListenIsFoundByItsConfig(t *testing.T) {
	s := startStandIn(t, "consul")
	found := s.agent().Launch
	found.PID++ // as if the one that listened had been an earlier one

	assert.Equal(t, launch.Life{PID: s.cmd.Process.Pid}, found.Life(t.Context(), launch.Consul))

	s.end()
	assert.Zero(t, found.Life(t.Context(), launch.Consul))
}
