package stored_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul/stored"
)

func readConfig(t testing.TB, files map[string]string) stored.Definitions {
	return new(stored.ConfigDirs).Read([]string{write(t, t.TempDir(), files)}, "").Definitions
}

func TestEveryWayToWriteAServiceGivesTheSameOne(t *testing.T) {
	const plain = `{"service": {"name": "web", "meta": {"A_b": "1"}, "checks": [{"ttl": "5s"}]}}`
	want := readConfig(t, map[string]string{"a.json": plain}).Services["web"].Service
	require.Len(t, want.Checks, 1)

	for name, content := range map[string]string{
		"list.json":   `{"services": [{"name": "web", "meta": {"A_b": "1"}, "check": {"ttl": "5s"}}]}`,
		"upper.json":  `{"Service": {"Name": "web", "Meta": {"A_b": "1"}, "Check": {"TTL": "5s"}}}`,
		"blocks.hcl":  "services {\n name = \"web\"\n meta { A_b = \"1\" }\n checks { ttl = \"5s\" }\n}",
		"objects.hcl": `service = { name = "web", meta = { "A_b" = "1" }, checks = [{ ttl = "5s" }] }`,
		"list.hcl":    `services = [{ name = "web", meta { A_b = "1" }, check { ttl = "5s" } }]`,
	} {
		found := readConfig(t, map[string]string{name: content})
		require.NoError(t, found.Err, name)
		require.Equal(t, want, found.Services["web"].Service, name)
	}
}

func TestALaterFileWinsAndOtherFilesAreNotRead(t *testing.T) {
	found := readConfig(t, map[string]string{
		"10.hcl":         `service { name = "web", address = "first" }`,
		"20.json":        `{"service": {"name": "web", "address": "second"}}`,
		"30.hcl.bak":     `service { name = "web", address = "backup" }`,
		"old.d/deep.hcl": `service { name = "deep" }`,
	})

	require.NoError(t, found.Err)
	require.Equal(t, []string{"web"}, serviceIDs(found))
	require.Equal(t, "second", found.Services["web"].Address())
	require.Equal(t, "20.json", filepath.Base(found.Services["web"].File.Path))
}

func TestABadConfigFileIsNamedButNotQuoted(t *testing.T) {
	for _, c := range []struct{ name, content, cause string }{
		{"a.json", "{\n\"token\": secret}", "a.json: line 2"},
		{"a.json", `["secret"]`, "a.json: not a JSON object"},
		{"a.hcl", "service {\ntoken = secret\n}", "a.hcl: line 2"},
		{"a.hcl", `service { token = "secret" }`, "a.hcl: a definition has no name"},
		{"a.hcl", "secret = " + strings.Repeat("[", 1e6), "a.hcl: nested more than"},
	} {
		found := readConfig(t, map[string]string{c.name: c.content, "web.hcl": `service { name = "web" }`})
		require.ErrorContains(t, found.Err, c.cause)
		require.NotContains(t, found.Err.Error(), "secret")
		require.Equal(t, []string{"web"}, serviceIDs(found))
	}
}

func TestFilesAreFoundAsConsulFindsThem(t *testing.T) {
	elsewhere := write(t, t.TempDir(), map[string]string{
		"linked.json": `{"service": {"name": "linked"}}`, "single.hcl": `service { name = "single" }`,
		"plain": `service { name = "skipped" }`, "folder.hcl/deep.hcl": `service { name = "deep" }`,
	})
	dir := write(t, t.TempDir(), map[string]string{"empty.json": "", "empty.hcl": ""})
	for name, target := range map[string]string{"bare": "linked.json", "named.hcl": "plain", "sub.hcl": "folder.hcl"} {
		require.NoError(t, os.Symlink(filepath.Join(elsewhere, target), filepath.Join(dir, name)))
	}

	found := new(stored.ConfigDirs).Read([]string{dir, filepath.Join(elsewhere, "single.hcl")}, "")

	require.NoError(t, found.Err)
	require.Equal(t, []string{"linked", "single"}, serviceIDs(found.Definitions))
	require.ErrorContains(t, new(stored.ConfigDirs).Read([]string{filepath.Join(elsewhere, "plain")}, "").Err, "neither a directory nor")
}

func TestATokenThatWasSetThroughTheAPIWinsOverTheFiles(t *testing.T) {
	dataDir := write(t, t.TempDir(), map[string]string{"acl-tokens.json": `{"agent": "other", "config_file_service_registration": "from-api"}`})
	dir := write(t, t.TempDir(), map[string]string{"a.hcl": `
		acl { tokens { config_file_service_registration = "from-file" } }
		services = [{ name = "web" }, { name = "db", token = "own" }]`})

	found := new(stored.ConfigDirs).Read([]string{dir}, stored.ReadAPITokens(dataDir).Registration)

	require.Equal(t, []string{"from-api", "own"}, []string{found.Services["web"].Token, found.Services["db"].Token})
}

func TestAMissingConfigDirIsAnError(t *testing.T) {
	require.ErrorIs(t, new(stored.ConfigDirs).Read([]string{filepath.Join(t.TempDir(), "gone")}, "").Err, fs.ErrNotExist)
}

func FuzzConfigFile(f *testing.F) {
	seed(f, current+"config/*")
	f.Fuzz(func(t *testing.T, content string) {
		requireUsable(t, readConfig(t, map[string]string{"a.hcl": content, "b.json": content}))
	})
}
