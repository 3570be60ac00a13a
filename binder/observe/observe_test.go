package observe

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
)

func TestALastingFailureIsToldAndHoldsNobodyUp(t *testing.T) {
	// In a history, x is a failure and o a snapshot with one link.
	for history, want := range map[string][]string{
		"oxxo":   {"in order", "1 links", "failed", "failed", "in order", "1 links"},
		"oxxxxo": {"in order", "1 links", "failed", "failed", "lasting", "lasting", "in order", "1 links"},
		"xxxxo":  {"failed", "failed", "lasting", "0 links", "lasting", "in order", "1 links"},
	} {
		watch := func(yield func(netwatch.Snapshot, error) bool) {
			for _, event := range history {
				if event == 'x' {
					yield(netwatch.Snapshot{}, unix.EAFNOSUPPORT)
				} else {
					yield(netwatch.Snapshot{Links: make([]netwatch.Link, 1)}, nil)
				}
			}
		}
		var got []string
		trouble := Trouble{
			Failed:  func(error) { got = append(got, "failed") },
			Lasting: func(err error) { got = append(got, map[bool]string{true: "in order", false: "lasting"}[err == nil]) },
		}
		for network := range networks(watch, trouble) {
			got = append(got, fmt.Sprint(len(network.Links), " links"))
		}
		assert.Equal(t, want, got, history)
	}
}
