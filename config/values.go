package config

import (
	"encoding/json"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// hasMark reports ${address} or ${host}. Their marks are made of NUL, which no setting has a use for.
func hasMark(text string) bool { return strings.Contains(text, "\x00") }

// template reads text that may use ${address} and ${host}.
func (n node) template() (string, error) {
	text, ok := n.value.(string)
	if !ok {
		return "", n.mismatch("text in double quotes")
	}
	return text, nil
}

func (n node) text() (string, error) {
	text, err := n.template()
	if hasMark(text) {
		return "", n.errorf("${address} and ${host} can't be used here, and nor can a NUL character")
	}
	return text, err
}

func (n node) nonEmpty() (string, error) {
	text, err := n.text()
	if err == nil && strings.TrimSpace(text) == "" {
		return "", n.errorf("must not be empty")
	}
	return text, err
}

// path takes a relative path from the folder of its file, so that it means the same to every command.
func (n node) path() (string, error) {
	path, err := n.nonEmpty()
	return absolute(filepath.Dir(n.at.file), path), err
}

func (n node) boolean() (bool, error) {
	b, ok := n.value.(bool)
	if !ok {
		return false, n.mismatch("true or false")
	}
	return b, nil
}

func (n node) amount() (float64, error) {
	number, ok := n.value.(json.Number)
	if !ok {
		return 0, n.mismatch("a number")
	}
	f, err := number.Float64()
	if err != nil || f < 0 {
		return 0, n.errorf("must be a finite number, 0 or more")
	}
	return f, nil
}

func between(least, most int) func(node) (int, error) {
	return func(n node) (int, error) {
		if _, ok := n.value.(json.Number); !ok {
			return 0, n.mismatch("a number")
		}
		f, err := n.amount()
		if err != nil || f != math.Trunc(f) || f < float64(least) || f > float64(most) {
			return 0, n.errorf("must be a whole number from %d to %d", least, most)
		}
		return int(f), nil
	}
}

func atLeast(least time.Duration) func(node) (time.Duration, error) {
	const want = `a duration with a unit (ms, s, m or h), such as "30s"`
	return func(n node) (time.Duration, error) {
		text, ok := n.value.(string)
		if !ok {
			return 0, n.mismatch(want)
		}
		d, err := time.ParseDuration(text)
		if err != nil {
			return 0, n.errorf("%.40q is not %s", text, want)
		} else if d < least {
			return 0, n.errorf("must be at least %s", least)
		}
		return d, nil
	}
}

func oneOf(choices ...string) func(node) (string, error) {
	return func(n node) (string, error) {
		text, err := n.text()
		if err == nil && text != "" && !slices.Contains(choices, text) {
			return "", n.errorf("%.40q is not one of %s", text, strings.Join(choices, ", "))
		}
		return text, err
	}
}

func listOf[T any](read func(node) (T, error)) func(node) ([]T, error) {
	return func(n node) ([]T, error) {
		items, ok := n.value.(list)
		if !ok {
			return nil, n.mismatch("a list in square brackets")
		}
		return readAll(items, read)
	}
}

// anything reads a value whose shape is not ours to check, such as a proxy's config.
func (n node) anything() (any, error) {
	switch v := n.value.(type) {
	case list:
		return readAll(v, node.anything)
	case object:
		return readMembers(n, func(key string) (string, rule) { return key, once(node.anything) })
	default:
		return v, nil
	}
}
