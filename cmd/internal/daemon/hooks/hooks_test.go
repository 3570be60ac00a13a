package hooks

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/config"
)

// pass reads "ADDRESS... [gone]".
func pass(text string) (p Pass) {
	b := binder.Binding{Name: "default", Interface: "eth0"}
	for word := range strings.FieldsSeq(text) {
		switch addr, _ := netip.ParseAddr(word); {
		case word == "gone":
			p.AgentAddressGone = true
		case addr.Is4():
			b.IPv4 = addr
		default:
			b.IPv6 = addr
		}
	}
	p.Bindings = []binder.Binding{b}
	return p
}

func TestWhichPassesRunHooks(t *testing.T) {
	stored := map[string]binder.Past{"default": {IPv4: netip.MustParseAddr("10.0.0.1")}}
	for name, c := range map[string]struct {
		stored       map[string]binder.Past
		passes, want []string
	}{
		"a first start":             {nil, []string{"10.0.0.1", "10.0.0.1"}, nil},
		"a change while down":       {stored, []string{"10.0.0.2", "10.0.0.2"}, []string{"10.0.0.1>10.0.0.2 false"}},
		"an address that came back": {stored, []string{"10.0.0.1", "", "10.0.0.1"}, nil},
		"a late first address":      {nil, []string{"", "10.0.0.1"}, []string{"invalid IP>10.0.0.1 false"}},
		"each family":               {nil, []string{"10.0.0.1 fd00::1", "10.0.0.2 fd00::2"}, []string{"10.0.0.1>10.0.0.2 false", "fd00::1>fd00::2 false"}},
		"delete, then add":          {stored, []string{"gone", "10.0.0.2 gone", "10.0.0.2 gone"}, []string{"10.0.0.1>10.0.0.2 true"}},
		"add, then delete":          {stored, []string{"10.0.0.2", "10.0.0.2 gone", "10.0.0.2 gone"}, []string{"10.0.0.1>10.0.0.2 false", "10.0.0.1>10.0.0.2 true"}},
		"only the agent's, twice":   {stored, []string{"10.0.0.1 gone", "10.0.0.1", "10.0.0.1 gone"}, []string{"10.0.0.1>10.0.0.1 true", "10.0.0.1>10.0.0.1 true"}},
	} {
		h := newHistory(c.stored, nil)
		var got []string
		for _, text := range c.passes {
			for _, e := range h.advance(pass(text)) {
				got = append(got, fmt.Sprintf("%s>%s %t", e.from, e.to, e.agentAddressGone))
			}
		}
		assert.Equal(t, c.want, got, name)
	}
}

func shell(script string, timeout time.Duration) config.Hook {
	return config.Hook{Command: []string{"sh", "-c", script}, Timeout: timeout}
}

func TestAHookGetsTheChangeAndNoWayToSystemd(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "/notify")
	output, err := run(t.Context(), shell(`env | grep -E '^(READDRESS_|NOTIFY_)' | sort`, time.Minute),
		change{binding: "$(wan)", link: "eth1", to: netip.MustParseAddr("fd00::1"), agentAddressGone: true})
	require.NoError(t, err)
	assert.Equal(t, "READDRESS_AGENT_ADDRESS_GONE=true\nREADDRESS_BINDING=$(wan)\nREADDRESS_INTERFACE=eth1\nREADDRESS_NEW_ADDRESS=fd00::1\nREADDRESS_OLD_ADDRESS=", output)
}

func TestOnlyTheEndOfTheOutputIsKept(t *testing.T) {
	output, err := run(t.Context(), shell(`seq 100000; exit 3`, time.Minute), change{})
	require.EqualError(t, err, "exit status 3")
	assert.LessOrEqual(t, len(output), keptOutput)
	assert.True(t, strings.HasSuffix(output, "\n100000"))
}

func TestATimeoutKillsTheChildrenToo(t *testing.T) {
	child, err := run(t.Context(), shell(`sleep 600 & echo $!; wait`, time.Second), change{})
	require.EqualError(t, err, "killed at its timeout of 1s")
	require.Regexp(t, `^\d+$`, child)
	require.Eventually(t, func() bool {
		commandLine, _ := os.ReadFile("/proc/" + child + "/cmdline") // empty for a zombie
		return len(commandLine) == 0
	}, time.Minute, 10*time.Millisecond)
}

func TestAFullQueueKeepsTheNewestChangesInOrder(t *testing.T) {
	record, failures := filepath.Join(t.TempDir(), "record"), 0
	r := New(Options{Log: zap.NewNop(), Record: func(Told) {}, Failed: func() { failures++ }})
	var want []string
	for i := range queueLength + 3 { // the first is no change, and the next two are dropped
		address := fmt.Sprint("10.0.0.", i+1)
		r.Passed(pass(address), []config.Hook{shell(`echo $READDRESS_NEW_ADDRESS >>`+record, time.Minute)})
		if i >= 3 {
			want = append(want, address)
		}
	}
	assert.Equal(t, 2, failures)

	ctx, stop := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { r.Run(ctx); close(done) }()
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		got, _ := os.ReadFile(record)
		assert.Equal(t, want, strings.Fields(string(got)))
	}, time.Minute, 10*time.Millisecond)
	stop()
	<-done
}
