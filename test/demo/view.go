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

// A row is what the client's own agent says about one service.
type row struct{ service, node, address, dns, check, answer, health string }

// checkOutput matches what Consul notes after an HTTP check that passed.
var checkOutput = regexp.MustCompile(`^HTTP GET (\S+): 200 OK Output: (.*)`)

// showClientView waits until the client finds the node and the services on an address, and prints what it finds.
func (d demo) showClientView(address string) {
	answer := workloadAnswer(d.workload.PID())
	want := []row{
		{"web", address, address, address, healthURL(address), answer, "passing"},
		{"billing", address, address, "-", healthURL(address), answer, "maintenance: " + maintenanceReason},
	}
	var seen []row
	d.Eventually(func(t require.TestingT) {
		seen = []row{d.look(t, "web"), d.look(t, "billing")}
		require.Equal(t, want, seen)
	})
	d.WaitReached("web", address)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, r := range append([]row{{"SERVICE", "NODE", "ADDRESS", "DNS", "LAST CHECK", "ANSWER", "HEALTH"}}, seen...) {
		_, _ = fmt.Fprintf(table, "   %s\t%s\t%s\t%s\t%s\t%s\t%s\n", r.service, r.node, r.address, r.dns, r.check, r.answer, r.health)
	}
	require.NoError(d, table.Flush())
}

func (d demo) look(t require.TestingT, name string) row {
	entries, _, err := d.Far.API.Health().Service(name, "", false, nil)
	require.NoError(t, err)
	require.Len(t, entries, 1, name)
	entry := entries[0]
	dns, _ := d.Far.Lookup(name) // A service in maintenance has no record.
	r := row{
		service: name, node: entry.Node.Address, address: entry.Service.Address,
		dns: cmp.Or(strings.Join(dns, ","), "-"), health: entry.Checks.AggregatedStatus(),
	}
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
