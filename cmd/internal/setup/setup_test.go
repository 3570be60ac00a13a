package setup

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/config"
)

func TestAFailureTakesBackEachStageInTurnAfterItsFiles(t *testing.T) {
	dir := t.TempDir()
	edited, added := filepath.Join(dir, "edited"), filepath.Join(dir, "new.d", "added")
	require.NoError(t, os.WriteFile(edited, []byte("old\n"), 0o640))
	ctx, interrupt := context.WithCancel(t.Context())
	var reverted []string
	change := func(path string, apply func(context.Context) error) stage {
		f, err := readFile(path, 0o644)
		require.NoError(t, err)
		return stage{files: []file{f.with("more")}, apply: apply, revert: func(ctx context.Context) error {
			text, _ := os.ReadFile(path)
			reverted = append(reverted, filepath.Base(path)+":"+string(text))
			return ctx.Err()
		}}
	}
	plan := Plan{stages: []stage{
		change(edited, nil),
		change(added, func(ctx context.Context) error {
			assert.FileExists(t, added)
			interrupt()
			return ctx.Err()
		}),
		change(filepath.Join(dir, "never"), nil),
	}}

	err := plan.Apply(ctx)

	require.ErrorContains(t, err, "as it was")
	assert.Equal(t, []string{"added:", "edited:old\n"}, reverted)
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	assert.Equal(t, []string{edited}, left)
	info, _ := os.Stat(edited)
	assert.EqualValues(t, 0o640, info.Mode())
}

func TestWhatCannotBeTakenBackIsSaid(t *testing.T) {
	fail := func(cause string) func(context.Context) error {
		return func(context.Context) error { return errors.New(cause) }
	}
	plan := Plan{stages: []stage{{apply: fail("first"), revert: fail("second")}}}

	assert.EqualError(t, plan.Apply(t.Context()), "first\nsetup could not take everything back:\nsecond")
}

func TestTheOperatorsSettingsWin(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.hcl"), []byte(guess+"\r\nnomad { move = false }\r\n"), 0o644))
	d, err := readDraft(config.Flags{Path: dir})
	require.NoError(t, err)

	assert.False(t, d.offerInterface("lan0"))
	assert.False(t, d.offer("", "nomad { move = true }"))
	assert.Empty(t, d.files())

	const path = `/etc/a "${b}"`
	assert.True(t, d.offer("", "nomad { ca_file = "+quote(path)+" }"))
	assert.Equal(t, path, d.config().Nomad.CAFile)
}

func TestTheSandboxIsShownOnlyWhatItLacks(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"consul/a", "consul.d/a", "tls/ca.pem", "odd name/a"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
	}
	u := units{service: unit{properties: map[string]string{"BindReadOnlyPaths": "-" + dir + "/consul:" + dir + "/consul:rbind"}}}

	u.show(dir+"/consul/a", dir+"/consul.d", dir+"/consul.d/a", dir+"/tls/ca.pem", dir+"/odd name", dir+"/missing", "", "/etc/passwd")

	assert.Equal(t, []string{dir + "/consul.d", dir + "/tls", "/etc/passwd"}, u.shown)
}

func TestUnitsAreChangedOnlyAsFarAsNeededAndPutBack(t *testing.T) {
	on, off := unit{isActive: true, isEnabled: true}, unit{}
	socket := func(u unit) unit {
		u.properties = map[string]string{"Listen": proxyAddress + " (Stream)"}
		return u
	}
	for name, c := range map[string]struct {
		units    units
		proxy    string
		do, undo []string
	}{
		"a ready host":          {units: units{service: on, root: on, proxy: socket(on)}, proxy: proxyAddress},
		"a proxy on other port": {units: units{service: on, root: on, proxy: socket(off)}, proxy: "127.0.0.1:855"},
		"a fresh install": {
			units: units{proxy: socket(off)},
			do:    []string{"enable readdress.service", "daemon-reload", "restart readdress.service"},
			undo:  []string{"disable readdress.service", "daemon-reload", "stop readdress.service", "stop readdress-agent.socket"},
		},
		"a daemon that holds the proxy's port": {
			units: units{service: on, root: on, proxy: socket(off)}, proxy: proxyAddress,
			do:   []string{"enable readdress.socket", "daemon-reload", "stop readdress.service", "start readdress.socket", "restart readdress.service"},
			undo: []string{"disable readdress.socket", "daemon-reload", "stop readdress.socket", "restart readdress.service"},
		},
	} {
		do, undo := c.units.commands(c.proxy, false)
		assert.Equal(t, c.do, do, name)
		assert.Equal(t, c.undo, undo, name)
	}
}

func TestOnlyTheStateThatAFailedSetupHasMadeIsDeleted(t *testing.T) {
	old, fresh := t.TempDir(), filepath.Join(t.TempDir(), "fresh")
	require.NoError(t, os.WriteFile(filepath.Join(old, "history.json"), nil, 0o600))
	deleteState := deleteLater(old, fresh)
	for _, dir := range []string{old, fresh} {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, "records", "web"), 0o700))
	}

	require.NoError(t, deleteState())

	left, _ := filepath.Glob(filepath.Join(old, "*"))
	assert.Equal(t, []string{filepath.Join(old, "history.json")}, left)
	assert.NoDirExists(t, fresh)
}
