package config

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A jsonParser builds nodes from a stream of tokens, which keeps lines and repeated keys.
// HCL's own JSON parser has no limit on nesting, needs hundreds of times a file's size in memory, and quotes a bare token in its errors.
type jsonParser struct {
	source  Source
	decoder *json.Decoder
	// line is that of the byte at offset.
	line, offset int
}

func parseJSON(source Source) (node, error) {
	p := jsonParser{source: source, decoder: json.NewDecoder(strings.NewReader(source.Text)), line: 1}
	p.decoder.UseNumber()
	root := node{at: position{source.Path, 1}}
	for i, line := range strings.Split(source.Text, "\n") {
		if !utf8.ValidString(line) { // the decoder would replace it silently
			return root, position{source.Path, i + 1}.errorf("not UTF-8")
		}
	}
	if strings.TrimSpace(source.Text) == "" {
		root.value = object{}
		return root, nil
	}
	root, err := p.value(root, 0)
	if err != nil {
		return root, err
	}
	if _, isObject := root.value.(object); !isObject {
		return root, root.at.errorf("a JSON file must hold one object")
	}
	if _, err := p.decoder.Token(); !errors.Is(err, io.EOF) {
		return root, p.position().errorf("unexpected text after the closing brace")
	}
	return root, nil
}

// position is that of the last token read, or of the one that could not be.
func (p *jsonParser) position() position {
	end := int(p.decoder.InputOffset())
	p.line += strings.Count(p.source.Text[p.offset:end], "\n")
	p.offset = end
	return position{p.source.Path, p.line}
}

func (p *jsonParser) token() (json.Token, error) {
	token, err := p.decoder.Token()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, p.position().errorf("invalid JSON: the file ends too soon")
	} else if err != nil {
		rest := p.source.Text[p.decoder.InputOffset():]
		at := p.position()
		at.line += strings.Count(rest[:len(rest)-len(strings.TrimSpace(rest+"."))+1], "\n")
		return nil, at.errorf("invalid JSON: %w", err)
	}
	return token, nil
}

// value gives n the next value of the stream.
func (p *jsonParser) value(n node, depth int) (node, error) {
	token, err := p.token()
	if err != nil {
		return n, err
	}
	if n.at.line == 0 {
		n.at = p.position()
	}
	switch t := token.(type) {
	case json.Delim:
		if depth > maxNesting {
			return n, errTooDeep(p.position())
		}
		n.value, err = p.container(n, t == '{', depth)
	case string:
		n.value, err = interpolateJSON(n, t)
	default:
		n.value = t
	}
	return n, err
}

func (p *jsonParser) container(n node, keyed bool, depth int) (any, error) {
	nodes := []node{}
	for p.decoder.More() {
		next := n.item(0) // its line is known once its first token is read
		if keyed {
			token, err := p.token()
			if err != nil {
				return nil, err
			}
			key, _ := token.(string) // the decoder takes nothing else for a key
			next = n.member(key, p.position().line)
		}
		next, err := p.value(next, depth+1)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, next)
	}
	_, err := p.token()
	if keyed {
		return object(nodes), err
	}
	return list(nodes), err
}

var variable = regexp.MustCompile(`\$\$\{|\$\{(?:\s*\w+\s*\})?`)

// interpolateJSON treats ${ as HCL does.
func interpolateJSON(n node, text string) (_ string, err error) {
	text = variable.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$${" {
			return "${"
		}
		mark, known := marks[strings.TrimSpace(strings.Trim(match, "${}"))]
		if !known {
			err = errUnknownVariable(n)
		}
		return mark
	})
	return text, err
}
