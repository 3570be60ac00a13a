package lab

import (
	"fmt"
	"os"
	"strings"

	"github.com/stretchr/testify/require"
)

// Scripts start and stop an agent in place of a supervisor. Its flags are in NAME.flags, and its log in NAME.log.
type Scripts struct {
	// RestartScript does the fastest restart: SIGTERM, SIGKILL after a second, and a start.
	RestartScript string
	// StopScript takes the seconds to wait before the SIGKILL.
	StartScript, StopScript string

	on       *Host
	restarts string
}

const (
	startScript = `#!/bin/sh
cd %[1]q
%[4]s setsid %[3]q agent $(cat %[2]s.flags) </dev/null >>%[2]s.log 2>&1 &
echo $! >%[2]s.pid
`
	stopScript = `#!/bin/sh
pid=$(cat %q)
kill $pid 2>/dev/null || exit 0
timeout $1 tail -s 0.02 --pid $pid -f /dev/null || kill -9 $pid
tail -s 0.005 --pid $pid -f /dev/null
`
	restartScript = "#!/bin/sh\necho >>%q\n%q 1\n%q\n"
)

// NewScripts writes them for an agent of Consul or Nomad, which gets some further variables.
func (h *Host) NewScripts(name, binary string, env ...string) Scripts {
	h.Helper()
	s := Scripts{on: h, restarts: h.WriteFile(name+".restarts", "")}
	s.StartScript = h.WriteFile("start-"+name, fmt.Sprintf(startScript, h.Path(), name, binary, strings.Join(env, " ")))
	s.StopScript = h.WriteFile("stop-"+name, fmt.Sprintf(stopScript, h.Path(name+".pid")))
	s.RestartScript = h.WriteFile("restart-"+name, fmt.Sprintf(restartScript, s.restarts, s.StopScript, s.StartScript))
	log := h.WriteFile(name+".log", "")
	h.Cleanup(func() {
		if text, _ := os.ReadFile(log); h.Failed() {
			h.Logf("log of %s on %s:\n%s", name, h.Name, lastLines(string(text), 60))
		}
	})
	return s
}

// Run runs a script, which must succeed.
func (s Scripts) Run(script string, args ...string) {
	s.on.Helper()
	result := s.on.Exec(s.on.Command(script, args...))
	require.Zero(s.on, result.Exit, result.Output())
}

// Restarts counts the runs of RestartScript.
func (s Scripts) Restarts() int { return len(s.on.ReadFile(s.restarts)) }
