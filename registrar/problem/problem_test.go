package problem

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestAProblemThatOnlyFollowsFromAnotherIsNotShown(t *testing.T) {
	cause, effect, untidy := NetlinkDown.With("no socket"), NoAddress.With("eth0", "no such link"), StaleFile.With("web.hcl")

	harm, warnings := Shown([]Problem{untidy, effect, cause, cause})
	assert.Equal(t, []Problem{cause}, harm)
	assert.Equal(t, []Problem{untidy}, warnings)

	harm, _ = Shown(append(Unchecked([]Problem{cause}), effect))
	assert.Equal(t, []Problem{effect}, harm)
}

func TestAValueIsNeverTakenForAPlaceholder(t *testing.T) {
	p := TokenLacks.With("node", "{resource} is hidden")
	assert.Equal(t, "the token lacks node:read, so {resource} is hidden", p.Message)
	assert.Contains(t, p.Cure, `node_prefix "" { policy = "read" }`)
}

func TestTheLogHasEachStartAndEndOnce(t *testing.T) {
	core, lines := observer.New(zap.InfoLevel)
	log, began := NewLog(zap.New(core)), time.Now()
	cause, effect := NetlinkDown.With("no socket"), NoAddress.With("eth0", "no such link")

	for i, list := range [][]Problem{{effect}, {effect, cause}, Unchecked([]Problem{effect})} {
		log.Update(list, began.Add(time.Duration(i)*time.Second))
	}
	harm, _ := log.Update([]Problem{effect}, began.Add(time.Hour))
	assert.Equal(t, began, harm[0].Since)
	log.Update(nil, began)

	var told []string
	for _, line := range lines.All() {
		told = append(told, fmt.Sprint(line.Message, ": ", line.ContextMap()["code"]))
	}
	assert.Equal(t, []string{"problem: no_address", "problem: netlink", "problem solved: netlink", "problem solved: no_address"}, told)
}

// With takes its values by position, which the compiler can't check.
func TestEachCallGivesAValueForEachPlaceholder(t *testing.T) {
	wanted, given := map[string]int{}, map[string][]int{}
	require.NoError(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.ValueSpec:
				if text, isKind := textOfKind(node); isKind && file.Name.Name == "problem" {
					wanted[node.Names[0].Name] = len(Kind{Message: text}.placeholders())
				}
			case *ast.CallExpr:
				if name, isOurs := strings.CutPrefix(types.ExprString(node.Fun), "problem."); isOurs && strings.HasSuffix(name, ".With") {
					name = strings.TrimSuffix(name, ".With")
					given[name] = append(given[name], len(node.Args))
				}
			}
		}
		return err
	}))

	require.NotEmpty(t, given)
	for name, counts := range given {
		assert.Equal(t, []int{wanted[name]}, slices.Compact(counts), name)
	}
}

func textOfKind(spec *ast.ValueSpec) (text string, isKind bool) {
	for _, value := range spec.Values {
		for node := range ast.Preorder(value) {
			if literal, isLiteral := node.(*ast.BasicLit); isLiteral {
				text += literal.Value
			}
		}
		_, isKind = value.(*ast.CallExpr)
	}
	return text, isKind
}
