package config

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// A position is a line of a file.
type position struct {
	file string
	line int
}

func (p position) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

func (p position) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// A node is a value of either syntax, and where it was written.
type node struct {
	at position
	// key is the node's name in its object, and name the keys that lead to it, as in "service.check.http".
	key, name string
	// value is a string, json.Number, bool, list or object, or nil for null.
	value any
}

type (
	list   []node
	object []node // in the order written; a key may come more than once
)

func (n node) errorf(format string, args ...any) error {
	return n.at.errorf("%s: %w", n.name, fmt.Errorf(format, args...))
}

// member returns a node for the value under key in n.
func (n node) member(key string, line int) node {
	name := key
	if len(key) > 64 || strings.ContainsFunc(key, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		name = strconv.Quote(fmt.Sprintf("%.64s", key))
	}
	if n.name != "" {
		name = n.name + "." + name
	}
	return node{at: position{n.at.file, line}, key: key, name: name}
}

// item returns a node for an element of the list n.
func (n node) item(line int) node {
	return node{at: position{n.at.file, line}, key: n.key, name: n.name}
}

// children returns the values under one of our keys, which may be in any case. Null ones are left out.
func (n node) children(key string) (found []node) {
	members, _ := n.value.(object)
	for _, m := range members {
		if strings.EqualFold(m.key, key) && m.value != nil {
			found = append(found, m)
		}
	}
	return found
}

// child returns the first value under key. With none, it returns a null at n's position.
func (n node) child(key string) node {
	if found := n.children(key); len(found) > 0 {
		return found[0]
	}
	return n.member(key, n.at.line)
}

// mismatch says what n should have been. It does not quote the value, which may be a secret.
func (n node) mismatch(want string) error {
	have := "a number"
	switch n.value.(type) {
	case nil:
		have = "null"
	case string:
		have = "text"
	case bool:
		have = "true or false"
	case list:
		have = "a list"
	case object:
		have = "a block"
	}
	return n.errorf("must be %s, not %s", want, have)
}

func errTooDeep(at position) error {
	return at.errorf("nested more than %d levels deep", maxNesting)
}

func errUnknownVariable(n node) error {
	return n.errorf("the only variables are ${address} and ${host}; for a plain ${, write $${")
}
