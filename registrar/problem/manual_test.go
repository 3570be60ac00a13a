package problem

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write docs/codes.md afresh")

const manualHead = `# Codes

<!-- Written by "make docs" from registrar/problem/table.go. -->

A **problem** is harm now, and makes ~status~ exit 2. A **warning** is harm that a change would bring, or something untidy.
~status~ gives each with its cause and the next step for this host, and leaves out one that only follows from another.
The code is in ~status --json~ and the log, and is the label of ~readdress_problems~ and ~readdress_warnings~. The most urgent come first.

| Code | Is a | Meaning |
|---|---|---|
`

func TestTheManualHasEachCode(t *testing.T) {
	const path = "../../docs/codes.md"
	severities := map[Severity]string{Harm: "problem", Warning: "warning", Harm | Warning: "problem or warning"}
	var page strings.Builder
	page.WriteString(strings.ReplaceAll(manualHead, "~", "`"))
	for _, c := range Codes() {
		require.NotZero(t, c.Severities, "%s has no message", c.Name)
		fmt.Fprintf(&page, "| `%s` | %s | %s |\n", c.Name, severities[c.Severities], c.Meaning)
	}
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(page.String()), 0o644))
	}

	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, page.String(), string(written), "run `make docs`")
}
