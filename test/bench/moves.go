package main

import (
	"cmp"
	"fmt"
	"net"
	"slices"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/readdress/readdress/test/internal/lab"
)

// A heat is every contender's moves of the same number of services.
type heat struct {
	size                            int
	floor, adopted, proxied, script series
	atOnce                          int // the floor's best concurrency
	// How many bytes readdress grew by, from no service to its peak.
	adoptedGrowth, proxiedGrowth int
}

// slicedFrom is the number of services from which a move takes seconds.
const slicedFrom = 1000

// heat runs the floor at each of the concurrencies, and keeps the best. A sliced one takes only the first.
func (b *bench) heat(size, rounds int, concurrencies ...int) heat {
	bare, adopted, proxied, script := b.newSite(size), b.adopted(size), b.proxied(size), b.script(size)
	for _, s := range []*site{bare, adopted.site, proxied.site, script.site} {
		defer s.close()
	}
	bare.register(lab.ConsulHTTP, bare.definitions(), 8)
	contenders := []contender{adopted, proxied, script}
	for _, atOnce := range concurrencies {
		contenders = append(contenders, floor{bare, atOnce})
	}
	var results []series
	if size < slicedFrom {
		results = race(rounds, contenders...)
	} else {
		results = slices.Insert(raceInSlices(rounds, adopted, proxied, floor{bare, concurrencies[0]}), 2, race(rounds, script)[0])
	}

	h := heat{
		size: size, adopted: results[0], proxied: results[1], script: results[2],
		adoptedGrowth: adopted.daemon.PeakResident() - adopted.empty,
		proxiedGrowth: proxied.daemon.PeakResident() - proxied.empty,
	}
	floors := results[3:]
	h.floor = slices.MinFunc(floors, func(a, b series) int { return cmp.Compare(a.median(shown), b.median(shown)) })
	h.atOnce = concurrencies[slices.IndexFunc(floors, func(s series) bool { return slices.Equal(s, h.floor) })]
	b.report.heats = append(b.report.heats, h)
	return h
}

// followers yields the two ways in which readdress took part.
func (h heat) followers(yield func(kind string, moves series) bool) {
	_ = yield("adopted", h.adopted) && yield("proxied", h.proxied)
}

func (b *bench) one() {
	h := b.heat(1, 41, 1)
	for kind, moves := range h.followers {
		b.report.times("1 service, "+kind+": against the floor", moves.median(shown), h.floor.median(shown), 2)
		b.report.times("1 service, "+kind+": against the script", moves.median(shown), h.script.median(shown), 1)
	}
}

func (b *bench) many() {
	b.heat(10, 9, 1, 4, 10)
	hundred := b.heat(100, 9, 1, 2, 4, 16)
	thousand := b.heat(slicedFrom, 5, hundred.atOnce)
	for _, h := range []heat{hundred, thousand} {
		for kind, moves := range h.followers {
			what := fmt.Sprintf("%d services, %s: ", h.size, kind)
			b.report.times(what+"against the floor", moves.median(shown), h.floor.median(shown), 1.15)
			b.report.ratio(what+"writes against services", "%.0f", float64(moves.mostWrites()), float64(h.size), 1)
		}
	}
	for kind, moves := range thousand.followers {
		var ratios []float64
		for round, move := range moves {
			ratios = append(ratios, float64(move.shown)/float64(thousand.floor[round].shown))
		}
		b.report.amount("1000 services, "+kind+": the ratio's range over the rounds", "%.2f", slices.Max(ratios)-slices.Min(ratios), noTarget)
	}
	const each = " for each service, 1000 against 100"
	b.report.times("adopted: CPU"+each, thousand.adopted.median(cpu)/1000, hundred.adopted.median(cpu)/100, 1)
	b.report.times("proxied: CPU"+each, thousand.proxied.median(cpu)/1000, hundred.proxied.median(cpu)/100, 1)
	b.report.ratio("adopted: memory"+each, "%.1f kB", float64(thousand.adoptedGrowth)/1000e3, float64(hundred.adoptedGrowth)/100e3, 1)
	b.report.ratio("proxied: memory"+each, "%.1f kB", float64(thousand.proxiedGrowth)/1000e3, float64(hundred.proxiedGrowth)/100e3, 1)
}

// links moves a single service, in whose time the cost of other links shows most.
func (b *bench) links() {
	plain, crowded := b.adopted(1), b.adopted(1)
	defer plain.close()
	defer crowded.close()
	crowded.Sysctl("net/ipv6/conf/default/disable_ipv6", "1") // or the links would spend the run on neighbour discovery
	for pair := range 1000 {
		ends := []string{fmt.Sprintf("veth%da", pair), fmt.Sprintf("veth%db", pair)}
		require.NoError(b, crowded.Netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: ends[0]}, PeerName: ends[1]}))
		for side, name := range ends {
			link, err := crowded.Netlink.LinkByName(name)
			require.NoError(b, err)
			address := &net.IPNet{IP: net.IPv4(172, byte(16+side), byte(pair>>8), byte(pair)), Mask: net.CIDRMask(32, 32)}
			require.NoError(b, crowded.Netlink.AddrAdd(link, &netlink.Addr{IPNet: address}))
			require.NoError(b, crowded.Netlink.LinkSetUp(link))
		}
	}
	results := race(41, crowded, plain)
	b.report.times("1 service: with 2000 other links against none", results[0].median(shown), results[1].median(shown), 1.5)
}
