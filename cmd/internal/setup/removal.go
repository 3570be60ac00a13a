package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/nomad"
	"github.com/readdress/readdress/registrar/services"
)

// A Removal is what it would do to this host to remove the package.
type Removal struct {
	// Harms would cost a service or an agent, now or at its next start.
	Harms []Harm
	// Warnings are for the operator to judge.
	Warnings []string

	nomad nomadAgent
	// restartsNomad says that Nomad calls the proxy because of setup's file, and that we may restart it.
	restartsNomad bool
}

// A Harm is one reason not to remove the package yet.
type Harm struct{ What, Cure string }

// LookAtRemoval changes nothing but its own environment. Cfg may be nil.
func LookAtRemoval(ctx context.Context, cfg *config.Config, report services.Report) *Removal {
	takeEnvironment()
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	n, err := findNomad(ctx, cfg)
	r := &Removal{nomad: n}
	cfg = cmp.Or(cfg, &config.Config{})
	callsProxy := r.lookAtNomad(cmp.Or(cfg.Proxy.Address, proxyAddress), err)
	for _, s := range slices.Concat(report.Services, report.Checks) {
		r.lookAtService(s)
	}
	r.lookAtOwnFiles(ctx, launch.Consul, 0, cfg.Agent.AddressFile)
	r.lookAtOwnFiles(ctx, launch.Nomad, n.HTTPPort, cmp.Or(cfg.Nomad, &agents.NomadSettings{}).AddressFile)
	r.warnOfOwners(report, callsProxy)
	return r
}

func (r *Removal) harm(cure, format string, args ...any) {
	r.Harms = append(r.Harms, Harm{fmt.Sprintf(format, args...), cure})
}

// lookAtNomad takes a Nomad that can't be asked to be as setup's file says.
func (r *Removal) lookAtNomad(proxy string, unasked error) (callsProxy bool) {
	n := r.nomad
	_, noFile := os.Stat(n.proxyFile())
	callsProxy = n.calls(proxy) || unasked != nil && noFile == nil && launch.Listener(n.HTTPPort) != 0

	const cutOff = "Nomad calls Consul through the proxy, and would be cut off"
	byHand := "delete " + n.proxyFile() + ", and restart Nomad first"
	switch why := n.whyNotRestart(); {
	case !callsProxy:
	case noFile != nil:
		r.harm("set Nomad's consul.address to the Consul agent's, and restart Nomad first", cutOff)
	case unasked != nil:
		r.harm(byHand, "%s. readdress does not restart it, since it can't be asked: %v", cutOff, unasked)
	case why != "":
		r.harm(byHand, "%s. readdress does not restart it, since %s", cutOff, why)
	default:
		r.restartsNomad = true
	}
	if tasks := n.restartedTasks(); callsProxy && tasks != "" {
		r.harm("drain the node first, or go ahead when they may restart",
			"Nomad needs a restart to leave the proxy, which %s", tasks)
	}
	return callsProxy
}

func (r *Removal) lookAtService(s services.Service) {
	node := r.nomad.node
	owner, _ := netip.ParseAddr(s.OwnerAddress)
	cure := "restart its owner on the new address"
	if s.Allocation != "" {
		allocation, known := node.Allocation(s.Allocation)
		if !known {
			allocation = nomad.Allocation{ID: s.Allocation}
		}
		cure = node.Replacement(allocation, owner)
	}

	// Nomad registers its own service afresh at each start.
	isRenewed := r.restartsNomad && s.Allocation == "" && isNomads(s)
	switch {
	case owner.IsValid() && s.OwnerAddress != s.Address && !isRenewed:
		r.harm(cure, "%s is on %s, and its owner would put it back on %s", node.Label(s), s.Address, owner)
	case len(s.Forwards) > 0 && s.State != services.Pending: // a pending one may be a mere plan
		if s.Allocation == "" {
			cure = "restart its workload so that it listens on the new address, or on all"
		}
		r.harm(cure, "%s is reached through a forward, and would stop answering on %s",
			node.Label(s), s.Forwards[0].From)
	}
}

func isNomads(s services.Service) bool { return strings.HasPrefix(s.ID, "_nomad-") }

// lookAtOwnFiles finds what is stale in an agent's own config, and is hidden by its address file.
func (r *Removal) lookAtOwnFiles(ctx context.Context, program launch.Program, port uint16, addressFile string) {
	withFile := root
	withFile.AddressFile = addressFile
	look := admin.Request{Action: admin.Look, Program: program, Port: port}
	answer, _ := withFile.Do(ctx, look) // it may not be installed
	if survey := answer.Survey; survey.HasFile && survey.Faults != "" {
		r.harm("correct that; the agent needs no restart for it",
			"%s would be deleted, and %s's own config is stale: %s", survey.AddressFile, program.Title(), survey.Faults)
	}
}

// warnOfOwners is for those that can't be asked what they would do.
func (r *Removal) warnOfOwners(report services.Report, knowsOfNomad bool) {
	var isProxied, hasCopies bool
	for _, s := range report.Services {
		isSeenTo := knowsOfNomad && isNomads(s)
		isProxied = isProxied || s.Kind == services.Proxied && !isSeenTo
		hasCopies = hasCopies || s.Kind == services.FromFile
	}
	hasSeenNomad := slices.ContainsFunc(report.Setup, func(f services.Finding) bool { return f.Topic == "nomad" })
	if isProxied || hasSeenNomad && r.nomad.NodeID == "" && !knowsOfNomad {
		r.Warnings = append(r.Warnings,
			"readdress's Consul proxy is in use. Point whatever calls it back at the Consul agent.")
	}
	if hasCopies {
		r.Warnings = append(r.Warnings, "the Consul agent may hold readdress's copies of services from its own files, "+
			"and a copy outlives its file. Correct the addresses in those files and run `consul reload`, "+
			"which drops the copies. For a file that is already gone: `consul services deregister -id=ID`")
	}
}

// ReleaseNomad deletes the file that points Nomad at the proxy, if setup has written one, and restarts Nomad if it may.
func (r *Removal) ReleaseNomad(ctx context.Context) (deleted string, isRestarted bool, err error) {
	path := r.nomad.proxyFile()
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return "", false, nil
	} else if err != nil {
		return "", false, err
	}
	if !r.restartsNomad {
		return path, false, nil
	}
	if _, err := r.nomad.restart(ctx); err != nil {
		return path, false, fmt.Errorf("%w\nNomad may still call the proxy, so restart Nomad first", err)
	}
	return path, true, nil
}
