package config

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/readdress/readdress/registrar"
)

// marks holds the variables that a string may use.
var marks = map[string]string{"address": registrar.AddressMark, "host": registrar.HostMark}

func parseHCL(source Source) (node, error) {
	src, err := relax(source)
	if err != nil {
		return node{}, err
	}
	file, diags := hclsyntax.ParseConfig(src, source.Path, hcl.InitialPos)
	if diags.HasErrors() {
		return node{}, syntaxError(source.Path, diags)
	}
	root, body := node{at: position{source.Path, 1}}, file.Body.(*hclsyntax.Body)
	var members object
	for _, attr := range body.Attributes {
		members = append(members, root.member(attr.Name, attr.NameRange.Start.Line))
	}
	slices.SortFunc(members, byLine)
	for i, m := range members {
		if members[i], err = fromExpression(m, body.Attributes[m.key].Expr); err != nil {
			return node{}, err
		}
	}
	for _, block := range body.Blocks {
		m, err := fromBlock(root.member(block.Type, block.TypeRange.Start.Line), block.Labels, block.Body)
		if err != nil {
			return node{}, err
		}
		members = append(members, m)
	}
	slices.SortStableFunc(members, byLine)
	root.value = members
	return root, nil
}

func byLine(a, b node) int { return a.at.line - b.at.line }

// syntaxError keeps the first diagnostic. The rest are mostly its echoes.
func syntaxError(path string, diags hcl.Diagnostics) error {
	first, at := diags[0], position{path, 1}
	if first.Subject != nil {
		at.line = first.Subject.Start.Line
	}
	detail, _, _ := strings.Cut(first.Detail, "\n")
	if first.Summary == "Attribute redefined" { // its detail has columns, which relax has moved
		detail, _, _ = strings.Cut(detail, ",")
	}
	return at.errorf("%s: %s", first.Summary, detail)
}

// fromBlock reads each label as one more level of nesting, as HCL's JSON form has it.
func fromBlock(n node, labels []string, body *hclsyntax.Body) (node, error) {
	switch content := body.Attributes[contentAttribute]; {
	case len(labels) > maxNesting:
		return n, errTooDeep(n.at)
	case len(labels) > 0:
		inner, err := fromBlock(n.member(labels[0], n.at.line), labels[1:], body)
		n.value = object{inner}
		return n, err
	case content == nil:
		return n, n.errorf("not a valid block")
	default:
		return fromExpression(n, content.Expr)
	}
}

// fromExpression gives n the value of expr. Nothing is computed, so no input takes long.
func fromExpression(n node, expr hclsyntax.Expression) (_ node, err error) {
	switch e := expr.(type) {
	case *hclsyntax.TupleConsExpr:
		items := make(list, len(e.Exprs))
		for i, item := range e.Exprs {
			if items[i], err = fromExpression(n.item(item.Range().Start.Line), item); err != nil {
				return n, err
			}
		}
		n.value = items
	case *hclsyntax.ObjectConsExpr:
		members := make(object, len(e.Items))
		for i, item := range e.Items {
			line := item.KeyExpr.Range().Start.Line
			key, ok := keyOf(item.KeyExpr)
			if !ok {
				return n, n.item(line).errorf("a key must be a name, or plain text in quotes")
			}
			if members[i], err = fromExpression(n.member(key, line), item.ValueExpr); err != nil {
				return n, err
			}
		}
		n.value = members
	case *hclsyntax.TemplateExpr:
		n.value, err = interpolate(n, e.Parts...)
	case *hclsyntax.TemplateWrapExpr:
		n.value, err = interpolate(n, e.Wrapped)
	case *hclsyntax.LiteralValueExpr:
		n.value = literal(e.Val)
	case *hclsyntax.UnaryOpExpr: // relax lets only a minus sign through
		operand, ok := e.Val.(*hclsyntax.LiteralValueExpr)
		if !ok || operand.Val.Type() != cty.Number {
			return n, errNotAValue(n)
		}
		n.value = literal(operand.Val.Negate())
	default:
		err = errNotAValue(n)
	}
	return n, err
}

func errNotAValue(n node) error {
	return n.errorf("not a plain value; text needs double quotes")
}

func keyOf(expr hclsyntax.Expression) (string, bool) {
	if keyword := hcl.ExprAsKeyword(expr); keyword != "" {
		return keyword, true
	}
	if key, ok := expr.(*hclsyntax.ObjectConsKeyExpr); ok {
		expr = key.Wrapped
	}
	if quoted, ok := expr.(*hclsyntax.TemplateExpr); ok {
		key, err := interpolate(node{}, quoted.Parts...)
		return key, err == nil && !hasMark(key)
	}
	return "", false
}

func interpolate(n node, parts ...hclsyntax.Expression) (string, error) {
	var text strings.Builder
	for _, part := range parts {
		if l, ok := part.(*hclsyntax.LiteralValueExpr); ok && l.Val.Type() == cty.String {
			text.WriteString(l.Val.AsString())
		} else if mark, ok := marks[hcl.ExprAsKeyword(part)]; ok {
			text.WriteString(mark)
		} else {
			return "", errUnknownVariable(n.item(part.Range().Start.Line))
		}
	}
	return text.String(), nil
}

func literal(v cty.Value) any {
	switch {
	case v.IsNull():
		return nil
	case v.Type() == cty.Bool:
		return v.True()
	case v.Type() == cty.String:
		return v.AsString()
	}
	if whole, accuracy := v.AsBigFloat().Int64(); accuracy == 0 && v.AsBigFloat().IsInt() {
		return json.Number(strconv.FormatInt(whole, 10))
	}
	f, _ := v.AsBigFloat().Float64()
	return json.Number(strconv.FormatFloat(max(-math.MaxFloat64, min(f, math.MaxFloat64)), 'g', -1, 64))
}
