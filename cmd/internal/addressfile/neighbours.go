package addressfile

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	sockaddr "github.com/hashicorp/go-sockaddr/template"

	"github.com/readdress/readdress/netwatch"
)

// maxNeighbour is the largest file of Consul's that is looked into.
const maxNeighbour = 1 << 20

var (
	comment = regexp.MustCompile(`(?m)^\s*(#|//).*`)
	// textSetting matches a key that is given a string, in HCL and JSON alike.
	textSetting = regexp.MustCompile(`(\w+)"?\s*[=:]\s*("(?:[^"\\\n]|\\.)*")`)
)

// A setting is one that Consul's own files give as text. Its value may be a secret.
type setting struct{ file, key, value string }

// neighbours returns the settings of the files beside path. They only serve for warnings, so what can't be read is left out.
func neighbours(path string) (settings []setting) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		file := filepath.Join(filepath.Dir(path), entry.Name())
		info, err := os.Stat(file)
		isConfig := filepath.Ext(file) == ".hcl" || filepath.Ext(file) == ".json"
		if !isConfig || file == path || err != nil || !info.Mode().IsRegular() || info.Size() > maxNeighbour {
			continue
		}
		text, _ := os.ReadFile(file)
		for _, match := range textSetting.FindAllSubmatch(comment.ReplaceAll(text, nil), -1) {
			value, _ := strconv.Unquote(string(match[2]))
			settings = append(settings, setting{file, strings.ToLower(string(match[1])), value})
		}
	}
	return settings
}

// Stale says where the files beside path name an address that is not on the host. It is empty if they do not.
func Stale(path string, network netwatch.Snapshot) string {
	var found []string
	for _, s := range neighbours(path) {
		if !slices.Contains([]string{"bind_addr", "advertise_addr", "serf_lan", "client_addr"}, s.key) {
			continue
		}
		addresses, _ := sockaddr.Parse(s.value) // a template that fails gives nothing
		if strings.TrimSpace(addresses) == "" {
			found = append(found, fmt.Sprintf("%s in %s finds no address", s.key, s.file))
		}
		for word := range strings.FieldsSeq(addresses) {
			addr, _ := netip.ParseAddr(strings.Trim(word, "[]"))
			if addr.IsGlobalUnicast() && !network.Has(addr) {
				found = append(found, fmt.Sprintf("%s in %s is %s, which is not on this host", s.key, s.file, addr))
			}
		}
	}
	return strings.Join(found, "; ")
}

// HasAgentToken reports that the files beside path give the agent a token for itself.
func HasAgentToken(path string) bool {
	return slices.ContainsFunc(neighbours(path), func(s setting) bool { return s.key == "agent" || s.key == "acl_agent_token" })
}
