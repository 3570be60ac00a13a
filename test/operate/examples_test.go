package operate

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A fence with a title, as in "hcl title=nomad", holds something else.
var configFence = regexp.MustCompile("(?ms)^ *```hcl\n(.*?)^ *```$")

func TestEveryConfigInTheManualIsValid(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		pages, err := filepath.Glob(filepath.Join(lab.Repository(), "docs/*.md"))
		require.NoError(h, err)

		examples := 0
		for _, page := range append(pages, filepath.Join(lab.Repository(), "README.md")) {
			text := h.ReadFile(page)
			for _, at := range configFence.FindAllStringSubmatchIndex(text, -1) {
				line := 1 + strings.Count(text[:at[0]], "\n")
				assertValid(h, fmt.Sprintf("%s:%d", page, line), text[at[2]:at[3]])
				examples++
			}
		}
		assert.Positive(h, examples)
	})
}

func TestShippedConfigIsValid(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		example := h.ReadFile(filepath.Join(lab.Repository(), "packaging/examples/readdress.hcl"))
		assertValid(h, "readdress.hcl", example)

		// Prose starts with "##", and a setting with "#".
		uncommented := regexp.MustCompile(`(?m)^#( |$)`).ReplaceAllString(example, "")
		require.Contains(h, uncommented, "\nproxy {")
		assertValid(h, "readdress.hcl with every setting on", uncommented)
	})
}

func assertValid(h *lab.Host, name, config string) {
	h.Helper()
	result := h.NewDaemon(config).CLI("validate")
	assert.Zero(h, result.Exit, "%s\n%s", name, result.Output())
}
