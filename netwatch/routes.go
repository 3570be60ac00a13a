package netwatch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// attrNexthopID is RTA_NH_ID.
	attrNexthopID = 30
	// tick is the unit of a route's lifetime, USER_HZ.
	tick = 10 * time.Millisecond
	// expiredRecheck is how often an expired route is looked at until the kernel
	// removes it. A router's next advertisement revives it without an event.
	expiredRecheck = time.Second
)

// A route is a default route of the main table.
type route struct {
	family uint8
	metric uint32
	links  []int
	// nexthop is the ID of its nexthop object, if it uses one.
	nexthop uint32
	// lifetime is 0 for a route that never expires, and negative once it has.
	lifetime time.Duration
}

// readDefaultRoutes returns Snapshot.DefaultRoutes, and how soon they may change without an event, or 0.
func readDefaultRoutes() (links []int, recheck time.Duration, err error) {
	routes, err := dumpDefaultRoutes()
	if err != nil {
		return nil, 0, err
	}
	var nexthops map[uint32][]int
	if slices.ContainsFunc(routes, func(r route) bool { return r.nexthop != 0 }) {
		if nexthops, err = dumpNexthops(); err != nil {
			return nil, 0, err
		}
	}
	slices.SortStableFunc(routes, func(a, b route) int {
		return cmp.Or(cmp.Compare(a.family, b.family), cmp.Compare(a.metric, b.metric))
	})
	within := func(d time.Duration) { recheck = min(cmp.Or(recheck, d), d) }
	for _, r := range routes {
		if r.lifetime < 0 {
			within(expiredRecheck)
			continue
		}
		if r.lifetime > 0 {
			within(r.lifetime + 5*tick) // within a tick of its end, a lifetime reads as 0
		}
		if r.nexthop != 0 {
			r.links = nexthops[r.nexthop]
		}
		links = append(links, r.links...)
	}
	return links, recheck, nil
}

// dumpDefaultRoutes is netlink.RouteList with nexthop objects and lifetimes.
func dumpDefaultRoutes() (routes []route, err error) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		req := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
		req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: family}})
		dumpErr := req.ExecuteIter(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE, func(m []byte) bool {
			header := nl.DeserializeRtMsg(m)
			isDefault := header.Dst_len == 0 && header.Table == unix.RT_TABLE_MAIN && header.Type == unix.RTN_UNICAST
			// A kernel without IPv6 answers with the routes of every family.
			if isDefault && header.Family == family && header.Flags&unix.RTM_F_CLONED == 0 {
				var r route
				r, err = parseRoute(family, m[header.Len():])
				routes = append(routes, r)
			}
			return err == nil
		})
		if err := errors.Join(dumpErr, err); err != nil {
			return nil, err
		}
	}
	return routes, nil
}

func parseRoute(family uint8, payload []byte) (route, error) {
	attrs, err := attributes(payload)
	r := route{family: family, metric: number(attrs[unix.RTA_PRIORITY]), nexthop: number(attrs[attrNexthopID])}
	if link := number(attrs[unix.RTA_OIF]); link != 0 {
		r.links = append(r.links, int(link))
	}
	for hops := attrs[unix.RTA_MULTIPATH]; len(hops) >= unix.SizeofRtNexthop; {
		hop := nl.DeserializeRtNexthop(hops)
		r.links = append(r.links, int(hop.Ifindex))
		hops = hops[min(max(int(hop.RtNexthop.Len), unix.SizeofRtNexthop), len(hops)):]
	}
	const expiresAt = 8 // in struct rta_cacheinfo
	if info := attrs[unix.RTA_CACHEINFO]; len(info) > expiresAt {
		r.lifetime = time.Duration(int32(number(info[expiresAt:]))) * tick
	}
	return r, err
}

// dumpNexthops returns the links of each nexthop object and group, by ID.
func dumpNexthops() (map[uint32][]int, error) {
	req := nl.NewNetlinkRequest(unix.RTM_GETNEXTHOP, unix.NLM_F_DUMP)
	req.AddRawData(make([]byte, binary.Size(unix.Nhmsg{})))
	messages, err := req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEXTHOP)
	if err != nil {
		return nil, err
	}
	links, groups := map[uint32][]int{}, map[uint32][]byte{}
	for _, m := range messages {
		attrs, err := attributes(m[binary.Size(unix.Nhmsg{}):])
		if err != nil {
			return nil, err
		}
		if id := number(attrs[unix.NHA_ID]); attrs[unix.NHA_OIF] != nil {
			links[id] = []int{int(number(attrs[unix.NHA_OIF]))}
		} else {
			groups[id] = attrs[unix.NHA_GROUP]
		}
	}
	for id, members := range groups { // a group can't hold a group
		for member := range slices.Chunk(members, binary.Size(unix.NexthopGrp{})) {
			links[id] = append(links[id], links[number(member)]...)
		}
	}
	return links, nil
}
