package setup

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/readdress/readdress/config"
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

	if s.draft.offer("Restart Nomad on the new address. Its tasks keep running.", "nomad { move = true }") {
		s.cost("Nomad would keep its old address, and give that to new allocations")
	}
	if n.NodeID == "" {
		return stage{}, nil
	}
	if s.draft.config().Registrar.Forward == nil {
		s.draft.offer("Pass on the ports of a task that listens on the old address alone.", "forward {}")
		s.cost("a task that listens on NOMAD_IP would stop answering")
	}
	return s.pointAtProxy(n)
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
	if n.calls(proxy.Address) {
		return stage{}, nil
	}

	s.cost("Nomad calls Consul directly, so its services would stay on the old address")
	if len(s.grpc) > 0 && !slices.ContainsFunc(s.grpc, func(addr netip.Addr) bool { return addr.IsLoopback() || addr.IsUnspecified() }) {
		s.leave("For Connect, have Consul serve gRPC on 127.0.0.1 too. Unless Nomad has a grpc_address, it looks for that on the proxy's host.")
	}
	path := n.proxyFile()
	if path == "" || n.survey.Launch.PID == 0 {
		s.leave("Set address = %q in the consul block of Nomad's config, and restart Nomad. Its tasks keep running.", proxy.Address)
		return stage{}, nil
	}
	f, err := readFile(path, 0o644)
	f.text = fmt.Sprintf("# Written by `readdress setup`. To undo it, delete this file and restart Nomad.\n\nconsul {\n  address = %q\n}\n", proxy.Address)
	if why := n.whyNotRestart(); why != "" {
		s.leave("Restart Nomad once the proxy runs, so that it loads %s. setup does not, since %s.", path, why)
		return stage{files: changed(f)}, err
	}

	instance := launch.Listener(n.HTTPPort)
	return stage{
		files: changed(f), actions: []string{"restart " + n.survey.Launch.Unit + "; its tasks keep running"},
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

// ReleaseNomad points Nomad back at Consul, if setup has pointed it at the proxy. It is for the removal of the package,
// which must not go on after an error. That comes only once, since the file is gone by then. Cfg may be nil.
func ReleaseNomad(ctx context.Context, cfg *config.Config) (removed string, err error) {
	takeEnvironment()
	look, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	n, err := findNomad(look, cfg)
	path := n.proxyFile()
	if os.Remove(path) != nil {
		return "", nil // setup has not written it
	}

	switch why := n.whyNotRestart(); {
	case launch.Listener(n.HTTPPort) == 0, err == nil && cfg != nil && !n.calls(cfg.Proxy.Address):
		return path, nil
	case err != nil:
	case why != "":
		err = fmt.Errorf("readdress does not restart Nomad, since %s", why)
	default:
		_, err = n.restart(ctx)
	}
	if err != nil {
		return path, fmt.Errorf("%s is deleted, but Nomad may still call the proxy: %w\nRestart Nomad first, and then remove readdress again", path, err)
	}
	return path, nil
}
