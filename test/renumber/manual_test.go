package renumber

import (
	"path/filepath"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A step is the text under one numbered heading of a runbook.
type step string

var (
	numbered = regexp.MustCompile(`^\d+\. `)
	fence    = regexp.MustCompile("(?ms)^```(.*?)\n(.*?)^```$")
)

func readPage(h *lab.Host, page string) string {
	h.Helper()
	return h.ReadFile(filepath.Join(lab.Repository(), "docs", page))
}

func readRunbook(h *lab.Host, page string) (steps []step) {
	h.Helper()
	for section := range strings.SplitSeq(readPage(h, page), "\n## ") {
		if numbered.MatchString(section) {
			steps = append(steps, step(section))
		}
	}
	require.NotEmpty(h, steps)
	return steps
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
