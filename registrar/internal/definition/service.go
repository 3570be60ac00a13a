// Package definition is the one place that knows what a Consul registration
// looks like and which of its fields hold an address. It keeps the fields that
// it does not know. Its values are immutable: every change returns a copy.
package definition

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// SidecarSuffix turns a service's ID into that of its sidecar.
const SidecarSuffix = "-sidecar-proxy"

// A Service is a registration together with its checks and sidecar.
// With a nil Body it is only checks, as those of the node are.
type Service struct {
	ID    string `json:"id"`
	Token string `json:"token,omitempty"`
	// Body is the registration, less its checks and sidecar.
	Body    Body     `json:"body,omitzero"`
	Checks  []Check  `json:"checks,omitempty"`
	Sidecar *Service `json:"sidecar,omitempty"`
}

// A Check is a health check's full definition.
type Check struct {
	ID string `json:"id"`
	// ServiceID is empty for a check of the node.
	ServiceID string `json:"service_id,omitempty"`
	Token     string `json:"token,omitempty"`
	// Body is the definition, less the two IDs.
	Body Body `json:"body"`
}

// A Body is a JSON object in the spelling of Consul's API.
type Body map[string]any

// UnmarshalJSON keeps numbers exact.
func (b *Body) UnmarshalJSON(raw []byte) (err error) {
	*b, err = decode(raw)
	return err
}

// IsWhole reports whether s, read back from JSON, has every body that it must.
func (s Service) IsWhole() bool {
	return (s.Sidecar == nil || s.Sidecar.Body != nil && s.Sidecar.Sidecar == nil) &&
		!slices.ContainsFunc(s.AllChecks(), func(c Check) bool { return c.Body == nil })
}

// Name returns the service's name.
func (s Service) Name() string { return get[string](s.Body, "Name") }

// Address returns the service's address as it is spelled.
func (s Service) Address() string { return get[string](s.Body, "Address") }

// Namespace returns the namespace that the body names, if any.
func (s Service) Namespace() string { return get[string](s.Body, "Namespace") }

// Meta returns the service's metadata.
func (s Service) Meta() map[string]string {
	meta := map[string]string{}
	for key, value := range get[object](s.Body, "Meta") {
		meta[key], _ = value.(string)
	}
	return meta
}

// IsProxy reports a Connect proxy or a gateway.
func (s Service) IsProxy() bool { return get[string](s.Body, "Kind") != "" }

// TagsAreExternal reports that the catalog, not the agent, has the last word on the tags.
func (s Service) TagsAreExternal() bool { return get[bool](s.Body, "EnableTagOverride") }

// Tags returns the service's tags.
func (s Service) Tags() (tags []string) {
	for _, tag := range get[[]any](s.Body, "Tags") {
		if text, ok := tag.(string); ok {
			tags = append(tags, text)
		}
	}
	return tags
}

// InheritsAddress reports a service that Consul serves with its node's address.
func (s Service) InheritsAddress() bool {
	return s.Body != nil && s.Address() == "" && get[string](s.Body, "SocketPath") == ""
}

// Parent returns the ID of the service that s looks like the sidecar of.
func (s Service) Parent() (id string, ok bool) {
	id, ok = strings.CutSuffix(s.ID, SidecarSuffix)
	return id, ok && get[string](get[object](s.Body, "Proxy"), "DestinationServiceID") == id
}

// Parts returns s and then its sidecar, if it has one.
func (s Service) Parts() []Service {
	if s.Sidecar == nil {
		return []Service{s}
	}
	return []Service{s, *s.Sidecar}
}

// AllChecks returns the checks of s and of its sidecar.
func (s Service) AllChecks() []Check {
	if s.Sidecar == nil {
		return s.Checks
	}
	return slices.Concat(s.Checks, s.Sidecar.Checks)
}

// Check finds a check of s or of its sidecar.
func (s Service) Check(id string) (Check, bool) {
	all := s.AllChecks()
	if at := slices.IndexFunc(all, func(c Check) bool { return c.ID == id }); at >= 0 {
		return all[at], true
	}
	return Check{}, false
}

// With returns s with each of checks added to the part that it belongs to, unless s has one of that ID.
func (s Service) With(checks ...Check) Service {
	s.Checks = slices.Clip(s.Checks)
	for _, c := range checks {
		if _, has := s.Check(c.ID); !has && c.ServiceID == s.ID {
			s.Checks = append(s.Checks, c)
		}
	}
	if s.Sidecar != nil {
		s.Sidecar = new(s.Sidecar.With(checks...))
	}
	return s
}

// Without returns s less the checks for which drop is true.
func (s Service) Without(drop func(Check) bool) Service {
	s.Checks = slices.DeleteFunc(slices.Clone(s.Checks), drop)
	if s.Sidecar != nil {
		s.Sidecar = new(s.Sidecar.Without(drop))
	}
	return s
}

// WithChecks returns s with each check, its sidecar's too, replaced by what change returns.
func (s Service) WithChecks(change func(Check) Check) Service {
	s.Checks = slices.Clone(s.Checks)
	for i, c := range s.Checks {
		s.Checks[i] = change(c)
	}
	if s.Sidecar != nil {
		s.Sidecar = new(s.Sidecar.WithChecks(change))
	}
	return s
}

// WithTags returns s with other tags.
func (s Service) WithTags(tags []string) Service {
	list := make([]any, len(tags))
	for i, tag := range tags {
		list[i] = tag
	}
	s.Body = maps.Clone(s.Body)
	set(s.Body, "Tags", list)
	return s
}

// WithToken gives token to every part and check that has none of its own.
func (s Service) WithToken(token string) Service {
	s.Token = cmp.Or(s.Token, token)
	s.Checks = slices.Clone(s.Checks)
	for i := range s.Checks {
		s.Checks[i].Token = cmp.Or(s.Checks[i].Token, s.Token)
	}
	if s.Sidecar != nil {
		s.Sidecar = new(s.Sidecar.WithToken(s.Token))
	}
	return s
}

// WithSidecarPort gives the sidecar the port that the agent chose for it, unless it names one.
func (s Service) WithSidecarPort(live Service) Service {
	if s.Sidecar == nil || live.Sidecar == nil || integer(s.Sidecar.Body, "Port") != 0 {
		return s
	}
	sidecar := *s.Sidecar
	sidecar.Body = maps.Clone(sidecar.Body)
	set(sidecar.Body, "Port", get[json.Number](live.Sidecar.Body, "Port"))
	s.Sidecar = &sidecar
	return s
}

func (s Service) clone() Service {
	if s.Body != nil {
		s.Body = deepCopy[object](s.Body)
	}
	s.Checks = slices.Clone(s.Checks)
	for i := range s.Checks {
		s.Checks[i].Body = deepCopy[object](s.Checks[i].Body)
	}
	if s.Sidecar != nil {
		s.Sidecar = new(s.Sidecar.clone())
	}
	return s
}

// IsTTL reports a check whose deadline restarts whenever it is registered.
func (c Check) IsTTL() bool { return duration(c.Body, "TTL") != 0 }

// IsScript reports a check that runs a command, which an agent may take from its own files only.
func (c Check) IsScript() bool {
	return len(get[[]any](c.Body, "ScriptArgs"))+len(get[[]any](c.Body, "Args")) > 0
}

// Type returns the kind of check, as the agent lists it.
func (c Check) Type() string {
	for _, target := range checkTargets {
		if get[string](c.Body, target.key) != "" {
			return strings.ToLower(target.key)
		}
	}
	switch {
	case c.IsTTL():
		return "ttl"
	case get[string](c.Body, "DockerContainerID") != "":
		return "docker"
	case c.IsScript():
		return "script"
	case get[string](c.Body, "OSService") != "":
		return "os_service"
	default:
		return "alias"
	}
}

// WithStatus returns c with another initial status.
func (c Check) WithStatus(status string) Check {
	c.Body = maps.Clone(c.Body)
	set(c.Body, "Status", status)
	return c
}

// Alone returns a Service that is only c.
func (c Check) Alone() Service { return Service{ID: c.ServiceID, Checks: []Check{c}} }

// IsMaintenance reports the ID of a check that stands for service or node maintenance.
func IsMaintenance(checkID string) bool {
	return checkID == "_node_maintenance" || strings.HasPrefix(checkID, "_service_maintenance:")
}

// IsDefined reports the ID of a check that an owner has defined: it is neither maintenance nor a barrier.
func IsDefined(checkID string) bool { return !IsMaintenance(checkID) && !IsBarrier(checkID) }

// BarrierPrefix begins the ID of each critical check by which readdress itself keeps clients from a service.
const BarrierPrefix = "_readdress:"

// IsBarrier reports the ID of such a check. It is no part of its service's definition, and the service's owner never sees it.
func IsBarrier(checkID string) bool { return strings.HasPrefix(checkID, BarrierPrefix) }
