package setup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/services"
)

const (
	nomadPort = 4646
	// proxyAddress is where readdress.socket listens.
	proxyAddress = "127.0.0.1:8550"
	// proxyFile goes beside Nomad's address file.
	proxyFile = "zz-readdress-proxy.hcl"
	// startLimit is how long Nomad gets to answer after its restart.
	startLimit = time.Minute
)

// A nomadAgent is this host's, as it was found.
type nomadAgent struct {
	nomad.Agent
	settings nomad.Settings
	survey   admin.Survey
	// node is zero unless it is a client. unread says why a part of it may be missing.
	node   nomad.Node
	unread error
}

// findNomad fills in the survey even if the agent can't be asked.
func findNomad(ctx context.Context, cfg *config.Config) (n nomadAgent, err error) {
	if cfg != nil && cfg.Nomad != nil {
		n.settings = cfg.Nomad.Settings
	}
	n.Agent, err = nomad.ReadAgent(ctx, n.settings)
	n.HTTPPort = cmp.Or(n.HTTPPort, nomadPort)
	answer, lookErr := root.Do(ctx, admin.Request{Action: admin.Look, Program: launch.Nomad, Port: n.HTTPPort})
	n.survey = answer.Survey
	if n.NodeID != "" {
		n.node, n.unread = nomad.Read(ctx, n.settings)
	}
	return n, cmp.Or(err, lookErr)
}

// lookAtNomad adds to the draft, and returns the stage that points Nomad at the proxy.
func (s *survey) lookAtNomad(ctx context.Context) (stage, error) {
	if s.draft.config().Nomad == nil && launch.Listener(nomadPort) == 0 {
		return stage{}, nil
	}
	var n nomadAgent
	err := s.reach(ctx, nomadAPI, nil, func(ctx context.Context, cfg *config.Config) (err error) {
		n, err = findNomad(ctx, cfg)
		return err
	})
	switch {
	case nomad.IsDenied(err):
		return stage{}, err
	case err != nil:
		return stage{}, fmt.Errorf("%w\ncure: start Nomad; or set NOMAD_ADDR, and NOMAD_CACERT for TLS, as for the nomad command", err)
	}
	s.Found = append(s.Found, fmt.Sprintf("Nomad runs%s as %s.", in(n.survey.Launch.Unit), n.role()))
	s.units.show(n.settings.TokenFile, n.settings.CAFile, n.settings.CertFile, n.settings.KeyFile)

	if s.draft.offer("Move Nomad's agent to the new address too.", "nomad { move = true }") {
		s.cost("Nomad would keep its old address, and give that to new allocations")
	}
	if n.NodeID == "" {
		return stage{}, nil
	}
	if s.draft.config().Registrar.Forward == nil {
		s.draft.offer("Pass on the ports of a task that listens on the old address alone.", "forward {}")
		s.cost("a task that listens on NOMAD_IP would stop answering")
	}
	s.followHostNetworks(n.node)
	return s.pointAtProxy(n)
}

// followHostNetworks gives a binding to each host_network whose address has none.
func (s *survey) followHostNetworks(node nomad.Node) {
	network, _ := netwatch.Read(netwatch.Options{}) // without it no selector is found, which is said
	for _, name := range slices.Sorted(maps.Keys(node.Networks)) {
		addr := node.Networks[name]
		isDefault := addr == node.Networks[nomad.DefaultNetwork] // that one is client_interface's to follow
		if isDefault || !addr.IsGlobalUnicast() || follows(s.draft.config().Bindings, addr) {
			continue
		}
		s.cost("services in Nomad's host_network %q would stay on %s", name, addr)
		selector := selectorOf(network, addr)
		block := fmt.Sprintf("network %s { interface = %s }", quote(name), quote(selector))
		if selector == "" || !s.draft.offer("For Nomad's host_network of this name.", block) {
			s.leave("Add a network block that follows %s, for Nomad's host_network %q.", addr, name)
		}
	}
}

func (n nomadAgent) role() string {
	switch {
	case !n.IsServer:
		return "a client"
	case n.NodeID == "":
		return "a server"
	}
	return "a server and a client"
}

func (s *survey) pointAtProxy(n nomadAgent) (stage, error) {
	if n.ConsulTLS && s.draft.config().Proxy.CertFile == "" {
		s.leave("Nomad calls Consul over TLS, so the proxy needs a certificate. Set listen, cert_file and key_file in a proxy block, and run setup again.")
		return stage{}, nil
	}
	s.draft.offer("Nomad puts the old address back, unless it calls Consul through this.", fmt.Sprintf("proxy { listen = %q }", proxyAddress))
	proxy := s.draft.config().Proxy
	s.units.show(proxy.CertFile, proxy.KeyFile, proxy.CAFile)
	s.units.nomad = n.survey.Launch.Unit
	if grpc := hostOf(n.ConsulGRPC); grpc.IsGlobalUnicast() {
		s.leave("Nomad's grpc_address is %s, and no move changes it. "+
			"Have Consul serve gRPC on 127.0.0.1 too, and name that.", n.ConsulGRPC)
	}
	if n.calls(proxy.Address) {
		if n.GivesUpOnConsul {
			s.leave("Set client.template.consul_retry.attempts = 0 in Nomad's config, " +
				"or minutes without the proxy kill tasks.")
		}
		return stage{}, nil
	}

	s.cost("Nomad calls Consul directly, so its services would stay on the old address")
	if n.ConsulGRPC == "" && s.losesGRPC(n.Consul, proxy.Address) {
		s.leave("Have Consul serve gRPC on 127.0.0.1 too (addresses.grpc and grpc_tls), and run setup again. " +
			"Until then Nomad is not pointed at the proxy: it would look for gRPC on the proxy's host, " +
			"and its sidecars would be cut off.")
		return stage{}, nil
	}
	path, tasks := n.proxyFile(), cmp.Or(n.restartedTasks(), "keeps its tasks running")
	if path == "" || n.survey.Launch.PID == 0 {
		s.leave("Add this to Nomad's config, and restart Nomad, which %s:\n%s", tasks, n.proxySettings(proxy.Address))
		return stage{}, nil
	}
	f, err := readFile(path, 0o644)
	f.text = "# Written by `readdress setup`. To undo it, delete this file and restart Nomad.\n\n" +
		n.proxySettings(proxy.Address) + "\n"
	if why := n.whyNotRestart(); why != "" {
		s.leave("Restart Nomad once the proxy runs, so that it loads %s. setup does not, since %s.", path, why)
		if tasks := n.restartedTasks(); tasks != "" {
			s.leave("That %s.", tasks)
		}
		return stage{files: changed(f)}, err
	}

	instance := launch.Listener(n.HTTPPort)
	return stage{
		files: changed(f), actions: []string{"restart " + n.survey.Launch.Unit + ", which " + tasks},
		apply: func(ctx context.Context) error {
			now, err := n.restart(ctx)
			if err == nil && !now.calls(proxy.Address) {
				err = fmt.Errorf("a flag or a later file of Nomad's sets consul.address, so %s has no effect\ncure: take that setting out", path)
			}
			return err
		},
		revert: func(ctx context.Context) (err error) {
			if launch.Listener(n.HTTPPort) != instance {
				_, err = n.restart(ctx)
			}
			return err
		},
	}, err
}

// losesGRPC reports that Consul has a gRPC port on the host of one address, and not on that of the next.
func (s *survey) losesGRPC(address, next string) bool {
	return slices.ContainsFunc(s.grpc, func(on []netip.Addr) bool { return reaches(address, on) && !reaches(next, on) })
}

// reaches takes a host's name to lead to any listener.
func reaches(address string, listeners []netip.Addr) bool {
	host := hostOf(address)
	return !strings.HasPrefix(address, "unix://") && slices.ContainsFunc(listeners, func(addr netip.Addr) bool {
		return !host.IsValid() || addr == host || addr.IsUnspecified()
	})
}

// proxySettings has consul_retry only where Nomad needs it. Older versions need none, and would
// take our template block in place of the operator's, where newer ones merge the two.
func (n nomadAgent) proxySettings(proxy string) string {
	text := fmt.Sprintf("consul {\n  address = %q\n}", proxy)
	if n.GivesUpOnConsul {
		text += "\n\n# Otherwise minutes without the proxy would kill each task that has a template.\n" +
			"client {\n  template {\n    consul_retry {\n      attempts = 0\n    }\n  }\n}"
	}
	return text
}

// proxyFile is empty if the agent loads no folder.
func (n nomadAgent) proxyFile() string {
	if n.survey.AddressFile == "" {
		return ""
	}
	return filepath.Join(filepath.Dir(n.survey.AddressFile), proxyFile)
}

func (n nomadAgent) calls(address string) bool {
	return services.LeadsToProxy(n.Consul, address)
}

// whyNotRestart is empty if a restart is safe, and ours to do.
func (n nomadAgent) whyNotRestart() string {
	switch {
	case n.Drains:
		return "it has drain_on_shutdown, and would stop its allocations"
	case n.HasPeers:
		return "it is a server with peers, and those must take turns"
	case n.survey.Launch.Unit == "":
		return "it is not the main process of a system unit"
	case n.survey.Launch.KillsChildren:
		return "its unit lacks KillMode=process, and would end its tasks"
	case n.survey.Launch.IsDev:
		return "it runs with -dev, and would lose its jobs"
	}
	return ""
}

// restartedTasks says which tasks a restart would restart. It is empty if all keep running.
func (n nomadAgent) restartedTasks() string {
	const why = "a template reads Vault, the node's address or the time"
	if n.unread != nil {
		return fmt.Sprintf("restarts each task in which %s, and those can't be listed (%v)", why, n.unread)
	}
	if tasks := n.node.Rerendered(); len(tasks) > 0 {
		return fmt.Sprintf("restarts these tasks, since %s: %s", why, strings.Join(tasks, ", "))
	}
	return ""
}

// restart returns the agent as it is afterwards. A client is back once its servers have had it register.
func (n nomadAgent) restart(ctx context.Context) (now nomadAgent, err error) {
	old := launch.Listener(n.HTTPPort)
	err = root.RestartNomad(ctx, n.HTTPPort, n.Raft, func() error {
		ctx, cancel := context.WithTimeout(ctx, startLimit)
		defer cancel()
		for ; ctx.Err() == nil; time.Sleep(time.Second / 10) {
			if launch.Listener(n.HTTPPort) == old {
				continue
			}
			if now.Agent, _ = nomad.ReadAgent(ctx, n.settings); !now.DownAt.IsZero() {
				return nil
			}
		}
		return fmt.Errorf("it is not back in its cluster: %w\ncure: see `journalctl -u %s`", context.Cause(ctx), n.survey.Launch.Unit)
	})
	if err != nil {
		return now, fmt.Errorf("restarting Nomad: %w", err)
	}
	return now, nil
}
