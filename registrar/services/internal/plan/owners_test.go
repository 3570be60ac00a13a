package plan

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/netwatch"
)

func TestAnOwnerIsGivenInToOnlyWhereThatCutsNobodyOff(t *testing.T) {
	for name, c := range map[string]struct {
		followed, answers, oldWorks bool
		contested                   string
	}{
		"the old address works": {followed: true, answers: true, oldWorks: true, contested: "proxy"},
		"it followed before":    {followed: true},
		"its port answers here": {answers: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			if !c.answers {
				w.listening = nil
			}
			if c.followed {
				w.register(w.web("web", oldIP))
			}
			if w.swap(); !c.oldWorks {
				w.loseOldAddress()
			}
			for range 2 * maxReverts {
				w.register(w.web("web", oldIP))
				w.write(nil)
				w.wait(repairPause)
				w.restart()
			}

			if c.contested != "" {
				require.Empty(t, w.round().Due())
				require.Equal(t, Contested, w.status("web").State)
				require.Contains(t, w.status("web").Reason, c.contested)
				return
			}
			require.Equal(t, []string{"reverting"}, codes(w.warnings()))
			require.Equal(t, newIP, w.status("web").Address)
			require.Contains(t, w.status("web").Reason, "proxy")
		})
	}
}

func TestADeadAddressIsRepairedOnceASecondHoweverOftenItComesBack(t *testing.T) {
	w := newWorld(t)
	w.register(w.web("web", oldIP))
	w.swap()
	w.loseOldAddress()
	for range 10 {
		w.write(nil)
		require.Equal(t, newIP, w.Agent.Services["web"].Address())
		w.register(w.web("web", oldIP))
		result := w.round()
		require.Empty(t, result.Due())
		require.Equal(t, w.Now.Add(time.Second), result.Next)
		w.wait(time.Second)
	}
}

func TestAnAddressThatLeavesWithNoBindingIsAProblem(t *testing.T) {
	const other = "198.51.100.99"
	for name, c := range map[string]struct {
		prefix  string
		exclude []string
		problem bool
	}{
		"an ordinary one":   {prefix: other + "/24", problem: true},
		"excluded":          {prefix: other + "/24", exclude: []string{"web"}},
		"a floating one":    {prefix: other + "/32"},
		"another machine's": {prefix: "198.51.100.98/24"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			eth1, added := &w.Host.Network.Links[1], netwatch.Address{Prefix: netip.MustParsePrefix(c.prefix), Global: true}
			eth1.Addresses, w.Settings.Exclude = append(eth1.Addresses, added), c.exclude
			w.register(w.web("web", other))
			require.Empty(t, w.harm())
			eth1.Addresses = []netwatch.Address{added} // alone, nothing shows that it floats
			w.round()
			w.restart()

			eth1.Addresses = nil
			w.deregister("web") // for a moment, as while the agent reloads
			w.round()
			w.register(w.web("web", other))

			problems := w.harm()
			if !c.problem {
				require.Empty(t, problems)
				require.Equal(t, Ignored, w.status("web").State)
				return
			}
			require.Equal(t, []string{"address_gone"}, codes(problems))
			require.Equal(t, Failed, w.status("web").State)
			w.from = []netip.Addr{ip(other)}
			w.bind("eth0")
			w.write(nil)
			require.Empty(t, w.harm())
			require.Equal(t, oldIP, w.status("web").Address)
		})
	}
}

func TestTheCommandThatRemovesADuplicateIsSafeToPaste(t *testing.T) {
	w := newWorld(t)
	w.register(w.web("it's; old", oldIP))
	w.register(w.web("twin", oldIP, `"Tags": ["admin"]`))
	w.swap()
	w.write(nil)
	require.Empty(t, w.warnings(), "two that were moved together are meant to be two")
	w.deregister("twin")

	w.register(w.web("new", newIP))

	warnings := w.warnings()
	require.Equal(t, []string{"duplicate"}, codes(warnings))
	require.Equal(t, "run `consul services deregister -id='it'\\''s; old'`", warnings[0].Cure)
}

func TestACheckThatStillNamesTheOldAddressIsAProblemOnceItHasHadTimeToRun(t *testing.T) {
	w := newWorld(t)
	w.register(w.web("web", oldIP))
	w.Agent.Checks["web"][0].Output = "HTTP GET http://" + oldIP + "/: 200 OK Output: "
	w.swap()
	w.write(nil)
	w.round()

	w.wait(19 * time.Second)
	require.Empty(t, w.harm())
	w.wait(time.Second)
	require.Equal(t, []string{"check_stale"}, codes(w.harm()))
	w.Agent.Checks["web"][0].Output = "HTTP GET http://" + newIP + "/: 200 OK Output: you were " + oldIP
	require.Empty(t, w.harm())
}

func TestANewServiceOnALostAddressMovesOnlyIfItIsThisHosts(t *testing.T) {
	for name, c := range map[string]struct {
		here, elsewhere, listed, moves bool
	}{
		"it answers here alone":       {here: true, moves: true},
		"the next holder answers":     {here: true, elsewhere: true},
		"nothing answers":             {},
		"follow.from has the address": {elsewhere: true, listed: true, moves: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			if c.listed {
				w.from = []netip.Addr{ip(oldIP)}
			}
			if !c.here {
				w.listening = nil
			}
			if c.elsewhere {
				w.elsewhere = []string{oldIP + ":80"}
			}
			w.swap()
			w.loseOldAddress()
			w.wait(time.Second)
			w.round()

			w.register(w.web("web", oldIP))
			w.write(nil)
			w.restart()
			w.write(nil)

			require.Equal(t, c.moves, w.Agent.Services["web"].Address() == newIP)
			require.Equal(t, !c.moves, slices.Contains(codes(w.warnings()), "next_holder"))
		})
	}
}
