package setup

import (
	"os"
	"path/filepath"
	"regexp"
)

const (
	networkdDropIn = "/etc/systemd/networkd.conf.d/readdress.conf"
	// networkdState is there while systemd-networkd manages the host's links.
	networkdState = "/run/systemd/netif/state"
)

var setsForeignRules = regexp.MustCompile(`(?m)^\s*ManageForeignRoutingPolicyRules\s*=`)

// networkdStage keeps systemd-networkd from deleting the rule and the route that a forward needs.
func (s *survey) networkdStage() (stage, error) {
	if _, err := os.Stat(networkdState); err != nil || s.draft.config().Registrar.Forward == nil {
		return stage{}, nil //nolint:nilerr // it does not run here
	}
	dropIns, _ := filepath.Glob(filepath.Join(filepath.Dir(networkdDropIn), "*.conf")) // the pattern is valid
	for _, path := range append(dropIns, "/etc/systemd/networkd.conf") {
		if text, _ := os.ReadFile(path); setsForeignRules.Match(text) {
			return stage{}, nil
		}
	}
	s.cost("each reload of systemd-networkd would cut forwards off for up to 2 s")
	s.leave("Restart systemd-networkd when it suits you, so that it loads %s. A reboot does that too.", networkdDropIn)
	f, err := readFile(networkdDropIn, 0o644)
	f = f.with("# A forward has a routing rule and a route.\n" +
		"[Network]\nManageForeignRoutingPolicyRules=no\nManageForeignRoutes=no")
	return stage{files: []file{f}}, err
}
