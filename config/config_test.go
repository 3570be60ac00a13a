package config

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/services"
)

const minimal = `client_interface = "eth0"` + "\n"

// folder writes files, given as name and text in turn.
func folder(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600))
	}
	return dir
}

func sample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(text)
}

func selectors(t *testing.T, texts ...string) []binder.Selector {
	t.Helper()
	parsed, err := ParseSelectors(texts)
	require.NoError(t, err)
	return parsed
}

func TestEverySettingInEachSyntaxAndEncoding(t *testing.T) {
	want := &Config{
		StateDir: "/var/lib/moved", Agent: agents.ConsulSettings{Enabled: true, Placeholder: true}, CloseDeadConnections: true,
		Bindings: []binder.Spec{
			{
				Name: "default", Selectors: selectors(t, "eth0", "10.0.0.0/8"), FailoverDelay: time.Second, FailbackDelay: time.Minute,
				From: []netip.Addr{netip.MustParseAddr("192.0.2.7"), netip.MustParseAddr("2001:db8::7")},
			},
			{Name: "wan", Selectors: selectors(t, "eth2"), FailoverDelay: time.Second, FailbackDelay: time.Minute},
		},
		Registrar: services.Settings{
			Consul: consul.Settings{
				Address: "https://127.0.0.1:8501", TokenFile: "/etc/readdress/token", CAFile: "/etc/readdress/ca.pem",
				CertFile: "/etc/readdress/cert.pem", KeyFile: "/etc/readdress/key.pem", TLSServerName: "localhost",
				Namespace: "team", Partition: "part", DataDir: "/opt/consul", ConfigDirs: []string{"/etc/consul.d"}, MaxWritesPerSecond: 2.5,
			},
			Follow: services.Follow{
				Exclude: []string{"legacy-*"}, ForgetAfter: 48 * time.Hour, Inherited: true,
			},
			Declared: []services.Declared{{Binding: "wan", Definition: []byte(`{"check":[{"header":{"X-Probe":["1"]},` +
				`"http":"http://\u0000host\u0000:8080/health","interval":"10s"},{"ttl":"30s"}],"connect":{"sidecar_service":{}},` +
				`"name":"web","port":8080,"tags":["café","at-\u0000address\u0000"]}`)}},
			SyncInterval: 15 * time.Second,
			ProxyAddress: "unix:///run/readdress/consul.sock",
		},
		Proxy:     Listener{Address: "unix:///run/readdress/consul.sock", SocketMode: 0o600},
		Telemetry: Listener{Address: "127.0.0.1:9550", SocketMode: 0o660},
		Etcd: &etcd.Settings{
			Endpoints: []string{"https://192.0.2.2:2379", "https://192.0.2.3:2379"}, Prefixes: []string{"/services/", "/skydns/"},
			Username: "readdress", PasswordFile: "/etc/readdress.d/etcd.password",
		},
		Hooks: []Hook{
			{[]string{"sh", "-c", "echo ${READDRESS_NEW_ADDRESS}"}, 30 * time.Second},
			{[]string{"true"}, 5 * time.Second},
		},
	}
	for _, name := range []string{"full.hcl", "full.json"} {
		text := sample(t, name)
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		for encoding, text := range map[string]string{
			"plain": text, "BOM": "\uFEFF" + text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "UTF-16": utf16, "no final newline": strings.TrimSpace(text),
		} {
			got, err := Load(Flags{Path: folder(t, name, text)})
			require.NoError(t, err, "%s, %s", name, encoding)
			got.Sources = nil
			assert.Equal(t, want, got, "%s, %s", name, encoding)
		}
	}
}

func TestDefaults(t *testing.T) {
	t.Setenv("STATE_DIRECTORY", "/var/lib/first:/var/lib/second")
	c, err := Parse(nil, Flags{Interface: []string{"eth0"}})
	require.NoError(t, err)
	assert.Equal(t, "/var/lib/first", c.StateDir)
	assert.Equal(t, []binder.Spec{{Name: "default", Selectors: selectors(t, "eth0"), FailoverDelay: 500 * time.Millisecond, FailbackDelay: 10 * time.Second}}, c.Bindings)
	assert.Equal(t, 30*time.Second, c.Registrar.SyncInterval)
	assert.Equal(t, 24*time.Hour, c.Registrar.Follow.ForgetAfter)
	assert.Zero(t, c.Proxy)
}

func TestFlagsWin(t *testing.T) {
	c, err := Load(Flags{Path: "testdata/full.hcl", Interface: []string{"eth7", "eth8"}, StateDir: "/elsewhere"})
	require.NoError(t, err)
	assert.Equal(t, selectors(t, "eth7", "eth8"), c.Bindings[0].Selectors)
	assert.Equal(t, "/elsewhere", c.StateDir)
}

func TestAFolderIsOneConfig(t *testing.T) {
	dir := folder(t,
		"a.hcl", minimal+`consul { token_file = "token" }`+"\n"+`service { name = "a" }`,
		"b.json", `{"consul": {"namespace": "team"}, "services": [{"name": "b"}]}`,
		"a.hcl.dpkg-old", "not read", ".#a.hcl", "not read", "README", "not read")
	require.NoError(t, os.Mkdir(filepath.Join(dir, "sub.hcl"), 0o700))
	c, err := Load(Flags{Path: dir})
	require.NoError(t, err)
	assert.Equal(t, consul.Settings{TokenFile: filepath.Join(dir, "token"), Namespace: "team"}, c.Registrar.Consul)
	assert.Len(t, c.Registrar.Declared, 2)
}

func TestFolderErrors(t *testing.T) {
	dir := folder(t, "a.hcl", minimal, "b.json", "{\n\"client_interface\": \"eth1\"}")
	_, err := Load(Flags{Path: dir})
	require.EqualError(t, err, fmt.Sprintf("%s/b.json:2: client_interface: already set at %[1]s/a.hcl:1", dir))

	empty := folder(t, "readdress.conf", minimal)
	_, err = Load(Flags{Path: empty})
	require.ErrorContains(t, err, "no *.hcl or *.json file")
	_, err = Load(Flags{Path: empty, Interface: []string{"eth0"}})
	require.NoError(t, err)

	require.NoError(t, os.Symlink("gone", filepath.Join(empty, "link.hcl")))
	_, err = Load(Flags{Path: empty, Interface: []string{"eth0"}})
	require.ErrorIs(t, err, os.ErrNotExist)

	_, err = Load(Flags{Path: filepath.Join(empty, "typo"), Interface: []string{"eth0"}})
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestServicesAsConsulUsersWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		`service { name = "a", port = 1 }`:                                                              `{"name":"a","port":1}`,
		`service = { name = "a" }`:                                                                      `{"name":"a"}`,
		`services = [{ name = "a", check { ttl = "1s" } }]`:                                             `{"name":"a","check":[{"ttl":"1s"}]}`,
		`services { name = "a", checks = [{ alias_service = "b" }] }`:                                   `{"name":"a","checks":[{"alias_service":"b"}]}`,
		`service { name = "a", meta { "x.y" = "${address}", z = "$${z} %%{z}" } }`:                      `{"name":"a","meta":{"x.y":"\u0000address\u0000","z":"${z} %{z}"}}`,
		`service { name = "a", tagged_addresses { wan { port = 2 } } }`:                                 `{"name":"a","tagged_addresses":{"wan":{"port":2}}}`,
		`service { name = "a", weights = [{ passing = 3 }] }`:                                           `{"name":"a","weights":{"passing":3}}`,
		`service { name = "a", check { ttl = "1s", service_id = "a", token = "t" } }`:                   `{"name":"a","check":[{"ttl":"1s"}]}`,
		`service { name = "a", proxy { config { Any_Key { n = -1.5, big = 9007199254740993 } } } }`:     `{"name":"a","proxy":{"config":{"Any_Key":{"big":9007199254740993,"n":-1.5}}}}`,
		"service {\n name = \"a\" # {\n check {\n ttl = \"1s\"\n notes = <<-EOT\n  a { b\n  EOT\n }\n}": `{"name":"a","check":[{"ttl":"1s","notes":"a { b\n"}]}`,
		"service {\n name = \"a\"\n connect { sidecar_service { proxy {\n upstreams { local_bind_port = 1 }\n upstreams { local_bind_port = 2 }\n } } }\n}": `
			{"name":"a","connect":{"sidecar_service":{"proxy":{"upstreams":[{"local_bind_port":1},{"local_bind_port":2}]}}}}`,
	} {
		c, err := Parse([]Source{{"c.hcl", minimal + text}}, Flags{})
		require.NoError(t, err, text)
		assert.JSONEq(t, want, string(c.Registrar.Declared[0].Definition), text)
	}
}

func TestStateDirIsFoundInABrokenConfig(t *testing.T) {
	t.Setenv("STATE_DIRECTORY", "/default")
	for text, want := range map[string]string{
		"state_dir = \"/a\"\nunknown = 1":                    "/a",
		"# state_dir = \"/old\"\n  state_dir = \"/b\"\n{{{{": "/b",
		`{"state_dir": "/c d", "client_interface": `:         "/c d",
		"/*\nstate_dir = \"/old\"\n*/":                       "/default",
		"nothing to find":                                    "/default",
	} {
		assert.Equal(t, want, StateDir(Flags{Path: folder(t, "c.hcl", text)}), text)
	}
}

// These are written as Consul reads them, and each must give what its plain spelling does.
func TestConsulsDialect(t *testing.T) {
	for text, plain := range map[string]string{
		`Service { Name = "a", Check { TCP = "a:1", Interval = "1s" } }`:               `service { name = "a", check { tcp = "a:1", interval = "1s" } }`,
		`service { name = "a" port = 1 check { ttl = "1s" } tags = ["x"] }`:            `service { name = "a", port = 1, check { ttl = "1s" }, tags = ["x"] }`,
		"service /* web */ { name = \"a\"\n check # its own\n { ttl = \"1s\" } }":      `service { name = "a", check { ttl = "1s" } }`,
		`service { name = "a", meta { for = "x", in = "y" } }`:                         `service { name = "a", meta = { "for" = "x", "in" = "y" } }`,
		`service { name = "a", tagged_addresses "Wan" { port = 2 } }`:                  `service { name = "a", tagged_addresses { Wan { port = 2 } } }`,
		`"service" { name = "a", connect sidecar_service {} }`:                         `service { name = "a", connect { sidecar_service {} } }`,
		`service = { name = "a" } service = { name: "b" }`:                             `services = [{ name = "a" }, { name = "b" }]`,
		`NETWORK "Wan" { Interface = "eth1" } Service { NAME = "a", Network = "Wan" }`: `network "Wan" { interface = "eth1" }, service { name = "a", network = "Wan" }`,
		`service { name = "a", check { ScriptArgs = ["x"], interval = "1s", DeregisterCriticalServiceAfter = "1m", TLSSkipVerify = true, DockerContainerID = "d", ServiceID = "a" } }`: `
			service { name = "a", check { args = ["x"], interval = "1s", deregister_critical_service_after = "1m", tls_skip_verify = true, docker_container_id = "d" } }`,
	} {
		got, err := Parse([]Source{{"c.hcl", minimal + text}}, Flags{})
		require.NoError(t, err, text)
		want, err := Parse([]Source{{"c.hcl", minimal + plain}}, Flags{})
		require.NoError(t, err, plain)
		assert.Equal(t, want.Registrar, got.Registrar, text)
		assert.Equal(t, want.Bindings, got.Bindings, text)
	}
}

func TestTheUsersOwnKeysKeepTheirCase(t *testing.T) {
	c, err := Parse([]Source{{"c.json", `{"Client_Interface": "eth0", "Service": {"Name": "Web", "Meta": {"A": "X", "a": "x", "ServiceID": "1"}}}`}}, Flags{})
	require.NoError(t, err)
	assert.JSONEq(t, `{"name": "Web", "meta": {"A": "X", "a": "x", "ServiceID": "1"}}`, string(c.Registrar.Declared[0].Definition))
}

// Allocations stand in for time: copying the string for each sign would take 20 GB.
func TestAStringOfDollarSignsCostsNoMoreThanItsLength(t *testing.T) {
	signs := strings.Repeat("$", 200_000)
	for name, text := range map[string]string{
		"c.hcl":  minimal + `consul { token = "` + signs + `" }`,
		"c.json": `{"client_interface": "eth0", "consul": {"token": "` + signs + `"}}`,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		c, err := Parse([]Source{{name, text}}, Flags{})
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		assert.Equal(t, signs, c.Registrar.Consul.Token)
		assert.Less(t, (after.TotalAlloc-before.TotalAlloc)>>20, uint64(64), "MiB allocated for %s", name)
	}
}

// A large file is read a window at a time, which may cut any token in two.
func TestALargeFileIsReadWhereverAWindowEnds(t *testing.T) {
	const tail = "/* } ! \" */ service { name = \"$${a} %%{ é\", proxy { config { n = -1.5e+3, t = <<A\n} (${host}\nA\n } } } // ),\n"
	want, err := Parse([]Source{{"c.hcl", tail + minimal}}, Flags{})
	require.NoError(t, err)
	for _, end := range []int{window, window - margin} {
		for cut := range len(tail) {
			padding := "#" + strings.Repeat("x", end-cut-2) + "\n"
			got, err := Parse([]Source{{"c.hcl", padding + tail + minimal + padding}}, Flags{})
			require.NoError(t, err, "cut before %q", tail[cut:])
			require.Equal(t, want.Registrar, got.Registrar, "cut before %q", tail[cut:])
		}
	}
}
