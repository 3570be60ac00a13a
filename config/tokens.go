package config

import (
	"bytes"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	// window is how much of a file is read into tokens at a time. They take a hundred times the memory of their text.
	window = 32 << 10
	// margin is the end of a window, where a token may be only the start of a longer one.
	margin = 256
)

// A lexer yields a file's tokens, without comments and line ends.
type lexer struct {
	path   string
	text   []byte
	resume hcl.Pos // where the next window starts
	// These are of the current window.
	tokens hclsyntax.Tokens
	faults hcl.Diagnostics
}

func (l *lexer) peek() hclsyntax.Token {
	for {
		if len(l.tokens) == 0 {
			l.fill()
		}
		if t := l.tokens[0]; t.Type != hclsyntax.TokenComment && t.Type != hclsyntax.TokenNewline {
			return t
		}
		l.tokens = l.tokens[1:]
	}
}

func (l *lexer) next() hclsyntax.Token {
	t := l.peek()
	if t.Type != hclsyntax.TokenEOF {
		l.tokens = l.tokens[1:]
	}
	return t
}

// skip takes the next token if it is of one of these types.
func (l *lexer) skip(types ...hclsyntax.TokenType) bool {
	if !slices.Contains(types, l.peek().Type) {
		return false
	}
	l.next()
	return true
}

// fill reads the next window, which grows until it holds a whole token or string.
func (l *lexer) fill() {
	for size := window; ; size *= 2 {
		end := min(l.resume.Byte+size, len(l.text))
		l.tokens, l.faults = hclsyntax.LexConfig(masked(l.text[l.resume.Byte:end]), l.path, l.resume)
		for i, t := range l.tokens {
			l.tokens[i].Bytes = t.Range.SliceBytes(l.text)
		}
		if end == len(l.text) {
			return
		}
		if cut := l.lastCut(end - margin); cut > 0 {
			l.tokens, l.resume = l.tokens[:cut], l.tokens[cut].Range.Start
			return
		}
	}
}

// masked hides each $ and % that has no meaning, since the lexer would make a token of every one.
func masked(text []byte) []byte {
	out := bytes.Clone(text)
	for i, c := range text {
		if (c == '$' || c == '%') && !bytes.HasPrefix(bytes.TrimPrefix(text[i+1:], []byte{c}), []byte("{")) {
			out[i] = '@'
		}
	}
	return out
}

// lastCut finds the last token before limit at which lexing can begin afresh.
func (l *lexer) lastCut(limit int) (cut int) {
	inString := false
	for i, t := range l.tokens {
		if t.Range.Start.Byte > limit {
			break
		}
		opens := t.Type == hclsyntax.TokenOQuote || t.Type == hclsyntax.TokenOHeredoc
		if opens || !inString {
			cut = i
		}
		if t.Type == hclsyntax.TokenSlash && bytes.HasPrefix(l.text[t.Range.Start.Byte:], []byte("/*")) {
			break // a comment that ends beyond the window
		}
		inString = opens || inString && t.Type != hclsyntax.TokenCQuote && t.Type != hclsyntax.TokenCHeredoc
	}
	return cut
}

// fault returns what the lexer has against a token, if anything.
func (l *lexer) fault(t hclsyntax.Token) error {
	for _, fault := range l.faults {
		if fault.Subject != nil && fault.Subject.Start.Byte == t.Range.Start.Byte {
			detail, _, _ := strings.Cut(fault.Detail, "\n")
			return l.at(t).errorf("%s: %s", fault.Summary, detail)
		}
	}
	return nil
}

func (l *lexer) at(t hclsyntax.Token) position { return position{l.path, t.Range.Start.Line} }
