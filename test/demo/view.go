package main

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/term"
)

// A row is what Consul says about one service.
type row struct{ service, address, dns, check, answer, health string }

// checkOutput matches what Consul notes after an HTTP check that passed.
var checkOutput = regexp.MustCompile(`^HTTP GET (\S+): 200 OK Output: (.*)`)

// showConsul waits until Consul has everything on address, and prints its view.
func (d demo) showConsul(address string) {
	answer := workloadAnswer(d.workload.PID())
	want := []row{
		{"web", address, address, healthURL(address), answer, "passing"},
		{"billing", address, "-", healthURL(address), answer, "maintenance: " + maintenanceReason},
	}
	var seen []row
	d.Eventually(func(t require.TestingT) {
		seen = []row{d.look("web"), d.look("billing")}
		require.Equal(t, want, seen)
	})

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, r := range append([]row{{"SERVICE", "ADDRESS", "DNS", "LAST CHECK", "ANSWER", "HEALTH"}}, seen...) {
		_, _ = fmt.Fprintf(table, "   %s\t%-13s\t%-13s\t%-32s\t%s\t%s\n", r.service, r.address, r.dns, r.check, r.answer, r.health)
	}
	require.NoError(d, table.Flush())
}

func (d demo) look(name string) row {
	health, entry, err := d.consul.API.Agent().AgentHealthServiceByID(name)
	require.NoError(d, err)
	dns, _ := d.consul.Lookup(name) // A service in maintenance has no record.
	r := row{service: name, address: entry.Service.Address, dns: cmp.Or(strings.Join(dns, ","), "-"), health: health}
	for _, check := range entry.Checks {
		if check.CheckID == api.ServiceMaintPrefix+name {
			r.health = "maintenance: " + check.Notes
		} else if match := checkOutput.FindStringSubmatch(check.Output); match != nil {
			r.check, r.answer = match[1], match[2]
		}
	}
	return r
}

func heading(text string) {
	if term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == "" {
		text = "\x1b[1m" + text + "\x1b[0m"
	}
	fmt.Printf("\n%s\n\n", text)
}
