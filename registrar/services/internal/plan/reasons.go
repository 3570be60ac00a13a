package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/follow"
)

// A verdict is a service's state, with the reason for it, and what to do if it needs a look.
type verdict struct {
	state     State
	why, cure string
}

// Label names a binding as the operator knows it.
func Label(b binder.Binding) string {
	if b.Name == binder.Default {
		return cmp.Or(b.Interface, "client_interface")
	}
	return strings.TrimSuffix(fmt.Sprintf("network %q on %s", b.Name, b.Interface), " on ")
}

// followed says what s follows.
func (in *Input) followed(s tracked) string {
	for _, f := range s.fields {
		switch {
		case f.Pin != "":
			return fmt.Sprintf("pinned to %s, since its owner put it there before readdress used that interface", f.Pin)
		case f.Binding != "":
			return "follows " + Label(in.Host.Binding(f.Binding))
		}
	}
	return ""
}

// awaited says which address s lacks, if it lacks one.
func (in *Input) awaited(s tracked) string {
	for _, f := range s.fields {
		switch {
		case f.Goal.IsValid():
		case f.Pin != "":
			return fmt.Sprintf("waits for an address on %s, to which it is pinned", f.Pin)
		default:
			return in.waitsFor(f.Binding, f.At)
		}
	}
	return ""
}

func (in *Input) waitsFor(binding string, like netip.Addr) string {
	b, family := in.Host.Binding(binding), "an IPv4"
	if len(b.Addresses()) == 0 {
		return fmt.Sprintf("waits for %s to have an address", Label(b))
	}
	switch {
	case like.Is6() && netwatch.IsPrivate(like):
		family = "a unique local IPv6"
	case like.Is6():
		family = "a global IPv6"
	}
	return fmt.Sprintf("waits for %s to have %s address", Label(b), family)
}

// WhereAgentIs describes the agent's address, for one that a binding has left.
func (in *Input) WhereAgentIs() string {
	addr := in.Agent.Info.Address
	link, _ := in.Host.Network.Find(addr)
	if link.Index == 0 {
		return fmt.Sprintf("the Consul agent's address, %s, which has left this host", addr)
	}
	binding, _ := in.Host.Holder(addr)
	if b := in.Host.Binding(binding); b.Interface != link.Name {
		return fmt.Sprintf("the Consul agent's address, %s, which is on %s, not %s", addr, link.Name, Label(b))
	}
	return fmt.Sprintf("the Consul agent's address, %s, which is no longer the one that readdress picks on %s", addr, link.Name)
}

func (in *Input) whyLeftAlone(s service) string {
	address := s.live.Address()
	if address == "" {
		return "it has no address that readdress could move"
	}
	labels := make([]string, len(in.Host.Bindings))
	for i, b := range in.Host.Bindings {
		labels[i] = Label(b)
	}
	return fmt.Sprintf("%s is not an address that readdress has used for %s, now or earlier, so it is left alone", address, strings.Join(labels, " or "))
}

func (in *Input) whyMove(s service, guard follow.GuardResult) string {
	if guard.Hold.Certificate {
		return fmt.Sprintf("to go back to %s, the only address that its certificate names", guard.Hold.Answers.Addr())
	}
	if guard.Held() {
		return fmt.Sprintf("to go back to %s, the only place where it answers", guard.Hold.Answers)
	}
	return strings.TrimSuffix("to be moved; "+in.followed(s.tracked), "; ")
}

// whyNotFollowing judges what no move can mend.
func (in *Input) whyNotFollowing(s service) verdict {
	switch {
	case in.foreseesAgentsMove(s):
		return verdict{state: Pending, why: "it has no address of its own, so it moves with the Consul agent, at `readdress move-agent`"}
	case s.inherited.isStale:
		return verdict{Failed, "it has no address of its own, so it uses " + in.WhereAgentIs(), problem.Inherited.Cure}
	case len(s.checks.stranded) > 0:
		return verdict{Failed, "readdress can't find the definitions of these checks, so they stay on the old address: " + strings.Join(s.checks.stranded, ", "), in.strandedCure()}
	case s.goneAddress.IsValid():
		return verdict{Failed, s.goneAddress.String() + " has left this host, and readdress was not told to follow it", problem.AddressGone.Cure}
	case s.inherited.address.IsValid():
		return verdict{state: Ignored, why: "it has no address of its own, so it uses the Consul agent's, and moves when the agent does"}
	default:
		return verdict{state: Ignored, why: in.whyLeftAlone(s)}
	}
}

// foreseesAgentsMove reports a plan for a service that waits for the agent, whose move is a later step of a planned swap.
func (in *Input) foreseesAgentsMove(s service) bool { return in.DryRun && s.inherited.waitsForAgent() }

func whyDoubted(addr netip.Addr) verdict {
	return verdict{state: Ignored, why: fmt.Sprintf("it came after %s had left this host, so it may be another machine's; it moves once its port answers here and not there", addr)}
}

const ownerReverts = "its owner keeps putting the old address back"

// whyContested also tells what would keep the service where it is if its owner let it go.
func (in *Input) whyContested(s service, guard follow.GuardResult) verdict {
	isNomads := IsNomads(s.key.ID())
	v := verdict{Contested, ownerReverts, in.Settings.ProxyCure(isNomads)}
	if isNomads {
		v.why = "Nomad talks to Consul directly, and would undo a move"
	}
	switch {
	case !guard.Held() || guard.Hold.Unknown || in.Settings.Forwards && !in.DryRun: // no forward is tried until it can be moved
	case in.DryRun && isNomads: // plan shows that reason first, since operators run it before they put the proxy in
		return in.whyHeld(s, guard.Hold)
	default:
		v.cure += "; it will then be held, since " + in.whyHeld(s, guard.Hold).why
	}
	return v
}

func (in *Input) whyHeld(s service, hold follow.Hold) verdict {
	answers := fmt.Sprintf("it answers on %s/%s", hold.Answers, hold.Protocol)
	if hold.Conflict != "" {
		return verdict{Held, fmt.Sprintf("%s, and on %s that port belongs to the service %s", answers, hold.Goal, hold.Conflict),
			"give one of them another port, or add this one to follow.exclude"}
	}
	if hold.Certificate {
		return verdict{Held, fmt.Sprintf("its certificate on %s does not name %s, so its check would fail there", hold.Answers, hold.Goal),
			"give it a certificate that does, or give the check a tls_server_name; it then moves at the next sync"}
	}

	v := verdict{state: Held, why: fmt.Sprintf("%s, but not on %s", answers, hold.Goal)}
	v.cure = cmp.Or(s.proxyBindCure(hold.Answers.Port()), "make it listen there or on all addresses") + ", and it moves by itself"
	if allocation := AllocationOf(s.key.ID()); allocation != "" { // a restarted task would get the allocation's address again
		v.cure = problem.OnceNomadHasMoved + fmt.Sprintf("replace the allocation with `nomad alloc stop %s`", allocation)
	}
	if !in.Settings.Forwards {
		v.cure += "; " + problem.CureAddForward
	} else if s.notForwarded != "" {
		v.why += "; it is not forwarded: " + s.notForwarded
	}
	return v
}

func whyUnknown(hold follow.Hold, err error) verdict {
	return verdict{Held, fmt.Sprintf("readdress can't tell whether a move would cut off %s/%s (%v)", hold.Answers, hold.Protocol, err),
		"if this lasts, raise readdress's limit on open files"}
}

// whyUnreadable says why a service has no definition, and what to do.
func (in *Input) whyUnreadable(id string) verdict {
	agent := in.Agent
	_, persisted := agent.Persisted.Services[id]
	switch file, hasFile := agent.Files.Services[id]; {
	case agent.Persisted.Err != nil:
		return verdict{Failed, fmt.Sprintf("its definition can't be read from Consul's data_dir (%v)", agent.Persisted.Err), in.DataDirFault().Cure}
	case hasFile:
		return verdict{Failed, file.File.Path + " differs from what the agent has loaded", "run `consul reload`"}
	case persisted:
		return verdict{Failed, "its definition in " + agent.DataDir + " differs from what the agent lists", "check consul.data_dir, or have its owner register it again"}
	case agent.StoresNothing():
		return verdict{Failed, "the agent runs with -dev, and so keeps no definition of this Connect proxy that readdress could read",
			"register it through readdress's proxy, or declare it in a service block"}
	default:
		return verdict{Failed, "its definition is not in " + agent.DataDir + ", so it probably comes from Consul's own files", "name their folder in consul.config_dirs"}
	}
}

// DataDirFault says in which way a data_dir that has an error can't be read.
func (in *Input) DataDirFault() problem.Kind {
	if in.Agent.DataDir == "" || errors.As(in.Agent.Persisted.Err, new(*fs.PathError)) {
		return problem.DataDirClosed
	}
	return problem.DataDirUnknown
}

func (in *Input) strandedCure() string {
	switch err := in.Agent.Persisted.Err; {
	case in.Agent.StoresNothing():
		return "an agent in -dev mode stores none, so have the owner register them again, or through the proxy"
	case err != nil:
		return fmt.Sprintf("Consul's data_dir can't all be read (%v); %s", err, in.DataDirFault().Cure)
	default:
		return "if they come from Consul's own files, name that folder in consul.config_dirs, or else have the owner register them again"
	}
}

// atRest judges a service that follows, and that is not to be written.
func (in *Input) atRest(s service, guard follow.GuardResult) verdict {
	followed, awaited := in.followed(s.tracked), in.awaited(s.tracked)
	switch {
	case guard.Held():
		return in.whyHeld(s, guard.Hold)
	case awaited != "":
		return verdict{state: Pending, why: awaited}
	case len(s.checks.stranded) > 0 || s.inherited.isStale || s.goneAddress.IsValid() || followed == "":
		return in.whyNotFollowing(s)
	}

	notes := []string{followed}
	if guard.Silent.IsValid() {
		notes = append(notes, fmt.Sprintf("nothing answers on %s", guard.Silent))
		if s.notForwarded != "" {
			notes = append(notes, "it is not forwarded: "+s.notForwarded)
		}
	}
	if s.owner.reverts {
		notes = append(notes, ownerReverts, in.Settings.ProxyCure(false))
	}
	if s.staleFile != "" {
		notes = append(notes, s.staleFile)
	}
	v := verdict{state: Current}
	if s.source == nowhere && s.declared == nil {
		unreadable := in.whyUnreadable(s.key.ID())
		notes, v.cure = append(notes, "if the address changes, its move will fail, because "+unreadable.why), unreadable.cure
	}
	v.why = strings.Join(notes, "; ")
	return v
}
