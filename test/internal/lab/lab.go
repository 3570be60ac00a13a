// Package lab runs a test, or a whole program, on a throwaway Linux host with
// real links, a real Consul agent and the real readdress binary.
//
// [Run] and [Main] execute the current binary again in new network, mount and
// PID namespaces, inside a user namespace unless the caller is root. Nothing in
// a lab can reach a network outside it, and the kernel ends all its processes
// when it is over.
package lab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// T is the part of [testing.T] that a lab needs. It suits testify, and a
// [Host] is one.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	FailNow()
	Failed() bool
	Cleanup(func())
}

// Run runs story on a host of its own, in parallel with other tests. Call it
// once per test or subtest. Whatever precedes the call runs twice: outside the
// lab, then inside.
func Run(t *testing.T, story func(h *Host)) {
	t.Helper()
	if inside() {
		story(firstHost(t))
		return
	}
	t.Parallel()

	args := []string{"-test.v", "-test.run=" + exactly(t.Name()), fmt.Sprintf("-test.short=%t", testing.Short())}
	if deadline, ok := t.Deadline(); ok {
		// The inner test must time out first, for its stacks to be shown.
		args = append(args, "-test.timeout="+(time.Until(deadline)*19/20).String())
	}
	var output bytes.Buffer
	err := launch(context.Background(), args, &output, &output)
	switch {
	case err != nil:
		t.Fatalf("lab: %v\n%s", err, &output)
	case !strings.Contains(output.String(), "--- PASS: "+t.Name()+" "):
		t.Fatalf("lab: the test did not run\n%s", &output)
	case testing.Verbose():
		for line := range strings.Lines(output.String()) {
			if !testFraming.MatchString(line) {
				_, _ = fmt.Fprint(t.Output(), strings.TrimPrefix(line, "    "))
			}
		}
	}
}

var testFraming = regexp.MustCompile(`^(=== |\s*--- PASS|PASS$|PASS\n)`)

// exactly returns the -test.run pattern that selects one test and no other.
func exactly(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = "^" + regexp.QuoteMeta(part) + "$"
	}
	return strings.Join(parts, "/")
}

func inside() bool { return os.Getenv(envDir) != "" }
