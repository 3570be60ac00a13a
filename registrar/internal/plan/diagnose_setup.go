package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

func (r *Round) diagnoseACLs(d *Diagnosis) {
	const grant = "add %s to the policy of readdress's token"
	agent, hidden, known := r.in.Agent, r.in.Agent.Hidden, len(d.Problems)
	switch {
	case agent.InfoErr != nil && !r.in.Settings.HasToken:
		d.problem(ACL, "set consul.token_file to a token with agent:read, node:read and service:read",
			"Consul has ACLs on and readdress has no token, so it lacks agent:read, and may not see every service")
	case agent.InfoErr != nil:
		d.problem(ACL, fmt.Sprintf(grant, `agent_prefix "" { policy = "read" }`), "the token lacks agent:read: %v", agent.InfoErr)
	}
	if len(hidden.Services) > 0 {
		d.problem(ACL, fmt.Sprintf(grant, `service_prefix "" { policy = "read" }`),
			"the token lacks service:read, so these services can't be seen or moved: %s", some(slices.Collect(maps.Keys(hidden.Services))))
	}
	if hidden.All {
		d.problem(ACL, fmt.Sprintf(grant, `service_prefix "" { policy = "read" }`), "the token lacks service:read, so the agent may have services that it does not list")
	}
	if hidden.Node {
		d.problem(ACL, fmt.Sprintf(grant, `node_prefix "" { policy = "read" }`), "the token lacks node:read, so the node's checks can't be seen or moved")
	}
	if agent.ACLsAreOff() {
		d.finding("acl", "off")
	} else if len(d.Problems) == known {
		d.finding("acl", "on; the token seems to have every permission that readdress needs")
	}
}

func (r *Round) diagnoseFiles(d *Diagnosis) {
	agent := r.in.Agent
	needy := r.idsOf(func(s *service) bool { return s.kind == KindAdopted && s.seen.source == nowhere && len(s.fields) > 0 })
	switch err := agent.Persisted.Err; {
	case agent.StoresNothing():
		d.finding("data_dir", "none: the agent runs with -dev, so adopted services move without their checks")
	case err == nil:
		d.finding("data_dir", "%s is readable", agent.DataDir)
	case needy == "":
		d.finding("data_dir", "not readable (%v), and no service needs it now", err)
	default:
		d.problem(DataDir, r.in.dataDirCure(), "Consul's data_dir can't be read (%v), so these services can't be moved: %s", err, needy)
	}
	if agent.WatchErr != nil && agent.Persisted.Err == nil {
		d.warning(DataDir, "raise the sysctls fs.inotify.max_user_instances and max_user_watches, and restart readdress",
			"Consul's data_dir can't be watched (%v), so what others register is seen only at the next sync", agent.WatchErr)
	}
	if dirs := r.in.Settings.ConfigDirs; agent.Files.Err != nil {
		d.problem(ConfigDirs, "correct the file or consul.config_dirs, or give readdress read access", "Consul's own files can't all be read: %v", agent.Files.Err)
	} else if len(dirs) > 0 {
		d.finding("config_dirs", "%s (services: %d)", strings.Join(dirs, ", "), len(agent.Files.Services))
	}
}

func (r *Round) diagnoseInherited(d *Diagnosis) {
	if ids := r.idsOf(func(s *service) bool { return s.inherited.isStale }); ids != "" {
		d.problem(Inherited, inheritedCure, "services with no address of their own use %s: %s", r.in.whereAgentIs(r.in.Agent.Info.Address), ids)
	}
}

func (r *Round) diagnoseNomad(d *Diagnosis) {
	proxy := r.in.Settings.ProxyAddress
	if ids := r.idsOf(func(s *service) bool { return IsNomads(s.key.ID()) && s.owner.contests != "" && len(s.fields) > 0 }); ids != "" {
		d.problem(NomadDirect, proxyCure("Nomad's consul.address", proxy)+", then restart Nomad; its tasks keep running",
			"Nomad has not called readdress's proxy lately, and would undo a move, so its services can't be moved: %s", ids)
	} else if slices.ContainsFunc(r.services, func(s *service) bool { return IsNomads(s.key.ID()) && s.owner.usesProxy }) {
		d.finding("nomad", "goes through the proxy at %s", proxy)
	}
}
