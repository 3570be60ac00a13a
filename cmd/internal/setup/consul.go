package setup

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/binder/observe"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/consul"
)

const consulPort = 8500

func (s *survey) lookAtConsul(ctx context.Context) error {
	var addresses []string
	listeners, _ := netwatch.ListenersOn(netwatch.TCP, consulPort) // the call says what is wrong
	for _, l := range listeners {
		if l.Addr.Addr().IsGlobalUnicast() {
			addresses = append(addresses, l.Addr.String())
		}
	}
	if s.draft.config().ConsulIsOptional && len(listeners) == 0 {
		return nil
	}
	var agent consul.Info
	err := s.reach(ctx, consulAPI, addresses, func(ctx context.Context, cfg *config.Config) error {
		client, err := consul.New(cfg.Registrar.Consul, nil)
		if err == nil {
			agent, err = client.Self(ctx)
		}
		return err
	})
	switch {
	case consul.IsDenied(err):
		return fmt.Errorf("the Consul agent refuses the token: %w\ncure: use one with %s", err, consulAPI.policy)
	case err != nil:
		return fmt.Errorf("the Consul agent can't be asked: %w\ncure: start it; or set CONSUL_HTTP_ADDR, and CONSUL_CACERT for TLS, as for the consul command", err)
	}

	answer, err := root.Do(ctx, admin.Request{Action: admin.Look, Program: launch.Consul, Port: agent.GossipPort})
	if err != nil {
		return err
	}
	started, role := answer.Survey.Launch, "a client"
	if agent.IsServer {
		role = "a server"
	}
	s.Found = append(s.Found, fmt.Sprintf("Consul %s runs%s as %s, on %s.", agent.Version, in(started.Unit), role, agent.Address))

	s.grpc = [][]netip.Addr{agent.Addresses[consul.AddressesGRPC], agent.Addresses[consul.AddressesGRPCTLS]}

	settings := s.draft.config().Registrar.Consul
	s.units.show(started.Places...)
	s.units.show(settings.ConfigDirs...)
	s.units.show(settings.TokenFile, settings.CAFile, settings.CertFile, settings.KeyFile)
	if s.units.show(agent.DataDir) {
		s.units.hide(filepath.Join(agent.DataDir, "raft"), filepath.Join(agent.DataDir, "serf"))
	}
	if agent.HasPeers && s.draft.offer("Move this server too, while the others have a quorum.", "agent { allow_server = true }") {
		s.cost("this server has peers, so it would stay out of the cluster until a person moved it")
	}
	isName := func(entry string) bool { return len(netwatch.AddressesIn(entry)) == 0 } // a cloud's query does as well
	if (!agent.IsServer || agent.HasPeers) && !slices.ContainsFunc(agent.RetryJoin, isName) {
		s.leave("Put DNS names of the servers in Consul's retry_join. " +
			"Only by names can this host find them if their addresses change.")
	}
	return s.pickInterface(agent.Address, agent.AddressOf(consul.SerfLAN))
}

func in(unit string) string {
	if unit == "" {
		return ""
	}
	return " in " + unit
}

// pickInterface has the default binding follow the first of the agent's addresses that a selector can. An advertised one may be a NAT's.
func (s *survey) pickInterface(addrs ...netip.Addr) error {
	cfg, unset := s.draft.parse(s.draft.own, config.Flags{})
	if unset == nil && follows(cfg.Bindings, addrs[0]) {
		return nil
	}
	network, err := netwatch.Read(netwatch.Options{})
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		selector := selectorOf(network, addr)
		if selector == "" {
			continue
		}
		if link, _ := network.Find(addr); !s.draft.offerInterface(selector) && !follows(cfg.Bindings, addr) {
			s.leave("The agent's address is on %s, which your client_interface does not pick. "+
				"If that is not meant, set it to %q.", link.Name, selector)
		}
		return nil
	}
	if unset != nil {
		return errors.New("the Consul agent's address is on no interface that readdress could follow\ncure: set client_interface, and run setup again")
	}
	return nil
}

// selectorOf returns a selector that picks addr, or "".
func selectorOf(network netwatch.Snapshot, addr netip.Addr) string {
	link, address := network.Find(addr)
	for _, text := range []string{link.Name, address.Prefix.Masked().String()} { // a link may have several addresses
		selectors, err := config.ParseSelectors([]string{text})
		if err == nil && follows([]binder.Spec{{Name: binder.Default, Selectors: selectors}}, addr) {
			return text
		}
	}
	return ""
}

func follows(specs []binder.Spec, addr netip.Addr) bool {
	seen, err := observe.Look(observe.NeedsOf(specs))
	return err == nil && seen.Bind(specs, binder.History{}.Hurried(), time.Now()).Follows(addr)
}
