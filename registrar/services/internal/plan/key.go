package plan

import (
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// A Key names what is moved as one: a service with its sidecar, or a check of the node.
type Key string

// ServiceKey returns the key of a service.
func ServiceKey(id string) Key { return Key("service:" + id) }

// CheckKey returns the key of a check.
func CheckKey(id string) Key { return Key("check:" + id) }

// ID returns the ID that Consul knows.
func (k Key) ID() string {
	_, id, _ := strings.Cut(string(k), ":")
	return id
}

// IsCheck tells a check from a service.
func (k Key) IsCheck() bool { return strings.HasPrefix(string(k), "check:") }

// IsValid reports a key that one of the two constructors could have made.
func (k Key) IsValid() bool { return k.IsCheck() || k == ServiceKey(k.ID()) }

// Family is the same for a service and for whatever may be its sidecar.
func (k Key) Family() Key { return Key(strings.TrimSuffix(string(k), definition.SidecarSuffix)) }
