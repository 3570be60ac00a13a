package addressfile

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/problem"
)

// Needed returns the keys that the file overrides. With foresee, it adds those that it would have to after any change of address.
func (own Own) Needed(file File, p Placement, foresee bool) []string {
	keys := slices.Collect(maps.Keys(file.Overrides))
	for key, literals := range own.Literals() {
		if foresee && slices.ContainsFunc(literals, func(addr netip.Addr) bool { return slices.Contains(p.Wanted[key], addr) }) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Obstacles returns what would keep the agent from starting in its place, though the file were written to path.
func (h Host) Obstacles(own Own, file File, p Placement, path string, foresee bool) (obstacles []problem.Problem) {
	for _, key := range own.Needed(file, p, foresee) {
		switch setting := own[key]; {
		case setting.IsFlag:
			obstacles = append(obstacles, problem.FixedByFlag.With(setting.Source, setting.Value, key))
		case path == "":
			obstacles = append(obstacles, problem.NoConfigFolder.With(key))
		case setting.IsLate:
			obstacles = append(obstacles, problem.FixedByLaterFile.With(setting.Source, key, path))
		}
	}

	for _, key := range slices.Sorted(maps.Keys(own)) {
		_, isOverridden := file.Overrides[key]
		if fault := h.fault(key, own[key]); fault != "" && !isOverridden && isListener(key) && own[key] != Unreadable {
			obstacles = append(obstacles, problem.CannotStart.With(fault))
		}
	}

	if allowed := own[AllowedCIDRs]; allowed.Value != "" && len(p.Wanted["advertise_addr"]) > 0 {
		isAllowed := slices.ContainsFunc(strings.Fields(allowed.Value), func(word string) bool {
			prefix, _ := netip.ParsePrefix(word)
			return prefix.Contains(p.Wanted["advertise_addr"][0])
		})
		if foresee || !isAllowed {
			obstacles = append(obstacles, problem.OutsideAllowedCIDRs.With(allowed.Value, allowed.Source))
		}
	}
	return obstacles
}

// Faults says where the agent's own config names an address that the host lacks. It is empty if it does not.
func (h Host) Faults(own Own) string {
	var faults []string
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if fault := h.fault(key, own[key]); fault != "" && own[key].Source != "" {
			faults = append(faults, fault)
		}
	}
	return strings.Join(faults, "; ")
}

func (h Host) fault(key string, setting Setting) string {
	if !holdsAddresses.MatchString(key) || setting.Value == "" {
		return ""
	}
	words := h.words(setting)
	if len(words) == 0 {
		return fmt.Sprintf("%s in %s finds no address", key, setting.Source)
	}
	isUsable := func(a netwatch.Address) bool { return a.Global || a.Prefix.Addr().IsLoopback() }
	if key == NetworkInterface && !slices.ContainsFunc(h.Network.LinkNamed(words[0]).Addresses, isUsable) {
		return fmt.Sprintf("%s in %s is %s, which has no address", key, setting.Source, words[0])
	}
	for _, addr := range addressesIn(words) {
		if addr.IsGlobalUnicast() && !h.Network.Has(addr) {
			return fmt.Sprintf("%s in %s is %s, which is not on this host", key, setting.Source, addr)
		}
	}
	return ""
}
