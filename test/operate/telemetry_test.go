package operate

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

const withTelemetry = `telemetry { listen = "127.0.0.1:9550" }` + "\n"

func fetch(h *lab.Host, path string) (code int, body string) {
	h.Helper()
	response, err := h.HTTPClient().Get("http://127.0.0.1:9550" + path)
	require.NoError(h, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(h, err)
	return response.StatusCode, string(content)
}

// scrape returns readdress's own samples by series, as in `name{label="value"}`.
func scrape(h *lab.Host) map[string]float64 {
	h.Helper()
	_, page := fetch(h, "/metrics")
	samples := map[string]float64{}
	for _, sample := range regexp.MustCompile(`(?m)^(readdress_.*) (\S+)$`).FindAllStringSubmatch(page, -1) {
		value, err := strconv.ParseFloat(sample[2], 64)
		require.NoError(h, err)
		samples[sample[1]] = value
	}
	return samples
}

func waitSamples(h *lab.Host, want map[string]float64) {
	h.Helper()
	h.Eventually(func(t require.TestingT) { assert.Subset(t, scrape(h), want) })
}

func waitHealthz(h *lab.Host, want int) {
	h.Helper()
	h.Eventually(func(t require.TestingT) {
		code, body := fetch(h, "/healthz")
		assert.Equal(t, want, code, body)
	})
}

func TestMetricsCountAMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", "192.0.2.10/24")
		h.AddLink("eth1", "198.51.100.10/24")
		h.ServeHTTP(":8080")
		consul := h.StartConsul()
		consul.Register(service("web", "192.0.2.10"), service("api", "192.0.2.10"), service("local", "127.0.0.1"))
		d := h.StartDaemon(onEth0 + withTelemetry)
		d.WaitHealthy()
		before := scrape(h)

		d.Reload(onEth1 + withTelemetry)

		const changes, timed = `readdress_binding_changes_total{binding="default"}`, "readdress_convergence_seconds_count"
		waitSamples(h, map[string]float64{
			`readdress_agent_up`:                      1,
			`readdress_binding_up{binding="default"}`: 1,
			`readdress_moves_total`:                   2,
			`readdress_services{state="current"}`:     2,
			`readdress_services{state="ignored"}`:     1,
			changes:                                   before[changes] + 1,
			timed:                                     before[timed] + 1,
		})
		after := scrape(h)
		const onOld = `readdress_binding_info{address="192.0.2.10",binding="default",interface="eth0"}`
		const onNew = `readdress_binding_info{address="198.51.100.10",binding="default",interface="eth1"}`
		assert.Equal(h, []float64{1, 0, 0, 1}, []float64{before[onOld], before[onNew], after[onOld], after[onNew]})
		assert.Greater(h, after["readdress_convergence_seconds_sum"], before["readdress_convergence_seconds_sum"])
		assert.Positive(h, after["readdress_last_sync_timestamp_seconds"])
	})
}

func TestTroubleShowsInMetricsAndHealthz(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		consul := h.StartConsul()
		d := h.StartDaemon(onEth0 + withTelemetry + `sync_interval = "100ms"`)
		waitHealthz(h, http.StatusOK)

		link.SetCarrier(false)
		waitSamples(h, map[string]float64{`readdress_binding_up{binding="default"}`: 0, `readdress_problems{code="no_address"}`: 1})
		waitHealthz(h, http.StatusServiceUnavailable)
		link.SetCarrier(true)
		waitHealthz(h, http.StatusOK)

		consul.Kill()
		waitSamples(h, map[string]float64{`readdress_agent_up`: 0, `readdress_problems{code="agent_unreachable"}`: 1})
		waitHealthz(h, http.StatusServiceUnavailable)
		assert.Positive(h, scrape(h)[`readdress_errors_total{kind="agent"}`])

		d.SIGHUP("client_interface = ")
		waitSamples(h, map[string]float64{`readdress_errors_total{kind="config"}`: 1})
	})
}

func TestSeriesDoNotGrowWithServicesOrAddresses(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		link := h.AddLink("eth0", "192.0.2.10/24")
		consul := h.StartConsul()
		d := h.StartDaemon(onEth0 + withTelemetry)
		d.WaitHealthy()
		before := len(scrape(h))

		for i := range 10 {
			consul.Register(service(fmt.Sprint("web-", i), "192.0.2.10"))
		}
		link.Renumber("192.0.2.10/24", "192.0.2.20/24")
		waitSamples(h, map[string]float64{"readdress_moves_total": 10})

		assert.Len(h, scrape(h), before)
	})
}

// An alert on a series that appears only with its first problem can't tell all well from a wrong name.
func TestEachCodeInTheManualHasAMetricFromTheStart(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.StartDaemon(onEth0 + withTelemetry)
		samples := scrape(h)
		rows := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| ([a-z ]+) \\|").FindAllStringSubmatch(h.ReadFile(filepath.Join(lab.Repository(), "docs/codes.md")), -1)
		require.NotEmpty(h, rows)

		for _, row := range rows {
			for severity := range strings.SplitSeq(row[2], " or ") {
				assert.Contains(h, samples, fmt.Sprintf("readdress_%ss{code=%q}", severity, row[1]))
			}
		}
	})
}

// A selector is a metric's name, and its labels if any.
var selector = regexp.MustCompile(`\b(readdress_\w+)(?:\{(\w+)(?:=~|!~|=)"([^"]*)"\})?`)

func TestAlertRulesAndManualNameOnlySeriesThatExist(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.StartDaemon(onEth0 + withTelemetry)
		_, page := fetch(h, "/metrics")
		pages, err := filepath.Glob(filepath.Join(lab.Repository(), "docs/*.md"))
		require.NoError(h, err)
		var manual strings.Builder
		for _, path := range pages {
			manual.WriteString(h.ReadFile(path))
		}
		rules := selector.FindAllStringSubmatch(h.ReadFile(filepath.Join(lab.Repository(), "packaging/examples/alerts.yml")), -1)
		require.NotEmpty(h, rules)

		for _, match := range append(rules, selector.FindAllStringSubmatch(manual.String(), -1)...) {
			name, label, values := match[1], match[2], match[3]
			assert.Contains(h, page, "# TYPE "+name+" ")
			for value := range strings.SplitSeq(values, "|") {
				if label != "" {
					assert.Contains(h, page, fmt.Sprintf("%s{%s=%q}", name, label, value))
				}
			}
		}
		for _, metric := range regexp.MustCompile(`# TYPE (readdress_\w+)`).FindAllStringSubmatch(page, -1) {
			assert.True(h, strings.Contains(manual.String(), "`"+metric[1]+"`"), "the manual lacks %s", metric[1])
		}
	})
}
