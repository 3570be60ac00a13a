// Command bench measures readdress beside a bare client and a shell script, on
// real Consul, and prints each ratio beside its target.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

var allRows = []string{
	"planned", "outage", "unreachable", "servers", "lone", "federated", "site", "early",
	"one", "many", "links", "proxy", "store", "fleet", "forward", "etcd", "idle",
}

func main() {
	log.SetFlags(0)
	only := flag.String("rows", "", "the rows to run, of "+strings.Join(allRows, ",")+"; all by default")
	chart := flag.String("chart", "", "where to write the chart of the rows one and many, as SVG")
	agents := flag.Int("agents", 3, "the size of a client's cluster in the rows planned and outage, from 3 to 250")
	runs := flag.Int("runs", 9, "how often each outage is measured")
	sizes := flag.String("services", "1,100,1000", "with how many services each outage is measured")
	hook := flag.Bool("hook", true, "also measure each outage with a DHCP hook in place of readdress")
	relay := flag.Bool(relayFlag, false, "be the bare reverse proxy of the row proxy")
	flag.Parse()
	if *relay {
		log.Fatal(serveRelay())
	}
	if *agents < 3 || *agents > 250 {
		log.Fatalf("bench: a cluster has from 3 to 250 agents, not %d", *agents)
	}
	if *runs < 1 {
		log.Fatalf("bench: there must be a run, not %d", *runs)
	}
	var services []int
	for size := range strings.SplitSeq(*sizes, ",") {
		n, err := strconv.Atoi(size)
		if err != nil || n < 1 {
			log.Fatalf("bench: %q is no number of services", size)
		}
		services = append(services, n)
	}
	rows := allRows
	if *only != "" {
		rows = strings.Split(*only, ",")
	}
	for _, row := range rows {
		if !slices.Contains(allRows, row) {
			log.Fatalf("bench: there is no row %q, only %s", row, strings.Join(allRows, ", "))
		}
	}

	lab.Main(func(h *lab.Host) {
		b := &bench{Host: h, agents: *agents, runs: *runs, services: services, hook: *hook}
		b.run(rows)
		fmt.Print(b.report.String())
		if *chart != "" && len(b.report.heats) > 1 {
			require.NoError(h, os.WriteFile(*chart, []byte(b.report.chart()), 0o644))
			fmt.Println("\nThe chart is in", *chart)
		}
	})
}

// A bench is one run. Each contender gets a host and an agent of its own.
type bench struct {
	*lab.Host
	report report
	hosts  atomic.Int32

	// These shape the rows that measure an outage.
	agents, runs int
	services     []int
	hook         bool
}

func (b *bench) nextHost() *lab.Host { return b.NewHost(fmt.Sprint("host-", b.hosts.Add(1))) }

func (b *bench) run(rows []string) {
	if slices.Contains(rows, "idle") {
		// Processor time does not depend on the neighbours, so idling lasts the whole run.
		defer b.idle()()
	}
	b.outages(rows)
	for _, row := range []struct {
		name    string
		measure func()
	}{
		{"site", b.wholeSite}, {"early", b.early}, {"one", b.one}, {"many", b.many}, {"proxy", b.proxy}, {"store", b.store},
		{"links", b.links}, {"fleet", b.fleet}, {"forward", b.forward}, {"etcd", b.etcd},
	} {
		if slices.Contains(rows, row.name) {
			log.Printf("measuring %s", row.name)
			row.measure()
		}
	}
}
