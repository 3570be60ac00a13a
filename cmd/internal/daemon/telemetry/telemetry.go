// Package telemetry shows the daemon's status as Prometheus metrics and a health check.
package telemetry

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/readdress/readdress/cmd/internal/control"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services"
)

// An ErrorKind is a part of the daemon that can fail. The registrar counts its own.
type ErrorKind string

// The kinds of error.
const (
	StateError   ErrorKind = "state"
	ConfigError  ErrorKind = "config"
	HookError    ErrorKind = "hook"
	NetlinkError ErrorKind = "netlink"
	RestartError ErrorKind = "agent_restart"
)

// Metrics counts events as they happen, and reads the rest from the status at each scrape.
type Metrics struct {
	status      func() control.Status
	changes     *prometheus.CounterVec
	errors      *prometheus.CounterVec
	restarts    prometheus.Counter
	keyMoves    prometheus.Counter
	convergence prometheus.Histogram
}

// New returns Metrics that have counted nothing.
func New(status func() control.Status) *Metrics {
	m := &Metrics{
		status: status,
		changes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "readdress_binding_changes_total", Help: "Changes of a binding's interface or address.",
		}, []string{"binding"}),
		errors:   prometheus.NewCounterVec(prometheus.CounterOpts{Name: errorsName, Help: errorsHelp}, []string{"kind"}),
		restarts: prometheus.NewCounter(prometheus.CounterOpts{Name: "readdress_agent_restarts_total", Help: "Restarts of the Consul agent."}),
		keyMoves: prometheus.NewCounter(prometheus.CounterOpts{Name: "readdress_etcd_moves_total", Help: "Keys in etcd moved to another address."}),
		convergence: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "readdress_convergence_seconds", Help: "Time from a change of bindings to the last write that it caused.",
			Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300},
		}),
	}
	for _, kind := range []ErrorKind{StateError, ConfigError, HookError, NetlinkError, RestartError} {
		m.errors.WithLabelValues(string(kind))
	}
	return m
}

// BindingChanged counts a new interface or address.
func (m *Metrics) BindingChanged(name string) { m.changes.WithLabelValues(name).Inc() }

// Failed counts an error.
func (m *Metrics) Failed(kind ErrorKind) { m.errors.WithLabelValues(string(kind)).Inc() }

// AgentRestarted counts a restart of the Consul agent.
func (m *Metrics) AgentRestarted() { m.restarts.Inc() }

// KeyMoved counts a move in etcd.
func (m *Metrics) KeyMoved() { m.keyMoves.Inc() }

// Converged records how long a move took.
func (m *Metrics) Converged(took time.Duration) { m.convergence.Observe(took.Seconds()) }

// Handler serves /metrics and /healthz. Neither makes the daemon call the agent.
func (m *Metrics) Handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(m.collect), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if m.status().NeedsLook() {
			http.Error(w, "something needs a look: run `readdress status`", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

// A collector describes no metric ahead of time, so registering it reads no status.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

const errorsName, errorsHelp = "readdress_errors_total", "Errors, by the part that failed."

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	buildInfo   = describe("readdress_build_info", "Always 1, with the version.", "version")
	bindingUp   = describe("readdress_binding_up", "Whether a binding has an address.", "binding")
	bindingInfo = describe("readdress_binding_info", "Always 1, with a binding's interface and address.", "binding", "interface", "address")
	byState     = describe("readdress_services", "Services, by state.", "state")
	keys        = describe("readdress_etcd_keys", "Keys in etcd, by state.", "state")
	forwards    = describe("readdress_forwards", "Ports that the kernel passes on from a service's address, for TCP and UDP each.")
	problems    = describe("readdress_problems", "Problems that `readdress status` reports, by code.", "code")
	warnings    = describe("readdress_warnings", "Warnings that `readdress status` reports, by code.", "code")
	agentUp     = describe("readdress_agent_up", "Whether the Consul agent answered when it was last asked.")
	movesTotal  = describe("readdress_moves_total", "Services moved to another address.")
	errorsTotal = describe(errorsName, errorsHelp, "kind")
	lastChange  = describe("readdress_last_change_timestamp_seconds", "When the last change of address began, or 0.")
	lastOutage  = describe("readdress_last_change_outage_seconds", "The outage of the last change of address so far, or NaN if that is unknown.")
	lastSync    = describe("readdress_last_sync_timestamp_seconds", "When the agent was last compared in full, or 0.")

	states = []services.State{services.Current, services.Pending, services.Held, services.Contested, services.Failed, services.Ignored}
)

func (m *Metrics) collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	counter := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	status := m.status()
	gauge(buildInfo, 1, status.Version)
	for _, b := range status.Bindings {
		gauge(bindingUp, min(1, len(b.Addresses)), b.Name)
		for _, address := range addressLabels(b) {
			gauge(bindingInfo, 1, b.Name, strings.ToValidUTF8(b.Interface, "?"), address) // the kernel takes any bytes for a name
		}
		out <- m.changes.WithLabelValues(b.Name)
	}
	keyRows := status.KeyRows()
	for _, state := range states {
		gauge(byState, control.Count(status.Services, state), string(state))
		gauge(keys, control.Count(keyRows, state), string(state))
	}
	forwarded := 0
	for _, service := range slices.Concat(status.Services, status.Checks) {
		forwarded += len(service.Forwards)
	}
	gauge(forwards, forwarded)
	for code, n := range countByCode(status.Problems, problem.Harm) {
		gauge(problems, n, code)
	}
	for code, n := range countByCode(status.Warnings, problem.Warning) {
		gauge(warnings, n, code)
	}
	reachable := 0
	if status.Agent.Reachable {
		reachable = 1
	}
	gauge(agentUp, reachable)
	gauge(lastSync, int(max(0, status.Totals.LastSync.Unix())))
	changedAt, outage := 0, 0.0
	if last := status.LastChange; last != nil {
		changedAt, outage = int(last.At.Unix()), *cmp.Or(last.OutageSeconds, new(math.NaN()))
	}
	gauge(lastChange, changedAt)
	out <- prometheus.MustNewConstMetric(lastOutage, prometheus.GaugeValue, outage)
	counter(movesTotal, status.Totals.Moves)
	counter(errorsTotal, status.Totals.AgentErrors, "agent")
	counter(errorsTotal, status.Totals.WriteErrors, "write")
	m.errors.Collect(out)
	m.restarts.Collect(out)
	m.keyMoves.Collect(out)
	m.convergence.Collect(out)
}

// addressLabels has one label for each address of b, or an empty one if it has none.
func addressLabels(b control.Binding) []string {
	labels := make([]string, max(1, len(b.Addresses)))
	for i, addr := range b.Addresses {
		labels[i] = addr.String()
	}
	return labels
}

// countByCode has an entry for each code that may have the severity, even if that is 0.
func countByCode(list []problem.Problem, severity problem.Severity) map[string]int {
	counts := map[string]int{}
	for _, code := range problem.Codes() {
		if code.Severities&severity != 0 {
			counts[code.Name] = 0
		}
	}
	for _, p := range list {
		counts[p.Code]++
	}
	return counts
}
