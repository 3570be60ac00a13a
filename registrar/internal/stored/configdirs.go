package stored

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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
	token string
}

// Read returns the definitions in places, each a directory or a file. As in Consul, a later file
// wins, and so does apiToken, if there is one, over the files' token for their services.
func (c *ConfigDirs) Read(places []string, apiToken string) Definitions {
	files, errs := c.files.scan(places, configFilesAt, parseConfig)
	found := newDefinitions(errs)
	var fallback string
	for _, file := range files {
		fallback = cmp.Or(apiToken, file.token, fallback)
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
	var file configFile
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
		}
	}
	return file, nil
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
