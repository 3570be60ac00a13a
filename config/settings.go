package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"text/template"
	"time"

	sockaddr "github.com/hashicorp/go-sockaddr/template"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/agents"
	"github.com/readdress/readdress/registrar/services"
)

// decode reads the settings of all files as one block.
func decode(files []node, flags Flags) (*Config, error) {
	c := &Config{
		StateDir:             absolute(".", DefaultStateDir()),
		Agent:                agents.ConsulSettings{Enabled: true, Placeholder: true},
		CloseDeadConnections: true,
		Bindings:             []binder.Spec{{Name: binder.Default}},
		Registrar:            services.Settings{SyncInterval: 30 * time.Second, Follow: services.Follow{ForgetAfter: 24 * time.Hour}},
	}
	consul, follow := &c.Registrar.Consul, &c.Registrar.Follow
	failover, failback := 500*time.Millisecond, 10*time.Second
	var preferred []binder.Selector
	var from []netip.Addr
	var declared declarations
	var proxy node
	var hasConsul bool

	_, err := block(schema{
		"client_interface": into(&preferred, node.selectors),
		"state_dir":        into(&c.StateDir, node.path),
		"failover_delay":   into(&failover, atLeast(0)),
		"failback_delay":   into(&failback, atLeast(0)),
		"sync_interval":    into(&c.Registrar.SyncInterval, atLeast(100*time.Millisecond)),

		"close_dead_connections": into(&c.AsksToClose, func(n node) (_ bool, err error) {
			c.CloseDeadConnections, err = n.boolean()
			return c.CloseDeadConnections, err
		}),

		"consul": merged(func(n node) (any, error) {
			hasConsul = true
			_, err := schema{
				"address":               into(&consul.Address, c.agentAddress),
				"token":                 into(&consul.Token, node.text),
				"token_file":            into(&consul.TokenFile, node.path),
				"ca_file":               into(&consul.CAFile, node.path),
				"cert_file":             into(&consul.CertFile, node.path),
				"key_file":              into(&consul.KeyFile, node.path),
				"tls_server_name":       into(&consul.TLSServerName, node.text),
				"namespace":             into(&consul.Namespace, node.text),
				"partition":             into(&consul.Partition, node.text),
				"data_dir":              into(&consul.DataDir, node.path),
				"config_dirs":           into(&consul.ConfigDirs, listOf(node.path)),
				"max_writes_per_second": into(&consul.MaxWritesPerSecond, node.amount),
			}.read(n)
			return nil, cmp.Or(err, n.excludes("token", "token_file"))
		}),
		"follow": block(schema{
			"from":         into(&from, listOf(node.formerAddress)),
			"exclude":      into(&follow.Exclude, listOf(node.nonEmpty)),
			"forget_after": into(&follow.ForgetAfter, atLeast(0)),
			"inherited":    into(&follow.Inherited, node.boolean),
		}),
		"network": mapOf(c.addNetwork),
		"proxy": merged(func(n node) (any, error) {
			proxy = n
			return c.setProxy(n)
		}),
		"nomad":     merged(c.setNomad),
		"etcd":      merged(c.setEtcd),
		"forward":   merged(c.setForward),
		"agent":     merged(c.setAgent),
		"telemetry": merged(c.setTelemetry),
		"on_change": repeated(c.addHook),
		"service":   declared.add,
		"services":  declared.add,
	})(files)
	if err != nil {
		return nil, err
	}

	agent := strings.TrimPrefix(strings.TrimPrefix(consul.Address, "http://"), "https://")
	if listen := c.Proxy.Address; listen != "" && (listen == agent || listen == c.Telemetry.Address) {
		return nil, proxy.child("listen").errorf("needs an address of its own, apart from consul.address and telemetry.listen")
	}
	if len(flags.Interface) > 0 {
		if preferred, err = ParseSelectors(flags.Interface); err != nil {
			return nil, fmt.Errorf("--interface: %w", err)
		}
	}
	if len(preferred) == 0 {
		return nil, fmt.Errorf(`%s: client_interface is not set; write client_interface = "eth0", or pass --interface`, flags.Location())
	}
	c.Bindings[0].Selectors, c.Bindings[0].From = preferred, from
	for i := range c.Bindings {
		c.Bindings[i].FailoverDelay, c.Bindings[i].FailbackDelay = failover, failback
	}
	if flags.StateDir != "" {
		c.StateDir = absolute(".", flags.StateDir)
	}
	c.Registrar.ProxyAddress = c.Proxy.Address
	c.Registrar.Declared, err = declared.resolve(c.Bindings)
	c.ConsulIsOptional = c.Etcd != nil && !hasConsul && c.Proxy.Address == "" && len(c.Registrar.Declared) == 0
	c.warnOfCommas()
	c.warnOfIDs(declared)
	return c, err
}

func (n node) has(key string) bool { return n.child(key).value != nil }

func (n node) requires(key string) error {
	if !n.has(key) {
		return n.errorf("%s is required", key)
	}
	return nil
}

// needs refuses key without other.
func (n node) needs(key, other string) error {
	if n.has(key) && !n.has(other) {
		return n.child(key).errorf("needs %s too", other)
	}
	return nil
}

// excludes refuses key beside other.
func (n node) excludes(key, other string) error {
	if n.has(key) && n.has(other) {
		return n.child(key).errorf("can't be set together with %s", other)
	}
	return nil
}

func (c *Config) addNetwork(given []node) (any, error) {
	if _, isBlock := given[0].value.(object); !isBlock && given[0].key == "interface" {
		return nil, given[0].at.errorf(`network: needs a name, as in network "wan" { ... }`)
	}
	return merged(func(n node) (any, error) {
		switch n.key {
		case binder.Default:
			return nil, n.errorf("this is the name of client_interface's binding; choose another")
		case "":
			return nil, n.errorf("the name must not be empty")
		}
		spec := binder.Spec{Name: n.key}
		_, err := schema{"interface": into(&spec.Selectors, node.selectors)}.read(n)
		c.Bindings = append(c.Bindings, spec)
		return nil, cmp.Or(err, n.requires("interface"))
	})(given)
}

func (c *Config) addHook(n node) (any, error) {
	hook := Hook{Timeout: 30 * time.Second}
	_, err := schema{
		"command": into(&hook.Command, listOf(node.text)),
		"timeout": into(&hook.Timeout, atLeast(time.Millisecond)),
	}.read(n)
	if err == nil && (len(hook.Command) == 0 || hook.Command[0] == "") {
		err = n.child("command").errorf(`must name a program, as in ["systemctl", "reload", "haproxy"]`)
	}
	c.Hooks = append(c.Hooks, hook)
	return nil, err
}

const defaultSocketMode = 0o660

func (c *Config) setProxy(n node) (any, error) {
	proxy, allowRemote := &c.Proxy, false
	proxy.SocketMode = defaultSocketMode
	_, err := schema{
		"listen":       into(&proxy.Address, node.listenAddress),
		"cert_file":    into(&proxy.CertFile, node.path),
		"key_file":     into(&proxy.KeyFile, node.path),
		"ca_file":      into(&proxy.CAFile, node.path),
		"socket_mode":  into(&proxy.SocketMode, node.fileMode),
		"allow_remote": into(&allowRemote, node.boolean),
	}.read(n)
	err = cmp.Or(err, n.requires("listen"), n.needs("cert_file", "key_file"), n.needs("key_file", "cert_file"), n.needs("ca_file", "cert_file"))
	if err == nil && !allowRemote && !isLocal(proxy.Address) {
		err = n.child("listen").errorf("%q is not a loopback address, and the agent would take other hosts' requests for local ones; "+
			"set allow_remote = true if that is meant", proxy.Address)
	}
	return nil, err
}

func (c *Config) setTelemetry(n node) (any, error) {
	c.Telemetry.SocketMode = defaultSocketMode
	_, err := schema{"listen": into(&c.Telemetry.Address, node.listenAddress)}.read(n)
	return nil, cmp.Or(err, n.requires("listen"))
}

// maxSocketPath is what fits in sockaddr_un.
const maxSocketPath = 107

func (n node) listenAddress() (string, error) {
	address, err := n.text()
	if err != nil {
		return "", err
	}
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		if !strings.HasPrefix(path, "/") || len(path) > maxSocketPath {
			return "", n.errorf("a socket needs an absolute path of at most %d bytes, as in unix:///run/readdress/consul.sock", maxSocketPath)
		}
		return address, nil
	}
	_, port, err := net.SplitHostPort(address)
	if err != nil || !isPort(port) {
		return "", n.errorf(`%.80q is neither "host:port", with a port from 1 to 65535, nor "unix:///path"`, address)
	}
	return address, nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

func isLocal(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return strings.HasPrefix(address, "unix://") || host == "localhost" || ip.IsLoopback()
}

// agentAddress does not quote a wrong address, which may hold a password, and drops a query, which may hold a token.
func (c *Config) agentAddress(n node) (string, error) {
	address, err := n.text()
	if before, _, hasQuery := strings.Cut(address, "?"); hasQuery {
		address = before
		c.warn("remove it, and put a token in token_file", "%s: %s: what follows the ? is not used", n.at, n.name)
	}
	if err != nil || address == "" || strings.HasPrefix(address, "unix://") {
		return address, err
	}
	full := address
	if !strings.Contains(address, "://") {
		full = "http://" + address
	}
	u, err := url.Parse(full)
	if err != nil || u.User != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.Port() != "" && !isPort(u.Port()) {
		return "", n.errorf(`must be "host:port", "http://host:port", "https://host:port" or "unix:///path"`)
	}
	return address, nil
}

func (n node) fileMode() (fs.FileMode, error) {
	text, _ := n.value.(string)
	mode, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return 0, n.errorf(`must be permissions in octal and in quotes, such as "0660"`)
	}
	return fs.FileMode(mode), nil
}

func (n node) formerAddress() (netip.Addr, error) {
	text, err := n.text()
	if err != nil {
		return netip.Addr{}, err
	}
	addr, err := netip.ParseAddr(text)
	if addr = addr.Unmap(); err != nil {
		return addr, n.errorf("%.80q is not one IP address; a prefix is not allowed, since it would take in other machines", text)
	} else if !addr.IsGlobalUnicast() || addr.Zone() != "" {
		return addr, n.errorf("%s is not an address that other hosts can reach", addr.WithZone(""))
	}
	return addr, nil
}

// selectors reads one selector, or a list in order of preference.
func (n node) selectors() ([]binder.Selector, error) {
	items, isList := n.value.(list)
	if !isList {
		items = list{n}
	}
	if len(items) == 0 || len(items) > maxSelectors {
		return nil, n.errorf("must have 1 to %d selectors", maxSelectors)
	}
	return readAll(items, func(item node) (binder.Selector, error) {
		text, err := item.text()
		if err != nil {
			return binder.Selector{}, err
		}
		selector, err := parseSelector(text)
		if err != nil {
			return selector, item.errorf("%w", err)
		}
		return selector, nil
	})
}

// ParseSelectors reads selectors that come from the command line.
func ParseSelectors(texts []string) ([]binder.Selector, error) {
	selectors, errs := make([]binder.Selector, len(texts)), make([]error, len(texts))
	for i, text := range texts {
		selectors[i], errs[i] = parseSelector(text)
	}
	return selectors, errors.Join(errs...)
}

// parseSelector checks a template's syntax and functions too, without running it.
func parseSelector(text string) (binder.Selector, error) {
	const longest = 1024
	if len(text) > longest {
		return binder.Selector{}, fmt.Errorf("a selector has at most %d bytes", longest)
	}
	selector, err := binder.ParseSelector(text)
	if err != nil || !selector.IsTemplate() {
		return selector, err
	}
	t := template.New("selector")
	for _, funcs := range []template.FuncMap{sockaddr.SourceFuncs, sockaddr.SortFuncs, sockaddr.FilterFuncs, sockaddr.HelperFuncs} {
		t.Funcs(funcs)
	}
	_, err = t.Parse(text)
	return selector, err
}
