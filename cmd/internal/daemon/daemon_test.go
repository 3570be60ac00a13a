package daemon

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/cmd/internal/daemon/telemetry"
	"github.com/readdress/readdress/cmd/internal/state"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/problem"
)

func newDaemon(t *testing.T) (*daemon, *observer.ObservedLogs) {
	t.Helper()
	core, lines := observer.New(zap.InfoLevel)
	dir := t.TempDir()
	flags := config.Flags{Path: filepath.Join(dir, "c.hcl"), StateDir: filepath.Join(dir, "state")}
	d := &daemon{Options: Options{Flags: flags, Log: zap.New(core)}, metrics: telemetry.New(nil)}
	d.own = ownProblems{changed: func() {}, open: map[problem.Kind]problem.Problem{}}
	var err error
	d.store, err = state.Open(flags.StateDir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = d.store.Close() })
	return d, lines
}

func TestOnlyAProxyStartsOnLessThanAConfigThatWorks(t *testing.T) {
	const plain, broken = `client_interface = "eth0"` + "\n", "client_interface ="
	const proxy, noToken = `proxy { listen = "127.0.0.1:8501" }` + "\n", `consul { token_file = "missing" }` + "\n"
	for name, test := range map[string]struct {
		lastGood, now string
		starts        bool
		problems      []problem.Kind
	}{
		"in order":                  {now: plain, starts: true},
		"broken":                    {lastGood: plain, now: broken},
		"broken at the first start": {now: broken},
		"no token":                  {now: plain + noToken},
		"a proxy, broken":           {plain + proxy, broken, true, []problem.Kind{problem.ConfigBrokenAtStart}},
		"a proxy, no token":         {"", plain + proxy + noToken, true, []problem.Kind{problem.CredentialsUnreadable}},
		"a proxy, both":             {plain + proxy + noToken, broken, true, []problem.Kind{problem.ConfigBrokenAtStart, problem.CredentialsUnreadable}},
	} {
		t.Run(name, func(t *testing.T) {
			d, _ := newDaemon(t)
			require.NoError(t, os.WriteFile(d.Flags.Path, []byte(test.now), 0o600))
			if test.lastGood != "" {
				require.NoError(t, d.store.SaveLastGood([]config.Source{{Path: d.Flags.Path, Text: test.lastGood}}))
			}

			_, err := d.firstGeneration()

			require.Equal(t, test.starts, err == nil, "%v", err)
			require.Len(t, d.own.Problems(), len(test.problems))
			for _, kind := range test.problems {
				require.True(t, d.own.has(kind), kind.Message)
			}
		})
	}
}

func TestAFileThatCouldNotBeReadIsNeverLost(t *testing.T) {
	for content, isReplaced := range map[string]bool{`{"version": 1, "chan`: true, `{"version": 99}`: false} {
		d, _ := newDaemon(t)
		path := filepath.Join(d.Flags.StateDir, "part.json")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, readErr := state.ReadFile[struct{}](d.Flags.StateDir, "part.json", 1)

		err := d.saver("part.json", readErr)("new")

		require.Equal(t, isReplaced, err == nil, "%v", err)
		if isReplaced {
			path = d.store.KeptAside()[0]
		}
		kept, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, content, string(kept))
	}
}

func TestEachStepOfABindingIsLoggedOnce(t *testing.T) {
	d, lines := newDaemon(t)
	selector, err := binder.ParseSelector("eth0")
	require.NoError(t, err)
	var host binder.Host
	for _, prefix := range []string{"192.0.2.10/24", "192.0.2.10/24", "", "", "192.0.2.10/24", "192.0.2.20/24", "192.0.2.20/24"} {
		eth0 := netwatch.Link{Index: 1, Name: "eth0", Up: true, Carrier: true}
		if prefix != "" {
			eth0.Addresses = []netwatch.Address{{Prefix: netip.MustParsePrefix(prefix), Global: true}}
		}
		before := host
		host = host.History.Bind(netwatch.Snapshot{Links: []netwatch.Link{eth0}}, []binder.Spec{{Name: binder.Default, Selectors: []binder.Selector{selector}}}, time.Now())
		d.announce(before, host)
	}

	var told []string
	for _, line := range lines.All() {
		told = append(told, line.Message)
	}
	require.Equal(t, []string{"binding resolved", "binding has no address", "binding resolved", "binding changed"}, told)
	require.Subset(t, lines.All()[3].ContextMap(), map[string]any{"from": "192.0.2.10", "to": "192.0.2.20"})
}

func TestTheFirstDelayToRunOutNamesTheCause(t *testing.T) {
	now := time.Now()
	down := binder.Binding{RecheckAt: now.Add(time.Second)}
	onBackup := binder.Binding{IPv4: netip.MustParseAddr("192.0.2.10"), RecheckAt: now.Add(time.Minute)}

	require.Nil(t, nextRecheck([]binder.Binding{{}}))
	require.Equal(t, "failover", recheckCause([]binder.Binding{onBackup, {}, down}))
	require.Equal(t, "failback", recheckCause([]binder.Binding{{}, onBackup}))
}

// A flush sets its own problem, and a change of one asks for a flush.
func TestAProblemThatStaysTheSameWakesNobody(t *testing.T) {
	changes := 0
	own := ownProblems{changed: func() { changes++ }, open: map[problem.Kind]problem.Problem{}}
	for _, err := range []error{nil, errors.New("disk full"), errors.New("disk full"), errors.New("read-only"), nil, nil} {
		own.set(problem.StateUnsaved, err)
	}
	require.Equal(t, 3, changes)
	require.Empty(t, own.Problems())
}
