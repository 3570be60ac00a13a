package config

import (
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// contentAttribute is the one attribute that a block has after relax.
const contentAttribute = "content"

// maxNumber bounds the length of a number, whose parsing takes quadratic time.
const maxNumber = 64

// headSize is how much of a large file is screened before the rest is read into tokens.
const headSize = 32 << 10

// relax rewrites each block's body as an object, keeping every line where it is:
//
//	service { connect { sidecar_service {} } }
//	service { content = { connect ={ sidecar_service ={} } }}
//
// Consul reads its files as HCL 1, so service definitions come with blocks on
// one line, quoted keys and commas. HCL 2 takes those only in objects.
func relax(source Source) ([]byte, error) {
	src := []byte(source.Text)
	// Tokens take a hundred times the memory of their text, so a look at the start comes first.
	if len(src) > headSize {
		tokens, _ := hclsyntax.LexConfig(src[:headSize], source.Path, hcl.InitialPos)
		if cut := slices.IndexFunc(tokens, func(t hclsyntax.Token) bool { return t.Type == hclsyntax.TokenSlash }); cut >= 0 {
			tokens = tokens[:cut] // a /* comment that ends beyond the start
		}
		if _, err := screen(source.Path, tokens); err != nil {
			return nil, err
		}
	}
	tokens, diags := hclsyntax.LexConfig(src, source.Path, hcl.InitialPos)
	if diags.HasErrors() {
		return nil, syntaxError(source.Path, diags)
	}
	depths, err := screen(source.Path, tokens)
	if err != nil {
		return nil, err
	}
	var out []byte
	copied, inBlock := 0, false
	insert := func(text string, before hclsyntax.Token) {
		out = append(append(out, src[copied:before.Range.Start.Byte]...), text...)
		copied = before.Range.Start.Byte
	}
	var outermost position
	for i, token := range tokens {
		if depths[i] == 0 {
			outermost = position{source.Path, token.Range.Start.Line}
		}
		opensBlock := token.Type == hclsyntax.TokenOBrace && i > 0 &&
			(tokens[i-1].Type == hclsyntax.TokenIdent || tokens[i-1].Type == hclsyntax.TokenCQuote)
		switch {
		case token.Type == hclsyntax.TokenEOF && depths[i] > 0:
			return nil, outermost.errorf("a bracket, brace or quote in what starts here is never closed")
		case opensBlock && depths[i] == 0:
			insert("{ "+contentAttribute+" = ", token)
			inBlock = true
		case opensBlock:
			insert("=", token)
		case inBlock && token.Type == hclsyntax.TokenCBrace && depths[i] == 1:
			insert("}", token)
			inBlock = false
		}
	}
	return append(out, src[copied:]...), nil
}

// screen refuses deep nesting and operators, on which the parser would recurse
// without bound. It returns how many brackets of any kind are open before each token.
func screen(path string, tokens hclsyntax.Tokens) ([]int, error) {
	closers := map[hclsyntax.TokenType]hclsyntax.TokenType{
		hclsyntax.TokenOBrace: hclsyntax.TokenCBrace, hclsyntax.TokenOBrack: hclsyntax.TokenCBrack,
		hclsyntax.TokenOQuote: hclsyntax.TokenCQuote, hclsyntax.TokenOHeredoc: hclsyntax.TokenCHeredoc,
		hclsyntax.TokenTemplateInterp: hclsyntax.TokenTemplateSeqEnd,
	}
	depths := make([]int, len(tokens))
	var awaited []hclsyntax.TokenType
	for i, token := range tokens {
		at := position{path, token.Range.Start.Line}
		depths[i] = len(awaited)
		switch closer, opens := closers[token.Type]; {
		case opens && len(awaited) > maxNesting: // a string in the innermost level is one more
			return nil, errTooDeep(at)
		case opens:
			awaited = append(awaited, closer)
		case len(awaited) > 0 && token.Type == awaited[len(awaited)-1]:
			awaited = awaited[:len(awaited)-1]
		case token.Type == hclsyntax.TokenTemplateControl:
			return nil, at.errorf("%%{ has no meaning here; for a plain %%{, write %%%%{")
		case isOperator(tokens[i:]):
			return nil, at.errorf("unexpected %s; values are not computed, and text needs double quotes", token.Bytes)
		case token.Type == hclsyntax.TokenNumberLit && len(token.Bytes) > maxNumber:
			return nil, at.errorf("a number has at most %d digits", maxNumber)
		case token.Type == hclsyntax.TokenQuotedNewline:
			return nil, at.errorf("a quote is not closed on its line")
		case token.Type == hclsyntax.TokenCBrace || token.Type == hclsyntax.TokenCBrack:
			return nil, at.errorf("unexpected %s; a bracket or brace before it is missing", token.Bytes)
		}
	}
	return depths, nil
}

// isOperator reports whether the first token would compute something.
func isOperator(tokens hclsyntax.Tokens) bool {
	switch tokens[0].Type {
	case hclsyntax.TokenMinus:
		return len(tokens) > 2 && tokens[1].Type != hclsyntax.TokenNumberLit // the parser reports one at the very end
	case hclsyntax.TokenBang, hclsyntax.TokenQuestion, hclsyntax.TokenStar, hclsyntax.TokenOParen:
		return true
	default:
		return false
	}
}
