package plan

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pure lists what the planner may import, by the last element of its path. Of a package
// that also has a clock or does I/O, it lists the names that may be used: types and pure functions.
var pure = map[string]string{
	"cmp": "*", "crc32": "*", "errors": "*", "maps": "*", "netip": "*", "path": "*", "reflect": "DeepEqual", "regexp": "*", "slices": "*", "strconv": "*", "strings": "*",
	"go-version": "*", "binder": "*", "definition": "*", "follow": "*", "plan": "*", "problem": "*",
	"fmt":      "Sprint Sprintf Errorf Stringer",
	"fs":       "PathError",
	"time":     "Time Duration Millisecond Second Minute Hour",
	"netwatch": "Snapshot Link Address Protocol TCP UDP IsPrivate Exposes Mentions AddressesIn",
	"stored":   "Stamp Definitions Service Check",
	"forward":  "Service Need Memory Outcome State",
	"consul":   "BindAddr Snapshot Instance Instances Info Check Hidden Write Removal Expectation ErrOvertaken IsDenied IsUnavailable",
}

func TestPlanningNeedsNoClockLockOrIO(t *testing.T) {
	for _, folder := range []string{".", "../../follow", "../diagnose"} {
		paths, err := filepath.Glob(filepath.Join(folder, "*.go"))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, name := range slices.DeleteFunc(paths, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			assert.Empty(t, impurities(file), name)
		}
	}
}

func TestImpuritiesAreFound(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "", `package p; import ("sync"; "time"); func f(c chan time.Time) { go time.Now() }`, 0)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"sync", "a channel", "a goroutine", "time.Now"}, impurities(file))
}

func impurities(file *ast.File) (found []string) {
	restricted := map[string][]string{}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		if names := pure[path.Base(imported)]; names == "" || spec.Name != nil {
			found = append(found, imported)
		} else if names != "*" {
			restricted[path.Base(imported)] = strings.Fields(names)
		}
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.GoStmt:
			found = append(found, "a goroutine")
		case *ast.ChanType:
			found = append(found, "a channel")
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && restricted[pkg.Name] != nil && !slices.Contains(restricted[pkg.Name], node.Sel.Name) {
				found = append(found, pkg.Name+"."+node.Sel.Name)
			}
		}
	}
	return found
}
