package plan

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/follow"
)

func TestAServiceThatAMoveCutsOffIsAProblemUntilItAnswersOrGoes(t *testing.T) {
	for name, c := range map[string]struct {
		before func(w *world)
		lost   bool
	}{
		"held, then its address goes": {func(w *world) { w.round(); w.restart(); w.listening = nil }, true}, // as a port that NAT published
		"no notice":                   {func(*world) {}, true},
		"held, over a gap": {func(w *world) {
			w.round()
			w.listening = nil
			w.loseOldAddress()
			w.bind("eth0")
			w.round()
			w.bind("eth1")
		}, true},
		"stopped before the move": {func(w *world) { w.round(); w.listening = nil; w.write(nil) }, false},
		"never seen to answer":    {func(w *world) { w.listening = nil }, false},
	} {
		for ending, end := range map[string]func(*world){"answers": func(w *world) { w.listening = []string{"*:80"} }, "goes": func(w *world) { w.deregister("web") }} {
			t.Run(name+", "+ending, func(t *testing.T) {
				w := newWorld(t)
				w.listening = []string{oldIP + ":80"}
				w.register(w.web("web", oldIP))
				w.swap()
				c.before(w)
				w.loseOldAddress()
				w.write(nil)
				w.listening = nil
				w.restart()

				problems := w.harm()
				require.Equal(t, newIP, w.status("web").Address)
				if !c.lost {
					require.Empty(t, problems)
					return
				}
				require.Equal(t, []string{"not_served"}, codes(problems))
				require.Contains(t, problems[0].Message, "web (was on "+oldIP+":80)")
				end(w)
				require.Empty(t, w.harm())
			})
		}
	}
}

func TestAMovedCheckThatTurnsCriticalIsAProblem(t *testing.T) {
	type run struct{ status, output string }
	var (
		failsOld  = run{critical, "dial tcp " + oldIP + ":80: i/o timeout"}
		failsNew  = run{critical, "dial tcp " + newIP + ":80: i/o timeout"}
		passesNew = run{"passing", "HTTP GET http://" + newIP + "/: 200 OK Output: "}
		notYetRun = run{critical, ""}
	)
	for name, c := range map[string]struct {
		before, inGap, after []run
		problem              bool
	}{
		"fails on the new address":          {after: []run{failsNew}, problem: true},
		"fails without naming an address":   {after: []run{{critical, "context deadline exceeded"}}, problem: true},
		"failed once its address had gone":  {inGap: []run{failsOld}, after: []run{failsOld, failsNew}, problem: true},
		"fails after the agent's restart":   {inGap: []run{notYetRun}, after: []run{notYetRun, failsNew}, problem: true},
		"has not run since that restart":    {after: []run{notYetRun}, problem: true},
		"has not run since the move":        {inGap: []run{failsOld}, after: []run{failsOld}, problem: true},
		"was critical all along":            {before: []run{failsOld}, after: []run{failsNew}},
		"is a script that says nothing":     {before: []run{{"passing", ""}}, after: []run{{critical, ""}}, problem: true},
		"recovers":                          {after: []run{failsNew, passesNew}},
		"gets a late result from before":    {after: []run{passesNew, failsOld}, problem: true},
		"passed there, and failed later on": {after: []run{passesNew, failsNew}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			see := func(runs []run) (last []problem.Problem) {
				for _, r := range runs {
					w.Agent.Checks["web"][0].Status, w.Agent.Checks["web"][0].Output = r.status, r.output
					last = w.harm()
				}
				return last
			}
			w.register(w.web("web", oldIP))
			if c.before == nil {
				see([]run{{"passing", "TCP connect " + oldIP + ":80: Success"}})
			}
			see(c.before)
			w.loseOldAddress()
			see(c.inGap)
			w.bind("eth1")
			w.write(nil)
			w.restart()
			require.Equal(t, c.problem, slices.Contains(codes(see(c.after)), "check_critical"))
		})
	}
}

func TestAPaceThatWouldCostServicesIsWarnedOfAndTheirLossIsTold(t *testing.T) {
	w := newWorld(t)
	for i := range 5 {
		s := w.web(fmt.Sprint("web-", i), oldIP)
		s.Checks[0].Body["DeregisterCriticalServiceAfter"] = "1m"
		w.register(s)
	}
	w.Settings.WritesPerSecond = 0.05
	warnings := w.warnings()
	require.Equal(t, []string{"too_slow"}, codes(warnings))
	require.Contains(t, warnings[0].Message, "delete 2 of")
	require.Contains(t, warnings[0].Cure, "0.09 or more")
	w.Settings.WritesPerSecond = 0.09
	require.Empty(t, w.warnings())

	w.swap()
	w.loseOldAddress()
	w.round()
	w.deregister("web-0") // by its owner, in good time
	w.round()
	w.wait(time.Minute)
	w.deregister("web-1")
	for range 2 {
		w.round()
		require.Contains(t, w.status("web-1").Reason, "Consul has deleted it")
		require.NotContains(t, w.Memory, ServiceKey("web-0"))
		w.wait(time.Minute)
	}
}

func TestOnlySoManyChecksRunEarlyAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		services        int
		interval        time.Duration
		writesPerSecond float64
		atOnce          int
	}{
		"few":                 {20, time.Minute, 0, 20},
		"rare probes":         {150, time.Minute, 0, 64},
		"frequent probes":     {200, 8 * time.Second, 0, 75},
		"more than one round": {300, 2 * time.Second, 0, 256},
		"paced":               {20, time.Minute, 1, 5},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Settings.WritesPerSecond = c.writesPerSecond
			for i := range c.services {
				w.register(w.web(fmt.Sprint("web-", i), oldIP).WithChecks(func(check definition.Check) definition.Check {
					return check.WithInterval(c.interval)
				}))
			}
			w.swap()
			for id := range w.Agent.Checks {
				w.Agent.Checks[id][0].Status = critical
			}
			hadTurn := map[string]bool{}
			write := func() (early int) {
				w.write(nil)
				for id, check := range w.Agent.Persisted.Checks {
					if check.Interval() == earlyInterval {
						early, hadTurn[id] = early+1, true
					}
				}
				w.wait(earlyFor / 2)
				return early
			}
			if c.services > w.Settings.promptWrites() {
				require.Zero(t, write(), "while the moves take long")
			}
			require.Equal(t, c.atOnce, write())
			for range 3 * (c.services/c.atOnce + 1) {
				require.LessOrEqual(t, write(), c.atOnce)
			}
			require.Zero(t, write())
			require.Len(t, hadTurn, c.services)
		})
	}
}

func TestAHealthyServiceIsKeptWhileTheHostHasNoAddress(t *testing.T) {
	for name, c := range map[string]struct {
		listening, before string
		isKept            bool
	}{
		"on all addresses":          {"*:80", passing, true},
		"bound to the lost address": {oldIP + ":80", passing, true},
		"its workload has died":     {"", passing, false},
		"failing all along":         {"*:80", critical, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			web := w.web("web", oldIP)
			web.Checks[0].Body["DeregisterCriticalServiceAfter"] = "1m"
			w.register(web)
			w.Agent.Checks["web"][0].Status = c.before
			w.round()
			w.loseOldAddress()
			w.listening, w.Agent.Checks["web"][0].Status = []string{c.listening}, critical

			var writes []time.Duration
			for lostAt := w.Now; w.Now.Sub(lostAt) < time.Minute && !w.Now.IsZero(); w.Now = w.round().Next {
				if due := w.round().Due(); len(due) > 0 {
					require.Equal(t, web.Checks, due[0].Write.SentChecks())
					writes = append(writes, w.Now.Sub(lostAt))
					w.write(nil)
				}
			}
			if c.isKept {
				require.Equal(t, []time.Duration{0, 20 * time.Second, 40 * time.Second}, writes)
			} else {
				require.Empty(t, writes)
			}
		})
	}
}

func TestAServiceThatVanishesDuringAChangeIsAProblem(t *testing.T) {
	failsAfterItsMove := func(w *world) {
		w.bind("eth1")
		w.Agent.Checks["web"][0].Status = critical
		w.write(nil)
		w.round()
	}
	for name, c := range map[string]struct {
		meanwhile func(w *world)
		problem   bool
	}{
		"with no change":             {func(*world) {}, false},
		"while there is no address":  {func(w *world) { w.loseOldAddress(); w.round() }, true},
		"and is back under a new ID": {func(w *world) { w.loseOldAddress(); w.round(); w.register(w.web("web-2", newIP)) }, false},
		"deleted for its check":      {func(w *world) { failsAfterItsMove(w); w.wait(time.Minute) }, true},
		"removed before that":        {failsAfterItsMove, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			web := w.web("web", oldIP)
			web.Checks[0].Body["DeregisterCriticalServiceAfter"] = "1m"
			w.register(web)
			w.round()
			c.meanwhile(w)
			w.deregister("web")
			for range 3 {
				require.Equal(t, c.problem, slices.Contains(codes(w.harm()), "service_vanished"))
				w.wait(time.Minute)
			}
			w.register(web)
			require.NotContains(t, codes(w.harm()), "service_vanished")
		})
	}
}

func TestACheckIsWatchedForAsLongAsItMayTakeToFail(t *testing.T) {
	for name, c := range map[string]struct {
		edit    func(w *world, check definition.Check)
		after   time.Duration
		problem bool
	}{
		"within its interval":     {after: 15 * time.Second, problem: true},
		"long after":              {after: 50 * time.Second},
		"it lets failures pass":   {func(_ *world, c definition.Check) { c.Body["FailuresBeforeCritical"] = json.Number("3") }, 50 * time.Second, true},
		"its interval is unknown": {func(w *world, _ definition.Check) { clear(w.Agent.Persisted.Checks) }, 50 * time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			web := w.web("web", "127.0.0.1")
			if w.register(web); c.edit != nil {
				c.edit(w, web.Checks[0])
			}
			w.swap()
			w.wait(c.after)
			require.Empty(t, w.harm())

			w.Agent.Checks["web"][0].Status = critical

			require.Equal(t, c.problem, len(w.harm()) > 0)
		})
	}
}

func TestHarmStandsWhileTheOwnerIsWriting(t *testing.T) {
	w := newWorld(t)
	w.register(w.web("web", oldIP))
	w.swap()
	w.Agent.Checks["web"][0].Status = critical
	w.round()

	w.Busy = map[Key]bool{ServiceKey("web"): true}

	require.Equal(t, []string{"check_critical"}, codes(w.harm()))
}

func TestNomadIsShownTheStatusFromBeforeARestartOnlyUntilTheCheckHasRun(t *testing.T) {
	w := newWorld(t)
	w.register(w.web("web", oldIP))
	w.swap()
	w.loseOldAddress()
	for want, checks := range map[string][]consul.Check{
		passing: {
			{}, {Output: "dial tcp " + oldIP + ":80: i/o timeout"},
			{Output: "HTTP GET http://" + newIP + "/: 200 OK Output: "}, {Output: "TCP connect " + newIP + ":80: Success"},
		},
		"": {
			{Type: "ttl"}, {Output: "dial tcp " + newIP + ":80: connection refused"},
			{Output: "HTTP GET http://" + newIP + "/: 503 Service Unavailable Output: db: 200 OK"},
		},
	} {
		for _, live := range checks {
			live.CheckID, live.Status = "service:web", critical
			require.Equal(t, want, w.StatusBefore(ServiceKey("web"), live), live)
		}
	}
}

func TestATaskThatNomadStopsTryingIsAProblemNoLonger(t *testing.T) {
	const id = "_nomad-task-0d6f3a52-7c1e-4b09-8a44-5e2f9c7b1d30-server-web-http"
	w := newWorld(t)
	lost := Memory{Record: Record{Answered: follow.Answered{On: netip.MustParseAddrPort(oldIP + ":80"), Lost: true}}}
	w.Memory[ServiceKey(id)], _ = lost.Gone(ServiceKey(id), w.Now)
	w.restart()
	require.Equal(t, []string{"not_served"}, codes(w.harm()))

	w.Now = w.round().Next

	require.Empty(t, w.harm())
}

func TestAnOwnerThatChoosesTheShortIntervalThroughTheProxyKeepsIt(t *testing.T) {
	w, k := newWorld(t), ServiceKey("web")
	w.register(w.web("web", oldIP))
	w.swap()
	w.Agent.Checks["web"][0].Status = critical
	w.write(nil)
	require.Equal(t, earlyInterval, w.Agent.Persisted.Checks["service:web"].Interval())

	sent := w.web("web", oldIP).WithChecks(func(c definition.Check) definition.Check { return c.WithInterval(earlyInterval) })
	request := PrepareRequest(w.Now, w.Settings, w.Past, Registration{Service: sent}, true)
	w.Memory[k], _ = request.AfterWrite(w.Memory[k], request.Place(w), w.Host)
	w.wait(2 * earlyFor)

	require.Empty(t, w.round().Due())
}
