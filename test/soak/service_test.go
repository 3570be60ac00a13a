package soak

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/readdress/readdress/test/internal/lab"
)

// A route is how a service reaches the agent.
type route string

const (
	direct   route = "direct"
	proxied  route = "proxied"
	declared route = "declared"
	file     route = "file"
)

// never is an interval so long that a check keeps the health that it was given.
const never = 100_000 * time.Hour

// A service is what its owner has asked for.
type service struct {
	id      string
	route   route
	token   string
	port    int
	version int    // shows in most fields
	address string // as its owner last registered it
	// A bystander has opted out, or is on an address that is not a binding's.
	bystander, optedOut bool

	tagOverride   bool
	sidecar, tied bool
	health        string // of its TTL check
	maintenance   string // the reason, if it is on
	staleWrites   int    // which readdress may count as reverts

	// home is the only address that it listens on, if there is just one. It is
	// anchored there until that address first fails.
	home      netip.Addr
	anchored  bool
	listeners []*lab.Workload
}

const (
	declaredID    = "declared"
	declaredPort  = 8080
	declaredBlock = `
		service {
			name = "declared"
			port = 8080
			tags = ["ours"]
			check {
				id       = "declared-http"
				name     = "http"
				http     = "http://${host}:8080/"
				interval = "100000h"
			}
		}`
)

func (s *service) sidecarPort() int { return s.port + 20000 }

// registration spells the service out as if it were on an address.
func (s *service) registration(address string) *api.AgentServiceRegistration {
	at := func(port int) string { return net.JoinHostPort(address, strconv.Itoa(port)) }
	if s.route == declared {
		return &api.AgentServiceRegistration{
			ID: s.id, Name: s.id, Address: address, Port: s.port, Tags: []string{"ours"},
			Checks: api.AgentServiceChecks{{CheckID: "declared-http", Name: "http", HTTP: "http://" + at(s.port) + "/", Interval: never.String()}},
		}
	}
	interval := (never + time.Duration(s.version)*time.Second).String()
	r := &api.AgentServiceRegistration{
		ID: s.id, Name: "name-of-" + s.id, Address: address, Port: s.port,
		Tags:              []string{fmt.Sprint("v", s.version), "web"},
		Meta:              map[string]string{"version": fmt.Sprint("v", s.version)},
		Weights:           &api.AgentWeights{Passing: 2 + s.version, Warning: 1},
		EnableTagOverride: s.tagOverride,
		TaggedAddresses: map[string]api.ServiceAddress{
			"lan":    {Address: address, Port: s.port},
			"public": {Address: "203.0.113.9", Port: 443},
		},
		Checks: api.AgentServiceChecks{
			{CheckID: s.id + "-ttl", Name: "ttl", TTL: never.String()},
			{
				CheckID: s.id + "-http", Name: "http", Notes: fmt.Sprint("version ", s.version), Status: api.HealthPassing,
				HTTP: "http://" + at(s.port) + "/health?deep=1", Method: "HEAD", Header: map[string][]string{"X-Probe": {s.id}},
				Interval: interval, Timeout: "3s", TLSSkipVerify: true,
			},
		},
	}
	if s.route == file { // Only what is moved is stored, and so can be inspected.
		r.Checks = r.Checks[1:]
	}
	if s.tagOverride { // The servers' tags win, so a change by the owner need not last.
		r.Tags = []string{"external"}
	}
	if s.optedOut {
		r.Meta["readdress"] = "ignore"
	}
	// Only through the proxy can an owner drop a check and keep its maintenance.
	if s.route == direct || s.version%2 == 0 {
		r.Checks = append(r.Checks, &api.AgentServiceCheck{CheckID: s.id + "-tcp", Name: "tcp", TCP: at(s.port), Interval: interval})
	}
	if s.sidecar {
		r.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{
			Port: s.sidecarPort(),
			Tags: []string{"mesh"},
			Proxy: &api.AgentServiceConnectProxyConfig{
				LocalServiceAddress: address,
				Upstreams:           []api.Upstream{{DestinationName: "db", LocalBindPort: 5000 + s.version}},
			},
			Checks: api.AgentServiceChecks{{CheckID: s.id + "-mesh", Name: "mesh", TCP: at(s.sidecarPort()), Interval: interval}},
		}}
	}
	return r
}

// expected returns facts that must hold when the service is on an address.
func (s *service) expected(address string) facts {
	want := facts{}
	r := s.registration(address)
	want.addRegistration("", r, s.token)
	if s.sidecar {
		sidecar := r.Connect.SidecarService
		sidecar.ID, sidecar.Name, sidecar.Address = s.id+sidecarSuffix, r.Name+sidecarSuffix, address
		want.addRegistration(sidecarPath, sidecar, s.token)
	}
	if s.health != "" {
		want["checks/"+s.id+"-ttl/Status"] = s.health
	}
	want.addMaintenance("_service_maintenance:"+s.id, s.maintenance)
	return want
}

func (f facts) addRegistration(path string, r *api.AgentServiceRegistration, token string) {
	bare := *r
	bare.Name, bare.Checks, bare.Connect = "", nil, nil
	f.add(path, bare)
	f[path+"Service"], f[path+"Token"] = r.Name, token
	for _, check := range r.Checks {
		f.addCheck(path, *check, token)
	}
}

func (f facts) addCheck(path string, check api.AgentServiceCheck, token string) {
	path += "checks/" + check.CheckID + "/"
	f.add(path, map[string]string{"CheckID": check.CheckID, "Name": check.Name, "Notes": check.Notes, "Token": token})
	check.CheckID, check.Name, check.Notes, check.Status = "", "", "", ""
	for _, field := range []*string{&check.Interval, &check.Timeout, &check.TTL} {
		if d, err := time.ParseDuration(*field); err == nil {
			*field = strconv.FormatInt(int64(d), 10) // as the agent stores it
		}
	}
	f.add(path+definitionPath, check)
}

func (f facts) addMaintenance(id, reason string) {
	if reason != "" {
		f.add("checks/"+id+"/", map[string]string{"CheckID": id, "Notes": reason, "Status": api.HealthCritical})
	}
}

// differences lists what have lacks of f, and each check that it has beyond it.
func (f facts) differences(have facts) (found []string) {
	for path, value := range f {
		if have[path] != value {
			found = append(found, fmt.Sprintf("%s is %q, not %q", path, have[path], value))
		}
	}
	for path, value := range have {
		if strings.HasSuffix(path, "/CheckID") && f[path] == "" {
			found = append(found, "it has a surplus check "+value)
		}
	}
	return found
}
