// Package secret reads a token or a password from its file, as any editor may have saved it. No error quotes the file.
package secret

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadToken returns the one word in a file.
func ReadToken(path string) (string, error) { return readOne(path, "token", unicode.IsSpace) }

// ReadPassword returns the one line in a file. Spaces are part of it.
func ReadPassword(path string) (string, error) {
	return readOne(path, "password", func(r rune) bool { return r == '\n' || r == '\r' })
}

func readOne(path, what string, isSeparator func(rune) bool) (string, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(encoding.BOMOverride(transform.Nop), string(raw))
	parts := strings.FieldsFunc(text, isSeparator)
	if err != nil || len(parts) != 1 {
		return "", fmt.Errorf("%s must hold the %s and nothing else", path, what)
	}
	return parts[0], nil
}
