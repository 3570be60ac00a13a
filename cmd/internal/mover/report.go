package mover

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/cmd/internal/addressfile"
	"github.com/readdress/readdress/cmd/internal/cluster"
	"github.com/readdress/readdress/cmd/internal/history"
	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar"
)

// Code is that of a move that is under way or has failed. It is a warning as long as the agent's address works.
const Code = "agent_move"

// The codes of warnings.
const (
	AddressLeaving = "agent_address_leaving"
	NotMoved       = "agent_not_moved"
	CostlyRestart  = "agent_restart"
	SlowMove       = "agent_move_slow"
	StaleConfig    = "consul_config_stale"
)

const (
	cureServer      = "restart it on the new address yourself, and one server at a time"
	cureByHand      = "restart Consul, with a bind_addr and advertise_addr that find the new address"
	cureStaleConfig = "correct that before Consul is restarted"
	// slowMove is well above a move that the servers take at once.
	slowMove = 15 * time.Second
)

// Report returns what is wrong with the agent's own address now, and what a change would bring.
func (m *Mover) Report() (problems, warnings []registrar.Problem) {
	m.mu.Lock()
	s, obstacle, moving, removed, saveErr := m.situation(), m.obstacle, m.moving, m.Memory.Removed, m.saveErr
	m.mu.Unlock()
	if s.Config == nil {
		return nil, nil
	}
	problems, warnings = s.report(obstacle, moving, time.Now())
	if saveErr != nil && s.Config.Agent != nil {
		warnings = append(warnings, registrar.Problem{
			Code: registrar.StateUnsaved, Message: "what is known of the agent is not saved, so a new start of readdress could not move it: " + saveErr.Error(),
			Cure: "make state_dir writable, or free space there",
		})
	}
	return problems, append(warnings, advise(s, removed)...)
}

// Plan is Report for a daemon that would run on in.
func Plan(in Input, known cluster.Known) (problems, warnings []registrar.Problem) {
	s := situation{Input: in, Known: known}
	problems, warnings = s.report(failure{}, false, time.Now())
	return problems, append(warnings, advise(s, "")...)
}

// Merge puts problems, warnings and the cluster's view before the registrar's own. The registrar sees a
// stranded agent too, but does not know what is being done about it.
func Merge(report *registrar.Report, problems, warnings []registrar.Problem, view cluster.View) {
	has := func(code string) bool {
		return slices.ContainsFunc(problems, func(p registrar.Problem) bool { return p.Code == code })
	}
	if has(registrar.AgentAddressGone) {
		report.Problems = slices.DeleteFunc(report.Problems, func(p registrar.Problem) bool { return p.Code == registrar.AgentAddressGone })
	}
	report.Problems = slices.Concat(problems, view.Problems, report.Problems)
	report.Warnings = slices.Concat(warnings, view.Warnings, report.Warnings)
}

// goneAddress returns the agent's own address if that has left the host. One behind NAT was never there.
func (s situation) goneAddress() netip.Addr {
	switch address, bind := s.Agent.Address(), s.Agent.Addresses.Bind; {
	case s.isFollowed() && !s.Network.Has(address):
		return address
	case bind.IsGlobalUnicast() && !s.Network.Has(bind):
		return bind
	default:
		return netip.Addr{}
	}
}

// addressTrouble says what keeps the cluster from reaching the agent, if the host can tell.
func (s situation) addressTrouble() string {
	if gone := s.goneAddress(); gone.IsValid() {
		return fmt.Sprintf("the Consul agent's own address, %s, is gone from this host", gone)
	}
	if link, address := s.Network.Find(s.Agent.Address()); link.Index != 0 && !link.Carries(address) {
		return fmt.Sprintf("the Consul agent's own address, %s, does not work on %s, which is down or has no carrier", s.Agent.Address(), link.Name)
	}
	return ""
}

func (s situation) report(obstacle failure, moving bool, now time.Time) (problems, warnings []registrar.Problem) {
	a, d, trouble := s.attempt, s.departure(), s.addressTrouble()
	failed := obstacle
	if a.To == d.To || a.To == s.Agent.Address() {
		failed = cmp.Or(obstacle, a.Failure)
	}
	if trouble != "" {
		problems = append(problems, registrar.Problem{
			Code: registrar.AgentAddressGone, Message: trouble + ", so the cluster drops this node whatever is registered", Cure: cmp.Or(failed.Cure, s.cureStranded()),
		})
	}
	move := func(list *[]registrar.Problem, message, cure string) {
		*list = append(*list, registrar.Problem{Code: Code, Message: message, Cure: cure})
	}
	isAwaited := a.To == s.Agent.Address() && a.DoneAt.IsZero()
	const behind = "since the Consul agent was restarted, the servers lack a service, or a check has yet to pass again, so clients are not sent there"
	switch {
	case moving && now.Sub(a.At) > longestPauseOfServices:
		move(&problems, fmt.Sprintf("agent.restart seems to hang: the agent is not on %s after %s", a.To, longestPauseOfServices), cureHang)
	case moving:
		move(&problems, "readdress is restarting the Consul agent on "+a.To.String(), "wait a few seconds")
	case failed != failure{} && (trouble != "" || s.stopped && a.Owed):
		move(&problems, "the Consul agent can't be moved: "+failed.Cause, failed.Cure)
	case failed != failure{}:
		move(&warnings, "the Consul agent can't be moved: "+failed.Cause, failed.Cure)
	case s.isRefused() && a.At.Before(a.FailedAt.Add(refusedFor)):
		move(&problems, fmt.Sprintf("the Consul servers refuse the agent on %s until it has been failed for 30 s: %s", a.To, a.NoGoodbye),
			"wait: readdress restarts it once more at "+a.acceptedAt().Format(time.TimeOnly))
	case isAwaited && a.isOpen(now):
		move(&problems, fmt.Sprintf("the Consul servers have yet to take the agent on %s", a.To), "wait a few seconds")
	case s.awaitsCatalog(now):
		move(&problems, behind, "wait for one interval of the checks")
	case s.isCatalogBehind(now):
		move(&warnings, behind, "wait for one interval of the checks")
	case isAwaited && a.FailedAt.IsZero():
		move(&warnings, fmt.Sprintf("the Consul servers still gossip with the agent on %s, since they heard no goodbye from it", a.From),
			"set leave_on_terminate = true, and give the agent two seconds after SIGTERM; when that address goes, the node is out for about 40 s")
	}
	if slow := a.whySlow(); slow != "" {
		warnings = append(warnings, registrar.Problem{Code: SlowMove, Message: slow, Cure: "nothing for now; `readdress reload` clears this"})
	}
	return problems, append(warnings, s.forewarn()...)
}

// cureStranded is for an agent whose address does not work.
func (s situation) cureStranded() string {
	switch d := s.departure(); {
	case s.Agent.IsServer:
		return "this agent is a server, which readdress never restarts; " + cureServer
	case !s.isFollowed():
		return cureByHand + "; readdress does not, since no binding ever had this one"
	case s.Config.Agent == nil:
		return cureByHand + "; or add `agent {}` to the config, and run `readdress reload`"
	case !d.To.IsValid():
		return "give the interface an address again; if that is another one, readdress restarts Consul on it"
	case s.stopped:
		return "start Consul; its address file has " + d.To.String()
	default:
		return fmt.Sprintf("wait: readdress restarts Consul on %s, after a failover once the old address has been out for %s", d.To, history.Grace)
	}
}

func (a attempt) whySlow() string {
	if took := a.DoneAt.Sub(a.Began); !a.FailedAt.IsZero() && took > slowMove {
		return fmt.Sprintf("the move of the Consul agent to %s took %s, because %s; the servers then refuse a node on a new address for 30 s",
			a.To, took.Round(time.Second), a.NoGoodbye)
	}
	return ""
}

// forewarn tells what the next change of address would do to the agent.
func (s situation) forewarn() (warnings []registrar.Problem) {
	if !s.isFollowed() || s.addressTrouble() != "" {
		return nil
	}
	warn := func(code, cure, format string, args ...any) {
		warnings = append(warnings, registrar.Problem{Code: code, Message: fmt.Sprintf(format, args...), Cure: cure})
	}
	address, cure := s.Agent.Address(), "run `readdress move-agent`"
	switch {
	case s.Agent.IsServer:
		cure = cureServer
		warn(NotMoved, "give a server an address that does not change",
			"this Consul agent is a server, which readdress never restarts; if %s goes, the node drops out of the cluster", address)
	case s.Config.Agent == nil:
		cure = "add `agent {}` to the config, reload, and run `readdress move-agent`; or " + cureByHand
		if !slices.ContainsFunc(s.Config.Hooks, restartsAgent) {
			warn(NotMoved, "add `agent {}` to the config",
				"nothing would move the Consul agent: if %s goes, the node drops out of the cluster with all its services", address)
		}
	}
	if d := s.departure(); d.To.IsValid() {
		warn(AddressLeaving, "before "+address.String()+" goes, "+cure,
			"the Consul agent's own address is %s, but the services are moving or have moved to %s", address, d.To)
	}
	return warnings
}

func restartsAgent(hook config.Hook) bool {
	return strings.Contains(strings.Join(hook.Command, " "), "READDRESS_AGENT_ADDRESS_GONE")
}

// advise looks at the disk, and tells what would make a restart fail, or be slow or harmful. Removed is a file of ours that is gone.
func advise(s situation, removed string) (warnings []registrar.Problem) {
	warn := func(code, message, cure string) {
		warnings = append(warnings, registrar.Problem{Code: code, Message: message, Cure: cure})
	}
	c := s.Config.Agent
	if c == nil && removed != "" {
		if stale := addressfile.Stale(removed, s.Network); stale != "" {
			warn(StaleConfig, "readdress has removed its address file, and "+stale, cureStaleConfig)
		}
	}
	if c == nil || s.Agent.IsServer {
		return warnings
	}
	if obstacle := checkMeans(c); obstacle != (failure{}) && s.addressTrouble() == "" {
		warn(Code, "readdress would not be able to move the Consul agent: "+obstacle.Cause, obstacle.Cure)
	}
	if !s.isFollowed() {
		return warnings
	}
	const refusal = "the servers would refuse it on a new address for about 40 s"
	if cure := `set bind_addr = "0.0.0.0" and advertise_addr in Consul's config, and restart it`; s.Agent.IsBound() {
		if s.Agent.Addresses.WouldBeExposed(s.Network) && !c.AllowPublic {
			cure = "close its gossip port to the public link, set agent.allow_public, and " + cure
		}
		warn(CostlyRestart, fmt.Sprintf("the Consul agent is bound to %s, so it can't say goodbye once that is gone, and %s", s.Agent.Address(), refusal), cure)
	}
	if !s.Agent.SaysGoodbye {
		warn(CostlyRestart, "the Consul agent has leave_on_terminate = false, so it says no goodbye, and "+refusal,
			"set leave_on_terminate = true in Consul's config, and restart it")
	}
	if s.Agent.ForgetsTokens && !addressfile.HasAgentToken(c.AddressFile) {
		warn(CostlyRestart, "Consul's files give the agent no token, and a restart would lose one that was set through the API",
			"set acl.enable_token_persistence = true in Consul's config, restart it, and set the token again")
	}
	return warnings
}
