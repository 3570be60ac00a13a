package lab

import (
	"path/filepath"
	"regexp"

	"github.com/stretchr/testify/require"
)

// Policy returns the ACL rules that the manual has under a title.
func (h *Host) Policy(title string) string {
	h.Helper()
	page := h.ReadFile(filepath.Join(Repository(), "docs", "security.md"))
	match := regexp.MustCompile("(?s)```hcl title=" + title + "\n(.*?)```").FindStringSubmatch(page)
	require.NotNil(h, match, "the manual has no block with the title %s", title)
	return match[1]
}
