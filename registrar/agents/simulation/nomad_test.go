package simulation

import (
	"context"
	"net/netip"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/nomad"
)

const nomadPort = 4646

// A nomadModel is a client whose servers are elsewhere, and stay where they are.
type nomadModel struct {
	*supervisor
	// given is the address that the servers give its new allocations.
	given netip.Addr
	// isForced says that the operator has let its tasks be restarted.
	isForced bool
}

type nomadProgram struct{ *world }

// configured is for network_interface = "eth0".
func (n nomadProgram) configured() netip.Addr { return n.eth0 }

func (n nomadProgram) listen(p *process) bool {
	n.nomad.given = p.address
	return true
}

func (n nomadProgram) stopping(p *process, grace time.Duration) {
	if grace != admin.UnitsOwnTime {
		n.fail("Nomad is killed %s after its stop begins", grace)
	}
	if n.hasTemplates && !n.nomad.isForced && p.socket != 0 {
		n.fail("a task is restarted with Nomad, unasked")
	}
}

func (w *world) reloadNomad() {
	if p := w.nomad.process; p != nil && w.nomadReloads && p.address != onEth1 {
		w.tell("Nomad gets a SIGHUP")
		w.nomad.meanwhile(p, 2*time.Second, func() {
			if w.eth0.IsValid() {
				p.address, w.nomad.given = w.eth0, w.eth0
			}
		})
	}
}

type nomadAPI struct{ *world }

func (s system) Nomad(nomad.Settings, binder.Host) agents.NomadAPI { return nomadAPI(s) }

func (n nomadAPI) ask(ctx context.Context, name string, needsServer bool, answer func()) error {
	return n.call(ctx, name, func() error {
		switch p := n.nomad.process; {
		case p == nil || p.socket == 0:
			return errRefused
		case needsServer && !n.isRouted(n.binding()):
			return errHangs
		}
		answer()
		return nil
	})
}

func (n nomadAPI) Agent(ctx context.Context) (agent nomad.Agent, _ error) {
	err := n.ask(ctx, "nomad agent", false, func() {
		agent = nomad.Agent{NodeID: "id", HTTPPort: nomadPort, Reloads: n.nomadReloads, DownAt: time.Now().Add(20 * time.Second)}
	})
	return agent, err
}

func (n nomadAPI) Node(ctx context.Context, _ string) (node nomad.Node, _ error) {
	err := n.ask(ctx, "nomad node", true, func() { node.Networks = map[string]netip.Addr{nomad.DefaultNetwork: n.nomad.given} })
	return node, err
}

func (n nomadAPI) Allocations(ctx context.Context, _ string) (list []nomad.Allocation, _ error) {
	err := n.ask(ctx, "allocations", true, func() {
		if n.hasTemplates {
			list = []nomad.Allocation{{Job: "billing", Rerendered: []string{"server"}}}
		}
	})
	return list, err
}

func (nomadAPI) SetServers(context.Context, []netip.AddrPort) error { return nil }
