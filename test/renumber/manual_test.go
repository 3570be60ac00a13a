package renumber

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A step is the text under one heading of the manual.
type step string

var fence = regexp.MustCompile("(?ms)^```(.*?)\n(.*?)^```$")

// readStep returns the part of the runbook whose heading begins like this.
func readStep(h *lab.Host, heading string) step {
	h.Helper()
	_, rest, found := strings.Cut(h.ReadFile(filepath.Join(lab.Repository(), "docs", "renumber.md")), "\n## "+heading)
	require.True(h, found, "the runbook has no heading %q", heading)
	text, _, _ := strings.Cut(rest, "\n## ")
	return step(text)
}

// block returns the step's code blocks of one kind, joined.
func (s step) block(kind string) (text string) {
	for _, match := range fence.FindAllStringSubmatch(string(s), -1) {
		if match[1] == kind {
			text += match[2]
		}
	}
	return text
}

// commands returns what the step has the operator type.
func (s step) commands() (commands []string) {
	for line := range strings.Lines(s.block("console")) {
		if command, isTyped := strings.CutPrefix(line, "$ "); isTyped {
			commands = append(commands, strings.TrimSpace(command))
		}
	}
	return commands
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	title       = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		assert.NoError(t, err)
		return fence.ReplaceAllString(string(text), "")
	}
	pages, _ := filepath.Glob(filepath.Join(lab.Repository(), "docs", "*.md"))
	require.NotEmpty(t, pages)
	for _, page := range append(pages, filepath.Join(lab.Repository(), "README.md"), filepath.Join(lab.Repository(), "CHANGELOG.md")) {
		for _, match := range link.FindAllStringSubmatch(read(page), -1) {
			anchors := []string{""}
			for _, found := range title.FindAllStringSubmatch(read(filepath.Join(filepath.Dir(page), cmp.Or(match[1], filepath.Base(page)))), -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, match[2], "%s in %s", match[0], page)
		}
	}
}
