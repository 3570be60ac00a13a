package definition

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Describes reports whether live, as the agent lists it, is what registering s
// would give. It looks only at what the API shows of a service itself.
func (s Service) Describes(live Service) bool {
	a, b := object(s.Body), object(live.Body)
	for _, key := range []string{"Name", "Kind", "Address", "Port", "SocketPath", "Meta", "EnableTagOverride"} {
		if !same(get[any](a, key), get[any](b, key)) {
			return false
		}
	}
	return (s.TagsAreExternal() || same(get[any](a, "Tags"), get[any](b, "Tags"))) &&
		maps.Equal(namedPorts(a), namedPorts(b)) && weights(a) == weights(b) && sameTagged(get[object](a, "TaggedAddresses"), get[object](b, "TaggedAddresses"))
}

func same(a, b any) bool { return isZero(a) && isZero(b) || reflect.DeepEqual(a, b) }

func namedPorts(body object) map[string]int64 {
	ports := map[string]int64{}
	for _, named := range objects(get[any](body, "Ports")) {
		ports[get[string](named, "Name")] = integer(named, "Port")
	}
	return ports
}

// defaultPort returns the default one of a service's named ports, or 0.
func defaultPort(body object) int64 {
	for _, named := range objects(get[any](body, "Ports")) {
		if get[bool](named, "Default") {
			return integer(named, "Port")
		}
	}
	return 0
}

func weights(body object) [2]int64 {
	w := get[object](body, "Weights")
	if w == nil {
		return [2]int64{1, 1}
	}
	return [2]int64{max(integer(w, "Passing"), 1), integer(w, "Warning")}
}

func sameTagged(given, live object) bool {
	for tag := range live {
		// The servers add tags such as consul-virtual, which the agent lists but does not store.
		if _, ok := given[tag]; !ok && !slices.Contains(automaticTags, tag) && !strings.HasPrefix(tag, "consul-") {
			return false
		}
	}
	for tag := range given {
		a, _ := given[tag].(object)
		b, _ := live[tag].(object)
		if get[string](a, "Address") != get[string](b, "Address") || integer(a, "Port") != integer(b, "Port") {
			return false
		}
	}
	return true
}

// Equal reports whether s and other are the same in every part.
func (s Service) Equal(other Service) bool {
	return s.SameBody(other) && slices.EqualFunc(s.Checks, other.Checks, Check.Equal) &&
		(s.Sidecar == nil) == (other.Sidecar == nil) && (s.Sidecar == nil || s.Sidecar.Equal(*other.Sidecar))
}

// SameBody is Equal without the checks and the sidecar.
func (s Service) SameBody(other Service) bool {
	return s.ID == other.ID && s.Token == other.Token && same(object(s.Body), object(other.Body))
}

// Equal reports whether c and other are the same, spelling included.
func (c Check) Equal(other Check) bool {
	return c.ID == other.ID && c.ServiceID == other.ServiceID && c.Token == other.Token && reflect.DeepEqual(c.Body, other.Body)
}

// Resembles reports whether two checks, however they are spelled, have the same target or the same TTL.
func (c Check) Resembles(other Check) bool {
	for _, target := range checkTargets {
		if get[string](c.Body, target.key) != get[string](other.Body, target.key) {
			return false
		}
	}
	return duration(c.Body, "TTL") == duration(other.Body, "TTL")
}

// duration reads a field that the API takes as text and the agent stores as nanoseconds.
func duration(o object, name string) time.Duration {
	if d, err := time.ParseDuration(get[string](o, name)); err == nil {
		return d
	}
	return time.Duration(integer(o, name))
}

// Following returns s with the addresses of live in every field that both have.
func (s Service) Following(live Service) Service {
	hosts := Placement{}
	for _, f := range live.Fields() {
		hosts[f.Path] = f.Host
	}
	own := Placement{}
	for _, f := range s.Fields() {
		own[f.Path] = f.Host
	}
	maps.DeleteFunc(hosts, func(path, host string) bool {
		mine, has := own[path]
		return !has || mine == host
	})
	return s.Moved(hosts).WithSidecarPort(live)
}
