package addressfile

import (
	"maps"
	"net/netip"
	"slices"
)

// An agent that is not told an address finds one by itself. These functions spell that out as templates, so that it is judged like any other.

// WithConsulsDefaults returns own with what Consul does for a key that is not set, and p as it applies to that.
func (h Host) WithConsulsDefaults(own Own, p Placement) (Own, Placement) {
	const advertise, bind = "advertise_addr", "bind_addr"
	if _, isSet := own[advertise]; isSet {
		return own, p
	}
	own, p.Wanted = maps.Clone(own), maps.Clone(p.Wanted)
	if h.isWildcard(own, bind) {
		own[advertise] = Setting{Value: "{{ GetPrivateIPs }}"} // it refuses to start unless there is exactly one
	} else if len(p.Wanted[advertise]) > 0 {
		p.Wanted[bind] = p.Wanted[advertise]
	}
	return own, p
}

// WithNomadsDefaults returns own with what Nomad does for a key that is not set.
func (h Host) WithNomadsDefaults(own Own) Own {
	own = maps.Clone(own)
	if _, isSet := own[NetworkInterface]; !isSet {
		own[NetworkInterface] = Setting{Value: `{{ GetDefaultInterfaces | limit 1 | attr "name" }}`}
	}
	for _, port := range []string{"http", "rpc", "serf"} {
		bind := "addresses." + port
		if _, isSet := own[bind]; !isSet {
			bind = "bind_addr"
		}
		if _, isSet := own["advertise."+port]; !isSet && h.isWildcard(own, bind) {
			own["advertise."+port] = Setting{Value: "{{ GetPrivateIP }}"}
		}
	}
	return own
}

func (h Host) isWildcard(own Own, key string) bool {
	setting, isSet := own[key]
	return !isSet || slices.ContainsFunc(addressesIn(h.words(setting)), netip.Addr.IsUnspecified)
}
