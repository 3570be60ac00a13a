package registrar

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/agent"
)

// health is what the rounds have learned about the set-up.
type health struct {
	info agent.Info
	// err is why the agent could not be read last time, and writeErr why it takes no writes.
	err, writeErr error
	// answered says that it has been read at least once.
	answered bool
	// askedAt is when the last round began, and asking says that it still waits for the agent.
	askedAt time.Time
	asking  bool
	// wasLocal is the node's address if we have seen it on this host. One behind NAT never is.
	wasLocal netip.Addr
	dataDir  string

	problems []Problem
	findings []Finding
	logged   []string // the codes of the problems that the log knows of
}

// Report says how things stand now, in the middle of a move too.
func (r *Registrar) Report() Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := Report{Services: []Service{}, Checks: []Service{}, Problems: []Problem{}, Warnings: []Problem{}, Setup: []Finding{}, Totals: r.totals}
	report.RecentMoves = append([]Move{}, r.moves...)
	if r.setup == nil {
		return report
	}
	h, scene := r.health, r.scene()
	report.Agent = Agent{r.setup.agent.Address, h.answered && h.outage() == nil, h.info.Version, h.info.Node, h.info.Address, h.dataDir}
	report.Problems = append(report.Problems, r.problems()...)
	if report.Agent.Reachable {
		report.Setup = append(report.Setup, h.findings...)
	}
	for k, e := range r.entries {
		for _, v := range e.verdicts {
			if v.State == Current && !scene.Arrived(e.record.Ties) {
				v.State, v.Reason = Pending, "to be moved as soon as Consul answers"
			}
			if k.isCheck() {
				report.Checks = append(report.Checks, v)
			} else {
				report.Services = append(report.Services, v)
			}
		}
	}
	for id, d := range r.setup.declared {
		if e := r.entries[serviceKey(id)]; e == nil || e.verdicts == nil {
			report.Services = append(report.Services, Service{
				ID: id, Name: d.service.Name(), Kind: KindDeclared, State: Pending, Reason: "to be registered as soon as Consul answers",
			})
		}
	}
	for _, list := range [][]Service{report.Services, report.Checks} {
		slices.SortFunc(list, func(a, b Service) int { return cmp.Compare(a.ID, b.ID) })
	}
	return report
}

// patience is how long the agent may take to answer before a Report says so.
const patience = 1500 * time.Millisecond

func (h health) outage() error {
	if waited := time.Since(h.askedAt); h.asking && h.err == nil && waited > patience {
		return fmt.Errorf("no answer for %s", waited.Round(100*time.Millisecond))
	}
	return cmp.Or(h.err, h.writeErr)
}

func unreachable(setup *Setup, err error) error {
	if agent.Status(err) != 0 {
		return fmt.Errorf("the Consul agent at %s turns requests away: %w", setup.agent.Address, err)
	}
	return fmt.Errorf("the Consul agent at %s does not answer: %w", setup.agent.Address, err)
}

// problems is most urgent first. The caller holds r.mu.
func (r *Registrar) problems() (list []Problem) {
	if gone := r.agentAddressGone(); gone.IsValid() {
		list = append(list, Problem{
			AgentAddressGone,
			fmt.Sprintf("the Consul agent's own address, %s, is gone from this host, so the cluster drops this node whatever is registered", gone),
			"restart Consul, with a bind_addr and advertise_addr that find the new address; an on_change hook can do that",
		})
	}
	switch err := r.health.outage(); {
	case agent.IsDenied(err):
		list = append(list, Problem{ACL, fmt.Sprintf("Consul refuses readdress's token: %v", err), "put a valid token in consul.token_file, and reload"})
	case agent.Status(err) == http.StatusTooManyRequests:
		list = append(list, Problem{
			AgentUnreachable, unreachable(r.setup, err).Error(),
			"raise the limits in Consul's configuration, or lower consul.max_writes_per_second; readdress keeps trying",
		})
	case err != nil:
		list = append(list, Problem{
			AgentUnreachable, unreachable(r.setup, err).Error(),
			"start Consul, or correct consul.address and its TLS settings; readdress keeps trying",
		})
	}
	for _, b := range r.host.Bindings {
		if len(b.Addresses()) == 0 {
			list = append(list, Problem{
				NoAddress, fmt.Sprintf("%s has no usable address: %s", label(b), b.Reason),
				"bring the interface up, or select another; registrations stay as they are, and `readdress resolve` shows the candidates",
			})
		}
	}
	if r.saveErr != nil {
		list = append(list, Problem{
			StateUnsaved, fmt.Sprintf("the state can't be saved, so nothing is moved: %v", r.saveErr),
			"make state_dir writable, with room to spare; readdress keeps trying",
		})
	}
	if r.health.err == nil {
		list = append(list, r.health.problems...)
	}
	return list
}

// agentAddressGone returns the agent's own address if that has left the host. The caller holds r.mu.
func (r *Registrar) agentAddressGone() netip.Addr {
	info := r.health.info
	own := []netip.Addr{info.Bind}
	if holder, _ := r.scene().Holder(info.Address); holder != "" || info.Address == r.health.wasLocal {
		own = append(own, info.Address)
	}
	for _, addr := range own {
		// A static: selector names an address that need not be on the host.
		isStatic := slices.ContainsFunc(r.host.Bindings, func(b binder.Binding) bool { return b.IPv4 == addr || b.IPv6 == addr })
		if link, _ := r.host.Network.Find(addr); link.Index == 0 && addr.IsGlobalUnicast() && !isStatic {
			return addr
		}
	}
	return netip.Addr{}
}

// examine diagnoses the set-up from one round.
func (h *health) examine(setup *Setup, o *observation, hidden concealed, briefs []*brief) {
	h.problems, h.findings, h.dataDir = nil, nil, o.dataDir
	h.examineACLs(setup, o, hidden)
	h.examineFiles(setup, o, briefs)

	if ids := idsOf(briefs, func(b *brief) bool { return b.inheritsStale }); ids != "" {
		h.problem(Inherited, inheritedCure, "the node's address, %s, is a former one, and these services inherit it: %s", o.info.Address, ids)
	}
	proxy := setup.settings.ProxyAddress
	if ids := idsOf(briefs, func(b *brief) bool { return isNomads(b.key.id()) && b.contest != "" && len(b.legs) > 0 }); ids != "" {
		h.problem(NomadDirect, proxyCure("Nomad's consul.address", proxy)+", then restart Nomad; its tasks keep running",
			"Nomad is not seen to use the proxy, so its services can't be moved: %s", ids)
	} else if slices.ContainsFunc(briefs, func(b *brief) bool { return isNomads(b.key.id()) && b.viewed }) {
		h.finding("nomad", "goes through the proxy at %s", proxy)
	}
}

func (h *health) examineACLs(setup *Setup, o *observation, hidden concealed) {
	const grant = "add %s to the policy of readdress's token"
	switch {
	case o.infoErr != nil && setup.agent.Token() == "":
		h.problem(ACL, "set consul.token_file to a token with agent:read, node:read and service:read",
			"Consul has ACLs on and readdress has no token, so it lacks agent:read, and may not see every service")
	case o.infoErr != nil:
		h.problem(ACL, fmt.Sprintf(grant, `agent_prefix "" { policy = "read" }`), "the token lacks agent:read: %v", o.infoErr)
	}
	if len(hidden.services) > 0 {
		h.problem(ACL, fmt.Sprintf(grant, `service_prefix "" { policy = "read" }`),
			"the token lacks service:read, so these services can't be seen or moved: %s", some(slices.Sorted(maps.Keys(hidden.services))))
	}
	if hidden.all {
		h.problem(ACL, fmt.Sprintf(grant, `service_prefix "" { policy = "read" }`), "the token lacks service:read, so the agent may have services that it does not list")
	}
	if hidden.node {
		h.problem(ACL, fmt.Sprintf(grant, `node_prefix "" { policy = "read" }`), "the token lacks node:read, so the node's checks can't be seen or moved")
	}
	if o.aclsAreOff() {
		h.finding("acl", "off")
	} else if len(h.problems) == 0 {
		h.finding("acl", "on; no permission is found missing")
	}
}

func (h *health) examineFiles(setup *Setup, o *observation, briefs []*brief) {
	needy := idsOf(briefs, func(b *brief) bool { return b.kind == KindAdopted && b.source == nowhere && len(b.legs) > 0 })
	switch err := o.persisted.Err; {
	case o.storesNothing():
		h.finding("data_dir", "none: the agent runs with -dev, so adopted services move without their checks")
	case err == nil:
		h.finding("data_dir", "%s is readable", o.dataDir)
	case needy == "":
		h.finding("data_dir", "not readable (%v), and no service needs it now", err)
	default:
		h.problem(DataDir, o.dataDirCure(), "Consul's data_dir can't be read (%v), so these services can't be moved: %s", err, needy)
	}
	if dirs := setup.settings.Consul.ConfigDirs; o.files.Err != nil {
		h.problem(ConfigDirs, "correct the file or consul.config_dirs, or give readdress read access", "Consul's own files can't all be read: %v", o.files.Err)
	} else if len(dirs) > 0 {
		h.finding("config_dirs", "%s: %d services", strings.Join(dirs, ", "), len(o.files.Services))
	}
}

func (h *health) problem(code, cure, format string, args ...any) {
	h.problems = append(h.problems, Problem{code, fmt.Sprintf(format, args...), cure})
}

func (h *health) finding(topic, format string, args ...any) {
	h.findings = append(h.findings, Finding{topic, fmt.Sprintf(format, args...)})
}

func idsOf(briefs []*brief, match func(*brief) bool) string {
	var ids []string
	for _, b := range briefs {
		if match(b) {
			ids = append(ids, b.key.id())
		}
	}
	slices.Sort(ids)
	return some(ids)
}

// some keeps a message readable when it is about hundreds of services.
func some(ids []string) string {
	const most = 5
	if len(ids) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(ids[:most], ", "), len(ids)-most)
	}
	return strings.Join(ids, ", ")
}
