// Package secret reads a token from its file.
package secret

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadToken returns the one word in a file, as any editor may have saved it. No error quotes the file.
func ReadToken(path string) (string, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(raw))
	words := strings.Fields(text)
	if err != nil || len(words) != 1 {
		return "", fmt.Errorf("%s must hold the token and nothing else", path)
	}
	return words[0], nil
}
