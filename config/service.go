package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/services"
)

// The rules that Consul's schema is made of.
var (
	plain     = once(node.text)
	marked    = once(node.template) // may use ${address} and ${host}
	markedAll = once(listOf(node.template))
	flag      = once(node.boolean)
	port      = once(between(0, math.MaxUint16))
	count     = once(between(0, math.MaxInt32))
	opaque    = merged(node.anything)
	duration  = once(func(n node) (string, error) {
		_, err := atLeast(0)(n)
		text, _ := n.value.(string)
		return text, err
	})
	meshGateway = block(schema{"mode": once(oneOf("none", "local", "remote"))})
)

// These schemas are those of Consul's configuration files, as of Consul 1.21, and the named ports of 1.22.
var (
	checkSchema = schema{
		"id": plain, "name": plain, "notes": marked, "status": once(oneOf("passing", "warning", "critical")),
		"interval": duration, "timeout": duration, "ttl": duration, "deregister_critical_service_after": duration,
		"success_before_passing": count, "failures_before_warning": count, "failures_before_critical": count, "output_max_size": count,
		"http": marked, "method": plain, "header": mapOf(markedAll), "body": marked, "disable_redirects": flag,
		"tcp": marked, "tcp_use_tls": flag, "udp": marked,
		"grpc": marked, "grpc_use_tls": flag, "h2ping": marked, "h2ping_use_tls": flag,
		"tls_server_name": marked, "tls_skip_verify": flag,
		"args": markedAll, "docker_container_id": plain, "shell": plain, "os_service": plain,
		"alias_node": plain, "alias_service": plain,
		"service_id": ignored(plain), "token": ignored(plain), "namespace": ignored(plain), "partition": ignored(plain),
	}
	upstreamSchema = schema{
		"destination_type": once(oneOf("service", "prepared_query")), "destination_name": plain, "datacenter": plain,
		"destination_namespace": plain, "destination_partition": plain, "destination_peer": plain,
		"local_bind_address": marked, "local_bind_port": port, "local_bind_socket_path": plain, "local_bind_socket_mode": plain,
		"config": opaque, "mesh_gateway": meshGateway,
	}
	proxySchema = schema{
		"destination_service_name": plain, "destination_service_id": plain,
		"local_service_address": marked, "local_service_port": port, "local_service_socket_path": plain,
		"mode": once(oneOf("direct", "transparent")), "config": opaque, "mesh_gateway": meshGateway,
		"upstreams":         repeated(upstreamSchema.read),
		"transparent_proxy": block(schema{"outbound_listener_port": port, "dialed_directly": flag}),
		"expose": block(schema{
			"checks": flag, "port": ignored(port),
			"paths": repeated(schema{"path": plain, "protocol": plain, "listener_port": port, "local_path_port": port}.read),
		}),
	}
	// sidecarSchema has no id and no sidecar of its own: Consul refuses both.
	sidecarSchema = schema{
		"kind": once(oneOf("typical", "connect-proxy", "mesh-gateway", "terminating-gateway", "ingress-gateway", "api-gateway")),
		"name": once(node.nonEmpty), "address": once(node.serviceAddress), "port": port, "socket_path": plain,
		"tagged_addresses": mapOf(block(schema{"address": marked, "port": port})),
		"tags":             markedAll, "enable_tag_override": flag, "meta": mapOf(marked),
		"token": plain, "namespace": plain, "partition": plain,
		"weights":  block(schema{"passing": once(between(1, math.MaxUint16)), "warning": port}),
		"locality": block(schema{"region": plain, "zone": plain}),
		"check":    repeated(node.check), "checks": repeated(node.check),
		"proxy": block(proxySchema),
	}
	serviceSchema = sidecarSchema.with(schema{
		"id": plain, "network": ignored(once(node.nonEmpty)), // network is ours
		"ports":   repeated(schema{"name": plain, "port": port, "default": flag}.read),
		"connect": block(schema{"native": flag, "sidecar_service": block(sidecarSchema)}),
	})
)

func (s schema) with(more schema) schema {
	both := maps.Clone(s)
	maps.Copy(both, more)
	return both
}

func (n node) serviceAddress() (string, error) {
	address, err := n.template()
	if ip, _ := netip.ParseAddr(strings.Trim(address, "[]")); ip.IsUnspecified() {
		return "", n.errorf("nobody can connect to %s; leave address out to use the binding's", ip)
	}
	return address, err
}

// probes are the keys of the checks that the agent runs at an interval.
var probes = []string{"http", "tcp", "udp", "grpc", "h2ping", "args", "os_service"}

func (n node) check() (map[string]any, error) {
	check, err := checkSchema.read(n)
	if err != nil {
		return nil, err
	}
	isSet := func(key string) bool { return check[key] != nil && check[key] != "" }
	isPositive := func(key string) bool {
		text, _ := check[key].(string)
		d, _ := time.ParseDuration(text)
		return d > 0
	}
	kinds := slices.DeleteFunc(append(slices.Clone(probes), "ttl"), func(key string) bool { return !isSet(key) })
	if isSet("alias_service") || isSet("alias_node") {
		kinds = append(kinds, "an alias")
	}
	switch id, _ := check["id"].(string); {
	case id == "_node_maintenance" || strings.HasPrefix(id, "_service_maintenance:"):
		return nil, n.child("id").errorf("this is the ID of Consul's maintenance check; choose another")
	case len(kinds) == 0:
		return nil, n.errorf("needs one of %s, ttl or alias_service", strings.Join(probes, ", "))
	case len(kinds) > 1:
		return nil, n.errorf("has both %s and %s; write a check for each", kinds[0], kinds[1])
	case slices.Contains(probes, kinds[0]) && !isPositive("interval"):
		return nil, n.errorf(`%s needs an interval, such as "10s"`, kinds[0])
	case kinds[0] == "ttl" && !isPositive("ttl"):
		return nil, n.child("ttl").errorf("must be more than 0")
	case kinds[0] == "ttl":
		return check, n.excludes("interval", "ttl")
	}
	return check, nil
}

// declarations gathers the service blocks of all files.
type declarations struct{ blocks []node }

func (d *declarations) add(given []node) (any, error) {
	found, err := blocks(given)
	if d.blocks = append(d.blocks, found...); len(d.blocks) > maxServices {
		return nil, d.blocks[maxServices].errorf("more than %d services", maxServices)
	}
	return nil, err
}

// resolve checks each service, and all against each other.
func (d *declarations) resolve(bindings []binder.Spec) ([]services.Declared, error) {
	declared, checks := claims{}, claims{}
	return readAll(d.blocks, func(n node) (services.Declared, error) {
		service, err := serviceSchema.read(n)
		if err := cmp.Or(err, n.requires("name"), n.excludes("socket_path", "address"), n.excludes("socket_path", "port")); err != nil {
			return services.Declared{}, err
		}
		binding, _ := n.child("network").text()
		binding = cmp.Or(binding, binder.Default)
		if !slices.ContainsFunc(bindings, func(b binder.Spec) bool { return b.Name == binding }) {
			return services.Declared{}, n.child("network").errorf("no network block is named %.80q", binding)
		}
		id, _ := n.child("id").text()
		id = cmp.Or(id, service["name"].(string))
		errs := []error{declared.claim(id, n), checks.claimChecks(n)}
		for _, sidecar := range descend(n, "connect", "sidecar_service") {
			errs = append(errs, declared.claim(id+"-sidecar-proxy", sidecar), checks.claimChecks(sidecar))
		}
		definition, err := json.Marshal(service)
		return services.Declared{Binding: binding, Definition: definition}, errors.Join(append(errs, err)...)
	})
}

// descend returns the blocks that keys lead to from n, whose shape has been checked.
func descend(n node, keys ...string) []node {
	if len(keys) == 0 {
		return []node{n}
	}
	var found []node
	inner, _ := blocks(n.children(keys[0]))
	for _, b := range inner {
		found = append(found, descend(b, keys[1:]...)...)
	}
	return found
}

// claims remembers where each ID was first used.
type claims map[string]position

func (c claims) claim(id string, n node) error {
	if first, taken := c[id]; taken {
		return n.errorf("the ID %.80q is already used at %s; give each its own id", id, first)
	}
	c[id] = n.at
	return nil
}

func (c claims) claimChecks(service node) error {
	var errs []error
	for _, check := range slices.Concat(descend(service, "checks"), descend(service, "check")) {
		if id, _ := check.child("id").text(); id != "" {
			errs = append(errs, c.claim(id, check))
		}
	}
	return errors.Join(errs...)
}
