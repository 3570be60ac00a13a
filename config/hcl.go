package config

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/readdress/readdress/registrar/services"
)

// marks holds the variables that a string may use.
var marks = map[string]string{"address": services.AddressMark, "host": services.HostMark}

// maxNumber bounds the length of a number, whose parsing takes quadratic time.
const maxNumber = 64

// An hclParser reads the tokens of HCL 2 by the grammar of HCL 1, which Consul
// uses. There, line ends mean nothing, commas between keys are optional, any
// word is a key, and nothing is computed:
//
//	members = { key ( "=" value | { key } "{" members "}" ) [ "," ] }
//	value   = text | number | true | false | null | "[" values "]" | "{" members "}"
type hclParser struct {
	lexer
	// outermost is where the setting or block that is being read starts.
	outermost position
}

func parseHCL(source Source) (root node, err error) {
	p := hclParser{lexer: lexer{path: source.Path, text: []byte(source.Text), resume: hcl.InitialPos}}
	root.at = position{source.Path, 1}
	root.value, err = p.members(root, hclsyntax.TokenEOF, 0)
	return root, err
}

func (p *hclParser) members(n node, closer hclsyntax.TokenType, depth int) (object, error) {
	members := object{}
	for !p.skip(closer) {
		if depth == 0 {
			p.outermost = p.at(p.peek())
		}
		m, err := p.key(n)
		if err != nil {
			return nil, err
		}
		if p.skip(hclsyntax.TokenEqual, hclsyntax.TokenColon) {
			m.value, err = p.value(m, depth+1)
		} else {
			m.value, err = p.block(m, depth+1)
		}
		if err != nil {
			return nil, err
		}
		members = append(members, m)
		p.skip(hclsyntax.TokenComma)
	}
	return members, nil
}

// key returns a member of n that has no value yet.
func (p *hclParser) key(n node) (node, error) {
	switch t := p.next(); t.Type {
	case hclsyntax.TokenIdent:
		return n.member(string(t.Bytes), t.Range.Start.Line), nil
	case hclsyntax.TokenOQuote:
		key, err := p.text(n, t)
		if err == nil && hasMark(key) {
			err = p.at(t).errorf("a key must be a name, or plain text in quotes")
		}
		return n.member(key, t.Range.Start.Line), err
	default:
		return n, p.unexpected(t, "a key must be a name, or plain text in quotes")
	}
}

// block reads each label as one more level of nesting, as HCL's JSON form has it.
func (p *hclParser) block(n node, depth int) (any, error) {
	switch t := p.peek(); {
	case t.Type == hclsyntax.TokenOBrace:
		return p.value(n, depth)
	case depth > maxNesting:
		return nil, errTooDeep(n.at)
	case t.Type != hclsyntax.TokenIdent && t.Type != hclsyntax.TokenOQuote:
		// The words before it are not quoted, since one may be a token.
		return nil, n.at.errorf("a key needs = and a value, or a block in braces")
	}
	inner, err := p.key(n)
	if err == nil {
		inner.at = n.at
		inner.value, err = p.block(inner, depth+1)
	}
	return object{inner}, err
}

var keywords = map[string]any{"true": true, "false": false, "null": nil}

func (p *hclParser) value(n node, depth int) (any, error) {
	t := p.next()
	if depth > maxNesting && (t.Type == hclsyntax.TokenOBrace || t.Type == hclsyntax.TokenOBrack) {
		return nil, errTooDeep(p.at(t))
	}
	switch t.Type {
	case hclsyntax.TokenOBrace:
		return p.members(n, hclsyntax.TokenCBrace, depth)
	case hclsyntax.TokenOBrack:
		return p.items(n, depth)
	case hclsyntax.TokenOQuote, hclsyntax.TokenOHeredoc:
		return p.text(n, t)
	case hclsyntax.TokenNumberLit:
		return p.number("", t)
	case hclsyntax.TokenMinus:
		if p.peek().Type == hclsyntax.TokenNumberLit {
			return p.number("-", p.next())
		}
	case hclsyntax.TokenIdent:
		if value, isKeyword := keywords[string(t.Bytes)]; isKeyword {
			return value, nil
		}
		if p.peek().Type != hclsyntax.TokenOParen {
			return nil, n.errorf("not a plain value; text needs double quotes")
		}
		t = p.next()
	default:
	}
	return nil, p.unexpected(t, "values are not computed, and text needs double quotes")
}

func (p *hclParser) items(n node, depth int) (_ list, err error) {
	items := list{}
	for !p.skip(hclsyntax.TokenCBrack) {
		item := n.item(p.peek().Range.Start.Line)
		if item.value, err = p.value(item, depth+1); err != nil {
			return nil, err
		}
		items = append(items, item)
		if !p.skip(hclsyntax.TokenComma) && p.peek().Type != hclsyntax.TokenCBrack {
			return nil, p.unexpected(p.next(), "the items of a list need commas between them")
		}
	}
	return items, nil
}

func (p *hclParser) number(sign string, t hclsyntax.Token) (json.Number, error) {
	if len(t.Bytes) > maxNumber {
		return "", p.at(t).errorf("a number has at most %d digits", maxNumber)
	}
	v, err := cty.ParseNumberVal(sign + string(t.Bytes))
	if err != nil {
		return "", p.at(t).errorf("not a number; text needs double quotes")
	}
	return numberOf(v), nil
}

func numberOf(v cty.Value) json.Number {
	if whole, accuracy := v.AsBigFloat().Int64(); accuracy == 0 && v.AsBigFloat().IsInt() {
		return json.Number(strconv.FormatInt(whole, 10))
	}
	f, _ := v.AsBigFloat().Float64()
	return json.Number(strconv.FormatFloat(max(-math.MaxFloat64, min(f, math.MaxFloat64)), 'g', -1, 64))
}

// text reads the string or heredoc that opener begins.
func (p *hclParser) text(n node, opener hclsyntax.Token) (string, error) {
	var text []byte
	for trim := false; ; {
		switch t := p.next(); t.Type {
		case hclsyntax.TokenQuotedLit, hclsyntax.TokenStringLit:
			part, faults := hclsyntax.ParseStringLiteralToken(t)
			if faults.HasErrors() {
				return "", p.at(t).errorf("%s: %s", faults[0].Summary, faults[0].Detail)
			}
			if trim {
				part, trim = strings.TrimLeftFunc(part, unicode.IsSpace), false
			}
			text = append(text, part...)
		case hclsyntax.TokenTemplateInterp:
			mark, known := marks[string(p.next().Bytes)]
			closer := p.next()
			if !known || closer.Type != hclsyntax.TokenTemplateSeqEnd {
				return "", errUnknownVariable(n.item(t.Range.Start.Line))
			}
			if string(t.Bytes) == "${~" { // a tilde eats the space beside it
				text = bytes.TrimRightFunc(text, unicode.IsSpace)
			}
			text, trim = append(text, mark...), string(closer.Bytes) == "~}"
		case hclsyntax.TokenTemplateControl:
			return "", p.at(t).errorf("%%{ has no meaning here; for a plain %%{, write %%%%{")
		case hclsyntax.TokenCQuote, hclsyntax.TokenCHeredoc:
			if strings.HasPrefix(string(opener.Bytes), "<<-") {
				return cty.NormalizeString(dedent(string(text))), nil
			}
			return cty.NormalizeString(string(text)), nil
		default:
			return "", p.unexpected(t, "a quote is not closed")
		}
	}
}

// dedent takes away the indentation that all lines share, blank ones aside.
func dedent(text string) string {
	lines, shared := slices.Collect(strings.Lines(text)), len(text)
	for _, line := range lines {
		if at := slices.IndexFunc([]rune(line), func(r rune) bool { return !unicode.IsSpace(r) }); at >= 0 {
			shared = min(shared, at)
		}
	}
	for i, line := range lines {
		if strings.TrimSpace(line) != "" {
			lines[i] = string([]rune(line)[shared:])
		}
	}
	return strings.Join(lines, "")
}

// unexpected explains a token that is out of place. It quotes only punctuation, which can't be a secret.
func (p *hclParser) unexpected(t hclsyntax.Token, advice string) error {
	if fault := p.fault(t); fault != nil {
		return fault
	}
	switch t.Type {
	case hclsyntax.TokenEOF:
		return p.outermost.errorf("a bracket, brace or quote in what starts here is never closed")
	case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack:
		return p.at(t).errorf("unexpected %s; a value, bracket or brace before it is missing", t.Bytes)
	case hclsyntax.TokenIdent, hclsyntax.TokenNumberLit, hclsyntax.TokenOQuote, hclsyntax.TokenOHeredoc, hclsyntax.TokenInvalid, hclsyntax.TokenBadUTF8:
		return p.at(t).errorf("%s", advice)
	default:
		return p.at(t).errorf("unexpected %s; %s", t.Bytes, advice)
	}
}
