package plan

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul/stored"
)

func TestEachStateAndReason(t *testing.T) {
	const nomads, allocation = "_nomad-task-web", "0d6f3a52-7c1e-4b09-8a44-5e2f9c7b1d30"
	const task = "_nomad-task-" + allocation + "-group-app-web-http"
	adopted := func(w *world) { w.register(w.web("web", oldIP)) }
	swapped := func(w *world) { adopted(w); w.swap() }
	bound := func(w *world) { w.listening = []string{oldIP + ":80"} }
	boundTask := func(w *world) { w.register(w.web(task, oldIP)); w.swap(); bound(w) }
	unstored := func(w *world) { delete(w.Agent.Persisted.Services, "web") }
	again := func(w *world) { w.round() }
	write := func(err error) func(*world) { return func(w *world) { w.write(err) } }
	noAddress := func(w *world) { w.round(); w.loseOldAddress() }
	declared := func(w *world) { w.declare("web") }
	inheriting := func(w *world) { w.register(w.web("web", "")); w.Agent.Info.Address = ip(oldIP) }
	inFile := func(w *world) {
		w.Settings.ConfigDirs = []string{"/etc/consul.d"}
		w.Agent.Files.Services["web"] = stored.Service{Service: w.web("web", oldIP), File: stored.Stamp{Path: "/etc/consul.d/web.hcl"}}
		unstored(w)
	}
	https := func(w *world) {
		web := w.web("web", oldIP)
		web.Checks[0].Body["HTTP"] = "https://" + oldIP + ":80/"
		w.register(web)
	}
	denied := api.StatusError{Code: http.StatusForbidden}
	type steps = []func(*world)

	for name, c := range map[string]struct {
		steps  steps
		id     string
		state  State
		reason string
		writes bool
	}{
		"at rest":             {steps: steps{adopted}, state: Current, reason: "follows eth0"},
		"moved":               {steps: steps{swapped, write(nil)}, state: Current, reason: "follows eth1"},
		"moved, silent":       {steps: steps{swapped, func(w *world) { w.listening = nil }, write(nil)}, state: Current, reason: "nothing answers on " + newIP + ":80"},
		"pinned":              {steps: steps{func(w *world) { w.register(w.web("web", newIP)); w.swap() }}, state: Current, reason: "pinned to eth1"},
		"stale file":          {steps: steps{adopted, inFile, (*world).swap, write(nil)}, state: Current, reason: "/etc/consul.d/web.hcl"},
		"unreadable, at rest": {steps: steps{adopted, unstored}, state: Current, reason: "consul.config_dirs"},

		"to be moved":  {steps: steps{swapped}, state: Pending, reason: "to be moved; follows eth1", writes: true},
		"to go back":   {steps: steps{swapped, func(w *world) { w.listening = nil }, write(nil), again, bound}, state: Pending, reason: "to go back to " + oldIP, writes: true},
		"no address":   {steps: steps{adopted, noAddress}, state: Pending, reason: "waits for client_interface to have an address"},
		"read again":   {steps: steps{swapped, unstored}, state: Pending, reason: "to be read again"},
		"file is gone": {steps: steps{adopted, inFile, (*world).swap, write(nil), func(w *world) { clear(w.Agent.Files.Services); w.round(); w.wait(grace) }}, state: Pending, reason: "to be removed", writes: true},

		"bound to the old address":  {steps: steps{swapped, bound}, state: Held, reason: "but not on " + newIP},
		"bound, and that is gone":   {steps: steps{swapped, bound, again, (*world).loseOldAddress}, state: Pending, reason: "to be moved", writes: true},
		"port conflict":             {steps: steps{func(w *world) { w.register(w.web("admin", newIP)) }, swapped, func(w *world) { w.listening = []string{oldIP + ":80", newIP + ":80"} }}, state: Held, reason: "belongs to the service admin"},
		"certificate":               {steps: steps{func(w *world) { w.certified = []string{oldIP} }, https, (*world).swap}, state: Held, reason: "does not name " + newIP},
		"certificate, address gone": {steps: steps{func(w *world) { w.certified = []string{oldIP} }, https, (*world).swap, (*world).loseOldAddress}, state: Pending, reason: "to be moved", writes: true},
		"the probe can't tell":      {steps: steps{swapped, func(w *world) { w.probeErr = syscall.EMFILE }}, state: Held, reason: "too many open files"},

		"reverted thrice":         {steps: steps{swapped, write(nil), again, adopted, write(nil), again, adopted, write(nil), again, adopted}, state: Contested, reason: "keeps putting the old address back"},
		"Nomad, direct":           {steps: steps{func(w *world) { w.register(w.web(nomads, oldIP)) }}, id: nomads, state: Contested, reason: "add a proxy block"},
		"Nomad, direct and bound": {steps: steps{boundTask}, id: task, state: Contested, reason: "it will then be held"},
		"Nomad, rehearsed":        {steps: steps{boundTask, func(w *world) { w.DryRun = true }}, id: task, state: Held, reason: "`nomad alloc stop " + allocation + "`"},
		"Nomad, silent but asked": {steps: steps{func(w *world) {
			w.register(w.web(nomads, oldIP))
			w.Nomad = w.Nomad.Saying(NomadCallsProxy, w.Now.Add(-2*nomadSilence))
			w.swap()
		}}, id: nomads, state: Pending, reason: "to be moved", writes: true},
		"Nomad, proxied": {steps: steps{func(w *world) { w.register(w.web(nomads, oldIP)); w.Nomad = w.Nomad.SeenAt(w.Now); w.swap() }}, id: nomads, state: Pending, reason: "to be moved", writes: true},
		"Nomad, silent": {steps: steps{func(w *world) {
			w.register(w.web(nomads, oldIP))
			w.Nomad = w.Nomad.SeenAt(w.Now)
			w.swap()
			w.wait(nomadSilence)
		}}, id: nomads, state: Contested, reason: "directly"},

		"unreadable":          {steps: steps{swapped, unstored, again}, state: Failed, reason: "is not in /opt/consul"},
		"data_dir unreadable": {steps: steps{swapped, unstored, func(w *world) { w.Agent.Persisted.Err = &fs.PathError{Err: fs.ErrPermission} }, again}, state: Failed, reason: "give readdress read access"},
		"file not loaded":     {steps: steps{swapped, inFile, func(w *world) { w.Agent.Files.Services["web"].Body["Port"] = json.Number("81") }, again}, state: Failed, reason: "consul reload"},
		"refused":             {steps: steps{swapped, write(api.StatusError{Code: http.StatusBadRequest})}, state: Failed, reason: "Consul refused the write"},
		"denied":              {steps: steps{swapped, write(denied)}, state: Failed, reason: `with a token that has service:write on "web"`},
		"denied, retried":     {steps: steps{swapped, write(denied), func(w *world) { w.wait(time.Second) }}, state: Failed, reason: "denied", writes: true},
		"inherits a former":   {steps: steps{inheriting, (*world).swap}, state: Failed, reason: "follow.inherited = true"},
		"inherits, on eth0":   {steps: steps{inheriting, (*world).swap}, state: Failed, reason: oldIP + ", which is on eth0, not eth1"},
		"stranded check":      {steps: steps{swapped, func(w *world) { clear(w.Agent.Persisted.Checks) }, write(nil)}, state: Failed, reason: "stay on the old address: service:web"},

		"another address": {steps: steps{func(w *world) { w.register(w.web("web", "203.0.113.1")) }}, state: Ignored, reason: "203.0.113.1 is not an address that readdress has used for eth0"},
		"inherits":        {steps: steps{inheriting}, state: Ignored, reason: "no address"},
		"excluded":        {steps: steps{swapped, func(w *world) { w.Settings.Exclude = []string{"w*"} }}, state: Ignored, reason: `follow.exclude has "w*"`},
		"opted out":       {steps: steps{func(w *world) { w.register(w.web("web", oldIP, `"Meta": {"readdress": "Ignore"}`)) }}, state: Ignored, reason: "its meta"},

		"declared":             {steps: steps{declared}, state: Pending, reason: "to be registered", writes: true},
		"declared, registered": {steps: steps{declared, write(nil)}, state: Current, reason: "follows eth0"},
		"declared, restarted":  {steps: steps{declared, write(nil), (*world).restart}, state: Pending, reason: "as its block has it", writes: true},
		"declared, no address": {steps: steps{noAddress, declared}, state: Pending, reason: "waits for client_interface"},
		"declared, held":       {steps: steps{declared, write(nil), (*world).swap, bound}, state: Held, reason: "but not on " + newIP},
		"declared, denied":     {steps: steps{declared, write(denied)}, state: Failed, reason: "or else readdress's"},
		"declared, hidden":     {steps: steps{declared, write(nil), func(w *world) { w.deregister("web"); w.Agent.Hidden.Services = map[string]bool{"web": true} }}, state: Failed, reason: "grant service:read"},
		"declared no longer":   {steps: steps{declared, write(nil), again, func(w *world) { clear(w.Settings.Declared) }}, state: Pending, reason: "to be removed", writes: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			for _, step := range c.steps {
				step(w)
			}
			due, status := w.round().Due(), w.status(cmp.Or(c.id, "web"))
			require.Equal(t, c.state, status.State, status.Reason)
			require.Contains(t, status.Reason, c.reason)
			require.Equal(t, c.writes, len(due) > 0)
		})
	}
}
