package stored

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/token"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// ConfigDirs reads what an agent loads from its own configuration files. The zero value is ready for use.
type ConfigDirs struct {
	files folder[configFile]
}

type configFile struct {
	services []Service
	checks   []Check
	// token is the one that the agent syncs its files' services with, if they name none.
	token    string
	stamp    Stamp
	settings map[string]Setting
	tokens   Tokens
	hasMore  bool
}

// Config is what the agent's own files say.
type Config struct {
	Definitions
	// Files holds those that were read, in the agent's order.
	Files []Stamp
	// Settings holds what the last file to set each key says. A dot in a key leads into a block.
	Settings map[string]Setting
	Tokens   Tokens
	// HasMore says that they hold something that Settings does not.
	HasMore bool
}

// IsAnAgents reports files that say something which only Consul or Nomad would.
func (c Config) IsAnAgents() bool { return len(c.Settings)+len(c.Services)+len(c.Checks) > 0 }

// Tokens are those that the agent makes its own calls with, and the calls of those who bring none.
type Tokens struct {
	Agent   string `json:"agent"`
	Default string `json:"default"`
}

// Over returns t, with the tokens of earlier where t has none.
func (t Tokens) Over(earlier Tokens) Tokens {
	return Tokens{cmp.Or(t.Agent, earlier.Agent), cmp.Or(t.Default, earlier.Default)}
}

// A Setting is one that bears on the agent's addresses. Nothing else is kept, since it could be a secret.
type Setting struct {
	// Value is text as it was written, or the items of a list with spaces between.
	Value string
	File  string
}

// isKept matches the keys of Settings: Consul's, and those of Nomad, whose agent has files of the same form.
var isKept = regexp.MustCompile(`^(advertise_addr\w*|bind_addr|client_addr|serf_[lw]an(_allowed_cidrs)?|(addresses|advertise)\.\w+|retry_join|rejoin_after_leave|` +
	`client\.network_interface|(server\.)?data_dir|server\.bootstrap_expect|performance\.raft_multiplier)$`)

// Read returns the definitions in places, each a directory or a file. As in Consul, a later file
// wins, and so does apiToken, if there is one, over the files' token for their services.
func (c *ConfigDirs) Read(places []string, apiToken string) Config {
	return c.read(places, configFilesAt, apiToken)
}

// ReadWithout is Read as if one file were not there.
func (c *ConfigDirs) ReadWithout(places []string, without string) Config {
	return c.read(places, func(place string) ([]string, error) {
		if place == without {
			return nil, nil
		}
		paths, err := configFilesAt(place)
		return slices.DeleteFunc(paths, func(path string) bool { return path == without }), err
	}, "")
}

func (c *ConfigDirs) read(places []string, list func(place string) ([]string, error), apiToken string) Config {
	files, errs := c.files.scan(places, list, parseConfig)
	found := Config{Definitions: newDefinitions(errs), Settings: map[string]Setting{}}
	var fallback string
	for _, file := range files {
		fallback = cmp.Or(apiToken, file.token, fallback)
		found.Files = append(found.Files, file.stamp)
		found.Tokens = file.tokens.Over(found.Tokens)
		found.HasMore = found.HasMore || file.hasMore
		maps.Copy(found.Settings, file.settings)
	}
	for _, file := range files {
		for _, s := range file.services {
			s.Service = s.WithToken(fallback)
			found.Services[s.ID] = s
			for _, check := range s.AllChecks() {
				found.Checks[check.ID] = Check{Check: check, File: s.File}
			}
		}
		for _, check := range file.checks {
			check.Token = cmp.Or(check.Token, fallback)
			found.Checks[check.ID] = check
		}
	}
	return found
}

// configFilesAt lists what the agent loads for one -config-dir or -config-file.
func configFilesAt(place string) ([]string, error) {
	switch info, err := os.Stat(place); {
	case err != nil:
		return nil, err
	case info.IsDir():
		return filesIn(place, func(path string) bool { return formatOf(path) != "" })
	case formatOf(place) == "" && !isConfig(place):
		return nil, fmt.Errorf("%s: neither a directory nor a .hcl or .json file", place)
	default:
		return []string{place}, nil
	}
}

// formatOf returns ".hcl", ".json" or nothing. In a directory, Consul goes by the name of a link's target.
func formatOf(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() || !isConfig(path) {
		return ""
	}
	return filepath.Ext(path)
}

func isConfig(path string) bool { return filepath.Ext(path) == ".hcl" || filepath.Ext(path) == ".json" }

func parseConfig(stamp Stamp, raw []byte) (configFile, error) {
	tree, err := decodeConfig(stamp.Path, raw)
	if err != nil {
		return configFile{}, err
	}
	file := configFile{stamp: stamp, settings: map[string]Setting{}}
	file.tokens.Agent, _ = tree["acl_agent_token"].(string)
	file.tokens.Default, _ = tree["acl_token"].(string)
	file.noteSettings("", tree)
	for _, block := range blocks(tree, "services", "service") {
		s, err := convert(block, definition.FromConfig)
		if err != nil {
			return configFile{}, err
		}
		file.services = append(file.services, Service{Service: s, File: stamp})
	}
	for _, block := range blocks(tree, "checks", "check") {
		c, err := convert(block, definition.CheckFromConfig)
		if err != nil {
			return configFile{}, err
		}
		file.checks = append(file.checks, Check{Check: c, File: stamp})
	}
	for _, acl := range blocks(tree, "acl") {
		for _, tokens := range blocks(acl, "tokens") {
			file.token, _ = tokens["config_file_service_registration"].(string)
			agent, _ := tokens["agent"].(string)
			byDefault, _ := tokens["default"].(string)
			file.tokens = Tokens{agent, byDefault}.Over(file.tokens)
		}
	}
	return file, nil
}

// noteSettings goes one block deep.
func (f *configFile) noteSettings(prefix string, block map[string]any) {
	for name, value := range block {
		key := prefix + strings.ToLower(name)
		switch inner := blocks(block, name); {
		case len(inner) > 0 && prefix == "":
			for _, b := range inner {
				f.noteSettings(key+".", b)
			}
		case !isKept.MatchString(key):
			f.hasMore = true
		default:
			text := fmt.Sprint(value)
			if _, isList := value.([]any); isList {
				text = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
			}
			f.settings[key] = Setting{text, f.stamp.Path}
		}
	}
}

// ParseSnippet returns the settings in what an agent has as -hcl.
func ParseSnippet(text string) map[string]Setting {
	file, _ := parseConfig(Stamp{}, []byte(text)) // the agent has started with it
	return file.settings
}

// decodeConfig uses the parsers that Consul does: HCL 1 takes much that HCL 2 refuses.
// Errors give the place only, since a parser's message may quote a token.
func decodeConfig(path string, raw []byte) (tree map[string]any, err error) {
	if len(raw) == 0 {
		return nil, nil
	}
	if cmp.Or(formatOf(path), filepath.Ext(path)) == ".json" {
		if err = json.Unmarshal(raw, &tree); err == nil {
			return tree, nil
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d: not valid JSON", 1+strings.Count(string(raw[:syntax.Offset]), "\n"))
		}
		return nil, errors.New("not a JSON object")
	}
	if nestsTooDeep(raw) {
		return nil, fmt.Errorf("nested more than %d deep", maxNesting)
	}
	// HCL 1 panics on some malformed input.
	defer func() {
		if recover() != nil {
			tree, err = nil, errors.New("not valid HCL")
		}
	}()
	if err = hcl.Unmarshal(raw, &tree); err == nil {
		return tree, nil
	}
	if syntax, ok := errors.AsType[*parser.PosError](err); ok {
		return nil, fmt.Errorf("line %d: not valid HCL", syntax.Pos.Line)
	}
	return nil, errors.New("not valid HCL")
}

// maxNesting keeps the parser, which recurses, from exhausting the stack.
const maxNesting = 64

func nestsTooDeep(raw []byte) bool {
	lexer := scanner.New(raw)
	lexer.Error = func(token.Pos, string) {} // the parser reports these
	for depth := 0; depth <= maxNesting; {
		switch lexer.Scan().Type {
		case token.LBRACE, token.LBRACK:
			depth++
		case token.RBRACE, token.RBRACK:
			depth--
		case token.EOF:
			return false
		default:
		}
	}
	return true
}

// blocks returns the objects under any of the keys, whether one or a list.
func blocks(tree map[string]any, keys ...string) []map[string]any {
	var found []map[string]any
	var collect func(value any)
	collect = func(value any) {
		switch v := value.(type) {
		case map[string]any:
			found = append(found, v)
		case []map[string]any:
			found = append(found, v...)
		case []any:
			for _, item := range v {
				collect(item)
			}
		}
	}
	for _, want := range keys {
		for key, value := range tree {
			if strings.EqualFold(key, want) {
				collect(value)
			}
		}
	}
	return found
}

func convert[T any](block map[string]any, from func([]byte) (T, error)) (value T, err error) {
	raw, err := json.Marshal(block)
	if err != nil {
		return value, err
	}
	return from(raw)
}
