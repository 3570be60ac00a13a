package cli

import (
	"context"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"readdress": func() { os.Exit(Main("1.2.3")) }})
}

// The scripts need no Consul and no network of their own: their selectors are
// static, and their agent is a socket that nobody listens on.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			sockets, err := os.MkdirTemp("", "cli") // $WORK can be too long for a socket
			env.Defer(func() { os.RemoveAll(sockets) })
			env.Setenv("SOCKETS", sockets)
			env.Setenv("CONSUL_HTTP_ADDR", "unix://"+sockets+"/agent")
			env.Setenv("STATE_DIRECTORY", env.WorkDir+"/state")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "await": await, "hangup": hangup, "get": get, "expand": expand},
	})
}

// exits STATUS ARGS... runs readdress, and wants this exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	if exit, failed := ts.Exec("readdress", args[1:]...).(interface{ ExitCode() int }); failed {
		status = exit.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d", status)
	}
}

// await PATTERN ARGS... runs readdress until its output matches, or with ! until it does not.
func await(ts *testscript.TestScript, negated bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		_ = ts.Exec("readdress", args[1:]...) // only the output counts
		if regexp.MustCompile(args[0]).MatchString(ts.ReadFile("stdout")) != negated {
			return
		}
	}
	ts.Fatalf("gave up waiting")
}

// hangup sends SIGHUP to what runs in the background.
func hangup(ts *testscript.TestScript, _ bool, _ []string) {
	for _, cmd := range ts.BackgroundCmds() {
		ts.Check(cmd.Process.Signal(syscall.SIGHUP))
	}
}

// get SOCKET PATH prints the HTTP answer.
func get(ts *testscript.TestScript, negated bool, args []string) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", args[0])
	}}}
	response, err := client.Get("http://socket" + args[1])
	if (err != nil) != negated {
		ts.Fatalf("the error is %v", err)
	} else if err == nil {
		defer response.Body.Close()
		ts.Check(response.Write(ts.Stdout()))
	}
}

// expand FROM TO copies a file, and fills in $SOCKETS.
func expand(ts *testscript.TestScript, _ bool, args []string) {
	text := strings.ReplaceAll(ts.ReadFile(args[0]), "$SOCKETS", ts.Getenv("SOCKETS"))
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(text), 0o600))
}
