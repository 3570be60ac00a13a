package definition

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/netwatch"
)

// AddressPath is the path of a service's own address.
const AddressPath = "Address"

const sidecarPrefix = "Sidecar."

// A Field is a place in a registration that holds a host.
type Field struct {
	// Path names the field within its service, such as Check[web].HTTP.
	Path string
	// Value is the whole field, and Host the part of it that names the host, without brackets.
	Value, Host string
	// Addr is Host parsed. It is zero for a host name, and for an empty Address.
	Addr netip.Addr
	// Port is 0 where there is none.
	Port uint16
	// MorePorts holds the rest, for a service that has several.
	MorePorts []uint16
	Protocols []netwatch.Protocol
	// NeedsCertificate says that the field is the target of a check that fails unless a TLS certificate names Host.
	NeedsCertificate bool
}

// InSidecar reports a field of the sidecar or of one of its checks.
func (f Field) InSidecar() bool { return strings.HasPrefix(f.Path, sidecarPrefix) }

// Ports returns every port that the field's host is to serve.
func (f Field) Ports() []uint16 {
	return slices.DeleteFunc(append([]uint16{f.Port}, f.MorePorts...), func(port uint16) bool { return port == 0 })
}

// IsAddress reports the address of the service or of its sidecar.
func (f Field) IsAddress() bool { return strings.TrimPrefix(f.Path, sidecarPrefix) == AddressPath }

// Shown returns the field without what may be a secret: a URL's user, password and query.
func (f Field) Shown() string {
	shown, _, hasQuery := strings.Cut(f.Value, "?")
	if scheme, rest, isURL := strings.Cut(shown, "://"); isURL {
		authority, _, _ := strings.Cut(rest, "/")
		if at := strings.LastIndex(authority, "@"); at >= 0 {
			shown = scheme + "://..." + rest[at:]
		}
	}
	if hasQuery {
		shown += "?..."
	}
	return shown
}

// OutlivesRegistration reports a field that stays when its service is registered again without it.
func OutlivesRegistration(path string, withSidecar bool) bool {
	path, inSidecar := strings.CutPrefix(path, sidecarPrefix)
	return strings.HasPrefix(path, "Check[") || inSidecar && !withSidecar
}

// A Placement gives fields, by path, the host that they are to have.
type Placement map[string]string

var (
	tcp = []netwatch.Protocol{netwatch.TCP}
	udp = []netwatch.Protocol{netwatch.UDP}
	// A registration does not say what its port speaks.
	tcpOrUDP = []netwatch.Protocol{netwatch.TCP, netwatch.UDP}

	checkTargets = []struct {
		key       string
		protocols []netwatch.Protocol
	}{{"HTTP", tcp}, {"TCP", tcp}, {"UDP", udp}, {"GRPC", tcp}, {"H2PING", tcp}}
)

// A site is a Field and the means to change it.
type site struct {
	Field
	in   object
	key  string
	host span
}

// Fields returns every field of s that can hold an address, Address first.
func (s Service) Fields() []Field {
	sites := s.sites()
	fields := make([]Field, len(sites))
	for i := range sites {
		fields[i] = sites[i].Field
	}
	return fields
}

// Moved returns s with the given fields on other hosts, and nothing else changed.
func (s Service) Moved(to Placement) Service {
	if len(to) > 0 {
		s = s.clone()
		s.move(to)
	}
	return s
}

func (s Service) move(to Placement) {
	for _, site := range s.sites() {
		if host, ok := to[site.Path]; ok {
			set(site.in, site.key, site.host.replace(site.Value, host))
		}
	}
}

func (s Service) sites() []site {
	sites := s.ownSites("", "")
	if s.Sidecar != nil {
		// A sidecar with no address is given its parent's.
		sites = append(sites, s.Sidecar.ownSites(sidecarPrefix, s.Address())...)
	}
	return sites
}

func (s Service) ownSites(prefix, inherited string) []site {
	sites := make([]site, 0, 3+len(s.Checks)) // Address and its two automatic tags
	add := func(path string, in object, key, value string, host span, protocols []netwatch.Protocol) {
		text := value[host.start:host.end]
		field := Field{Path: prefix + path, Value: value, Host: text, Addr: ParseAddr(text), Port: host.port, Protocols: protocols}
		sites = append(sites, site{field, in, key, host})
	}
	addBare := func(path string, in object, key, value, portKey string) {
		add(path, in, key, value, bareHost(value, uint16(integer(in, portKey))), tcpOrUDP)
	}
	if s.Body != nil {
		addBare(AddressPath, s.Body, "Address", cmp.Or(s.Address(), inherited), "Port")
		sites[0].Port = cmp.Or(sites[0].Port, uint16(defaultPort(s.Body)))
		for _, named := range objects(get[any](s.Body, "Ports")) {
			if port := uint16(integer(named, "Port")); port != sites[0].Port {
				sites[0].MorePorts = append(sites[0].MorePorts, port)
			}
		}
	}
	tagged := get[object](s.Body, "TaggedAddresses")
	for _, tag := range slices.Sorted(maps.Keys(tagged)) {
		if entry, ok := tagged[tag].(object); ok {
			value := get[string](entry, "Address")
			add("TaggedAddresses["+tag+"]", entry, "Address", value, taggedHost(value, uint16(integer(entry, "Port"))), tcpOrUDP)
		}
	}
	proxy := get[object](s.Body, "Proxy")
	if value := get[string](proxy, "LocalServiceAddress"); value != "" {
		addBare("Proxy.LocalServiceAddress", proxy, "LocalServiceAddress", value, "LocalServicePort")
	}
	for _, c := range s.Checks {
		for _, target := range checkTargets {
			if value := get[string](c.Body, target.key); value != "" {
				add("Check["+c.ID+"]."+target.key, c.Body, target.key, value, targetHost(value, 0), target.protocols)
				sites[len(sites)-1].NeedsCertificate = c.verifiesHost(target.key)
			}
		}
	}
	return sites
}

// verifiesHost reports a check that uses TLS, and compares the certificate with the host in the target of this key.
func (c Check) verifiesHost(key string) bool {
	usesTLS := get[bool](c.Body, key+"UseTLS")
	switch key {
	case "HTTP":
		usesTLS = strings.HasPrefix(strings.ToLower(get[string](c.Body, key)), "https://")
	case "H2PING":
		usesTLS = get[any](c.Body, "H2PingUseTLS") != false // unlike the others, it is on by default
	}
	return usesTLS && !get[bool](c.Body, "TLSSkipVerify") && get[string](c.Body, "TLSServerName") == ""
}

// ParseAddr reads any spelling of an address into one comparable value. It is zero for anything else.
func ParseAddr(host string) netip.Addr {
	addr, _ := netip.ParseAddr(host)
	return addr.Unmap()
}

// automaticTags are the tagged addresses that the agent fills in from Address.
var automaticTags = []string{"lan_ipv4", "wan_ipv4", "lan_ipv6", "wan_ipv6"}

// Show changes, in place, a service as the agent lists it: each field gets the
// host that the function returns. It reports whether anything changed.
func Show(listed Body, asSidecar bool, host func(Field) string) (changed bool) {
	prefix := ""
	if asSidecar {
		prefix = sidecarPrefix
	}
	for _, site := range (Service{Body: listed}).ownSites(prefix, "") {
		if shown := host(site.Field); shown != site.Host {
			set(site.in, site.key, site.host.replace(site.Value, shown))
			changed = true
		}
	}
	// A service with no address has no automatic tags.
	maps.DeleteFunc(get[object](listed, "TaggedAddresses"), func(tag string, entry any) bool {
		o, _ := entry.(object)
		return changed && slices.Contains(automaticTags, tag) && get[string](o, "Address") == ""
	})
	return changed
}

// ShowOutdated changes, in place, a service as the agent lists it, so that an owner finds it in need of repair.
func ShowOutdated(listed Body) {
	meta := object{"readdress": "register this service again"}
	maps.Copy(meta, get[object](listed, "Meta"))
	set(listed, "Meta", meta)
}

// MovedLike returns s with each address replaced that differs between two forms of the same service.
func (s Service) MovedLike(before, after Service) Service {
	was, successors := map[string]netip.Addr{}, map[netip.Addr]string{}
	for _, f := range before.Fields() {
		was[f.Path] = f.Addr
	}
	for _, f := range after.Fields() {
		if old, isOld := was[f.Path]; isOld && old != f.Addr {
			successors[old] = f.Host
		}
	}
	to := Placement{}
	for _, f := range s.Fields() {
		if host, moves := successors[f.Addr]; moves && (f.Addr.IsValid() || f.Value == "") {
			to[f.Path] = host
		}
	}
	return s.Moved(to)
}
