package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/atomicfile"
)

const bootstrapExpect = "server.bootstrap_expect"

// keepPeers gives a lone Nomad server its new address in Raft, which it takes from peers.json at its next start, and
// then deletes that file. With raft zero, it deletes one of ours that no start has taken, since any later start would.
func (a *agent) keepPeers(own addressfile.Own, raft netip.AddrPort) error {
	return a.asUser(func() error {
		if !raft.IsValid() {
			err := atomicfile.Remove(a.PeersFile)
			if err == nil {
				a.PeersFile = ""
			}
			return err
		}
		if expected, _ := strconv.Atoi(own[bootstrapExpect].Value); a.program != launch.Nomad || expected > 1 {
			return errors.New("only a lone Nomad server is given a peers.json")
		}

		dir := cmp.Or(own["server.data_dir"].Value, filepath.Join(own["data_dir"].Value, "server"))
		id, err := os.ReadFile(filepath.Join(dir, "node-id"))
		if err != nil {
			return fmt.Errorf("reading the ID of Nomad's server: %w", err)
		}
		peers, _ := json.Marshal([]map[string]any{{"id": strings.TrimSpace(string(id)), "address": raft, "non_voter": false}})
		a.PeersFile = filepath.Join(dir, "raft", "peers.json")
		return atomicfile.Write(a.PeersFile, peers, 0o600)
	})
}
