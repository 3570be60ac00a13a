package consul

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// PlaceholderName returns the name of the node that stands in for a node while its agent is restarted.
func PlaceholderName(node string) string {
	// A longer label makes DNS time out for every instance of a service that has no address of its own.
	const suffix, longestLabel = "-moving", 63
	label := node[strings.LastIndex(node, ".")+1:]
	if len(label)+len(suffix) <= longestLabel {
		return node + suffix
	}
	hash := fmt.Sprintf("-%.4x", sha256.Sum256([]byte(node)))
	return node[:len(node)-len(label)] + label[:longestLabel-len(hash)-len(suffix)] + hash + suffix
}
