package observe

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/netwatch"
)

func TestATemplateThatWouldNotEndIsStopped(t *testing.T) {
	for _, text := range []string{
		`{{ range 999999999999 }}{{ end }}`,
		`{{ if false }}{{ else }}{{ with 1 }}{{ range 999999999999 }}{{ continue }}{{ end }}{{ end }}{{ end }}`,
		`{{ define "a" }}{{ if . }}{{ template "a" slice . 1 }}{{ template "a" slice . 1 }}{{ end }}{{ end }}{{ template "a" "` + strings.Repeat("x", 64) + `" }}`,
		`{{ range 1000 }}{{ printf "%9999d" 1 }}{{ end }}`,
	} {
		_, err := Evaluate(text)
		require.ErrorIs(t, err, errEndless, text)
	}
	output, err := Evaluate(`{{ range 2 }}eth{{ . }} {{ end }}`)
	require.NoError(t, err)
	require.Equal(t, "eth0 eth1 ", output)
}

func TestATemplateThatHangsHoldsUpOneChangeAndKeepsItsLastResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshots, results, observations := make(chan netwatch.Snapshot), make(chan outcomes), make(chan Observation)
		runs, start := 0, time.Now()
		go addTemplates(t.Context(), snapshots, func() <-chan outcomes { runs++; return results }, observations)
		change := func(links int) { snapshots <- netwatch.Snapshot{Links: make([]netwatch.Link, links)} }
		expect := func(links int, output string, waited time.Duration) {
			t.Helper()
			seen := <-observations
			require.Equal(t, []any{links, output, waited}, []any{len(seen.Network.Links), seen.templates["t"].output, time.Since(start)})
		}

		change(1)
		results <- outcomes{"t": {output: "eth0"}}
		expect(1, "eth0", 0)
		change(2)
		expect(2, "eth0", patience)
		change(3)
		expect(3, "eth0", patience)
		require.Equal(t, 2, runs, "runs do not pile up")

		results <- outcomes{"t": {output: "eth1"}}
		expect(3, "eth1", patience)
		results <- outcomes{"t": {output: "eth2"}}
		expect(3, "eth2", patience)
	})
}
