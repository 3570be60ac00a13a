package config

import (
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHCLErrorsNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{ // each begins on line 2
		`sync_intervall = "1s"`:            `2: sync_intervall: unknown key; did you mean sync_interval?`,
		`SyncInterval = "1s"`:              `2: SyncInterval: unknown key; the words of a key have underscores between them: write sync_interval`,
		`telemetry { port = 1 }`:           `2: telemetry.port: unknown key; the keys here are listen`,
		`sync_interval = 30`:               `2: sync_interval: must be a duration with a unit`,
		`sync_interval = "30"`:             `2: sync_interval: "30" is not a duration with a unit`,
		`sync_interval = "99ms"`:           `2: sync_interval: must be at least 100ms`,
		`failover_delay = "-1s"`:           `2: failover_delay: must be at least 0s`,
		`state_dir = ""`:                   `2: state_dir: must not be empty`,
		`state_dir = "/${address}"`:        `2: state_dir: ${address} and ${host} can't be used here`,
		`state_dir = var`:                  `2: state_dir: not a plain value; text needs double quotes`,
		`state_dir = upper("a")`:           `2: unexpected (; values are not computed`,
		`state_dir = [for a in [1] : a]`:   `2: state_dir: not a plain value`,
		`state_dir = "%{ if true }a"`:      `2: %{ has no meaning here; for a plain %{, write %%{`,
		"state_dir = \"/a\nfollow {}":      `2: Invalid multi-line string`,
		`state_dir = '/a'`:                 `2: Invalid character: Single quotes are not valid`,
		`Client_Interface = "eth1"`:        `2: Client_Interface: already set at c.hcl:1`,
		"consul {\n\n":                     `2: a bracket, brace or quote in what starts here is never closed`,
		"follow {\n from = [\n}":           `4: unexpected }`,
		`follow { exclude = ["a" "b"] }`:   `2: the items of a list need commas between them`,
		`sync_interval "1s"`:               `2: a key needs = and a value`,
		`follow { from = [192.0.2.1] }`:    `2: not a number; text needs double quotes`,
		`consul = "127.0.0.1:8500"`:        `2: consul: must be a block, not text`,
		`consul { address = "ftp://a" }`:   `2: consul.address: must be "host:port"`,
		`consul { address = "a:99999" }`:   `2: consul.address: must be "host:port"`,
		`consul { config_dirs = "/a" }`:    `2: consul.config_dirs: must be a list in square brackets, not text`,
		`follow { from = ["10.0.0.0/8"] }`: `2: follow.from: "10.0.0.0/8" is not one IP address`,
		`follow { from = ["127.0.0.1"] }`:  `2: follow.from: 127.0.0.1 is not an address that other hosts can reach`,
		`follow { inherited = "yes" }`:     `2: follow.inherited: must be true or false, not text`,

		`consul { max_writes_per_second = -1 }`:           `2: consul.max_writes_per_second: must be a finite number, 0 or more`,
		"consul {\n token = \"a\"\n token_file = \"b\" }": `3: consul.token: can't be set together with token_file`,
		"consul {\n token = \"a\"\n token = \"b\" }":      `4: consul.token: already set at c.hcl:3`,

		`network { interface = "eth1" }`:           `2: network: needs a name`,
		`network "default" { interface = "eth1" }`: `2: network.default: this is the name of client_interface's binding`,
		`network "a" {}`:                           `2: network.a: interface is required`,
		`network "a" { interface = [] }`:           `2: network.a.interface: must have 1 to 64 selectors`,
		`network "a" { interface = "eth0 eth1" }`:  `2: network.a.interface: selector "eth0 eth1": a link's name`,
		`network "a" { interface = "{{ Nope }}" }`: `2: network.a.interface: template: selector:1: function "Nope" not defined`,

		`proxy {}`:                            `2: proxy: listen is required`,
		`proxy { listen = "8550" }`:           `2: proxy.listen: "8550" is neither "host:port"`,
		`proxy { listen = ":8550" }`:          `2: proxy.listen: ":8550" is not a loopback address`,
		`proxy { listen = "192.0.2.1:8550" }`: `2: proxy.listen: "192.0.2.1:8550" is not a loopback address`,
		`proxy { listen = "unix://a.sock" }`:  `2: proxy.listen: a socket needs an absolute path`,
		`on_change { command = "a b" }`:       `2: on_change.command: must be a list`,
		`on_change {}`:                        `2: on_change.command: must name a program`,

		`proxy { listen = "[::1]:1", cert_file = "a" }`:        `2: proxy.cert_file: needs key_file too`,
		`proxy { listen = "[::1]:1", ca_file = "a" }`:          `2: proxy.ca_file: needs cert_file too`,
		`proxy { listen = "unix:///a", socket_mode = 660 }`:    `2: proxy.socket_mode: must be permissions in octal`,
		`on_change { command = ["sh", "-c", "echo ${HOME}"] }`: `2: on_change.command: the only variables are ${address} and ${host}; for a plain ${, write $${`,

		`service { port = 1 }`:                          `2: service: name is required`,
		`service "web" { port = 1 }`:                    `2: service.web: unknown key`,
		`service { name = "a-${host}" }`:                `2: service.name: ${address} and ${host} can't be used here`,
		`service { name = "a", port = "80" }`:           `2: service.port: must be a number, not text`,
		`service { name = "a", port = 65536 }`:          `2: service.port: must be a whole number from 0 to 65535`,
		`service { name = "a", port = 1e999999999 }`:    `2: `,
		`service { name = "a", address = "0.0.0.0" }`:   `2: service.address: nobody can connect to 0.0.0.0`,
		`service { name = "a", network = "wan" }`:       `2: service.network: no network block is named "wan"`,
		`service { name = "a", kind = "sidecar" }`:      `2: service.kind: "sidecar" is not one of`,
		`service { name = "a", meta { v = 1 } }`:        `2: service.meta.v: must be text in double quotes, not a number`,
		`service { name = "a", "\u001b[2J" = 1 }`:       `2: service."\x1b[2J": unknown key`,
		"service { name = \"a\"\n check {} }":           `3: service.check: needs one of http, tcp`,
		`service { name = "a", check { tcp = "a:1" } }`: `2: service.check: tcp needs an interval`,
		`service { name = "a", check { ttl = "0s" } }`:  `2: service.check.ttl: must be more than 0`,

		`service { name = "a", check { id = "_node_maintenance", ttl = "1s" } }`:                             `2: service.check.id: this is the ID of Consul's maintenance check`,
		"consul { address = \"http://[::1]:1\" }\nproxy { listen = \"[::1]:1\" }":                            `3: proxy.listen: needs an address of its own`,
		`service { name = "a", port = 1, socket_path = "/a" }`:                                               `2: service.socket_path: can't be set together with port`,
		`service { name = "a", check { ttl = "1s", interval = "1s" } }`:                                      `2: service.check.interval: can't be set together with ttl`,
		`service { name = "a", check { tcp = "a:1", http = "http://a" } }`:                                   `2: service.check: has both http and tcp`,
		`service { name = "a", connect { sidecar_service { id = "b" } } }`:                                   `2: service.connect.sidecar_service.id: unknown key`,
		"service { name = \"a\" }\nservice { name = \"b\", id = \"a\" }":                                     `3: service: the ID "a" is already used at c.hcl:2`,
		"service { name = \"a\", checks = [\n{ id = \"c\", ttl = \"1s\" },\n{ id = \"c\", ttl = \"1s\" }] }": `4: service.checks: the ID "c" is already used at c.hcl:3`,
		"service { name = \"a\", connect { sidecar_service {} } }\nservice { name = \"a-sidecar-proxy\" }":   `3: service: the ID "a-sidecar-proxy" is already used at c.hcl:2`,
	} {
		_, err := Parse([]Source{{"c.hcl", minimal + text}}, Flags{})
		assert.ErrorContains(t, err, "c.hcl:"+want, text)
	}
}

func TestJSONErrorsNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"ClientInterface\": \"eth0\"}":               `2: ClientInterface: unknown key; the words of a key have underscores`,
		"{\"state_dir\": \"/a\",\n\"state_dir\": \"/b\"}": `2: state_dir: already set at c.json:1`,
		"{\"follow\": {\"from\": [\n\"192.0.2.1\",\n7]}}": `3: follow.from: must be text`,
		"{\"state_dir\": \"/a\",\n\n}":                    `3: invalid JSON`,
		"{\n\n// note\n}":                                 `3: invalid JSON`,
		"{\n\"state_dir\": ":                              `2: invalid JSON: the file ends too soon`,
		"{\n\"state_dir\": \"${HOME}\"}":                  `2: state_dir: the only variables are`,
		"{\n\"state_dir\": \"caf\xe9\"}":                  `2: not UTF-8`,
		"{}\n{}":                                          `2: unexpected text after the closing brace`,
		"[]":                                              `1: a JSON file must hold one object`,
	} {
		_, err := Parse([]Source{{"c.json", text}}, Flags{})
		assert.ErrorContains(t, err, "c.json:"+want, text)
	}
}

func TestAllErrorsAreListedInOrderUpToALimit(t *testing.T) {
	var text strings.Builder
	for i := range 25 {
		fmt.Fprintf(&text, "key%d = 1\n", i)
	}
	_, err := Parse([]Source{{"c.hcl", text.String()}}, Flags{})
	require.Error(t, err)
	assert.Regexp(t, `(?s)^c.hcl:1: key0.*\nc.hcl:20: key19[^\n]*\nand 5 more$`, err.Error())
}

func TestErrorsNeverQuoteAToken(t *testing.T) {
	for _, text := range []string{
		`consul { token = s3cret }`,
		`consul { token = s3cret-s3cret.s3cret }`,
		`consul { token = ["s3cret"] }`,
		`consul { token = "s3cret }`,
		`consul { token = "${s3cret}" }`,
		`consul { token = "s3cret" "s3cret" }`,
		`consul { token = "s3cret", token = "s3cret" }`,
		`consul { Tokens = "s3cret" }`,
		`consul { token "s3cret" }`,
		`consul { address = "http://user:s3cret@host" }`,
		`service { name = "a", token = s3cret }`,
		`{"consul": {"token": s3cret}}`,
		`{"consul": {"token": "${s3cret}"}}`,
		`s3cret`,
	} {
		_, err := Parse([]Source{{"c", text}}, Flags{Interface: []string{"eth0"}})
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "s3cret", text)
	}
}

func TestLimitsAreRefusedInLittleMemory(t *testing.T) {
	comment := "#" + strings.Repeat("x", maxFileSize-2) + "\n"
	var manyFiles []string
	for i := range maxFiles + 1 {
		manyFiles = append(manyFiles, fmt.Sprint(i, ".hcl"), "")
	}
	for _, limit := range []struct{ path, want string }{
		{"/dev/zero", "larger than 1 MiB"},
		{folder(t, "1.hcl", comment, "2.hcl", comment, "3.hcl", comment, "4.hcl", comment, "5.hcl", minimal), "larger than 4 MiB in all"},
		{folder(t, manyFiles...), "more than 2000 files"},
		{folder(t, "c.hcl", "a = "+strings.Repeat("[", maxFileSize-4)), "c.hcl:1: nested more than 32 levels deep"},
		{folder(t, "c.hcl", "a = "+strings.Repeat(`"${`, maxFileSize/4)), "c.hcl:1: a: the only variables are"},
		{folder(t, "c.hcl", "a = "+strings.Repeat("!", maxFileSize-4)), "c.hcl:1: unexpected !"},
		{folder(t, "c.hcl", "a = "+strings.Repeat("9", maxFileSize-4)), "c.hcl:1: a number has at most 64 digits"},
		{folder(t, "c.json", `{"a":`+strings.Repeat("[", maxFileSize-5)), "c.json:1: nested more than 32 levels deep"},
		{folder(t, "c.json", `{"service":[`+strings.Repeat("{},", maxServices)+"{}]}"), "c.json:1: service: more than 5000 services"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Load(Flags{Path: limit.path})
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, limit.want)
		assert.Less(t, (after.TotalAlloc-before.TotalAlloc)>>20, uint64(64), "MiB allocated for %q", limit.want)
	}
}

var placed = regexp.MustCompile(`^c:[1-9]\d*: `)

func FuzzParse(f *testing.F) {
	f.Add(sample(f, "full.hcl"))
	f.Add(sample(f, "full.json"))
	f.Add("services = [{ name = \"a\", check { ttl = \"1s\", notes = <<A\n${host}\nA\n } }]")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse([]Source{{"c", text}}, Flags{Interface: []string{"eth0"}})
		if err != nil {
			require.Regexp(t, placed, err.Error())
			return
		}
		for _, d := range c.Registrar.Declared {
			var service struct{ Name string }
			require.NoError(t, json.Unmarshal(d.Definition, &service))
			require.NotEmpty(t, service.Name)
		}
	})
}
