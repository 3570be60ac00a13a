package config

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/stretchr/testify/require"
	"github.com/zclconf/go-cty/cty"
)

func TestTextMeansWhatItDoesInHCL2(t *testing.T) {
	pieces := []string{"$", "$", "%", "{", "}", "$${", "%%{", "${host}", "${ address }", " ", "  ", "\t", "\n", "\n ", "a", "e\u0301", `\n`, `\"`, `\\`, "#", "/*"}
	variables := &hcl.EvalContext{Variables: map[string]cty.Value{}}
	for name, mark := range marks {
		variables.Variables[name] = cty.StringVal(mark)
	}
	random, valid := rand.New(rand.NewPCG(1, 0)), 0
	for range 3000 {
		var body strings.Builder
		for range random.IntN(9) {
			body.WriteString(pieces[random.IntN(len(pieces))])
		}
		for _, form := range []string{`"TEXT"`, `"a TEXT${~host~} TEXT"`, "<<END\nTEXT\nEND", "<<-END\n  TEXT\n   b\n  END"} {
			text := "key = " + strings.ReplaceAll(form, "TEXT", body.String()) + "\n"
			file, faults := hclsyntax.ParseConfig([]byte(text), "c", hcl.InitialPos)
			if faults.HasErrors() {
				continue
			}
			want, faults := file.Body.(*hclsyntax.Body).Attributes["key"].Expr.Value(variables)
			if faults.HasErrors() {
				continue
			}
			got, err := parseHCL(Source{"c", text})
			require.NoError(t, err, "%q", text)
			require.Equal(t, want.AsString(), got.child("key").value, "%q", text)
			valid++
		}
	}
	require.Greater(t, valid, 5000)
}
