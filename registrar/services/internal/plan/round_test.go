package plan

import (
	"io/fs"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/consul/stored"
	"github.com/readdress/readdress/registrar/services/follow"
)

func TestTheMostEndangeredIsWrittenFirst(t *testing.T) {
	w := newWorld(t)
	for id, after := range map[string]string{"a": "", "b": "10m", "c": "", "d": "1m", "e": ""} {
		s := w.web(id, oldIP)
		s.Checks[0].Body["DeregisterCriticalServiceAfter"] = after
		w.register(s)
	}
	w.swap()
	w.loseOldAddress()
	order := func() (ids []string) {
		for _, d := range w.round().Due() {
			ids = append(ids, d.Key.ID())
		}
		return ids
	}
	first := order()
	require.Len(t, first, 5)
	require.Equal(t, []string{"d", "b"}, first[:2])
	require.Equal(t, first, order(), "the order is always the same")
}

func TestAWriteIsSentOnlyWhileTheGuardAgrees(t *testing.T) {
	w := newWorld(t)
	w.register(w.web("web", oldIP))
	w.swap()
	w.listening = nil
	d := w.round().Due()[0]
	require.True(t, d.GuardAgrees(w))

	w.listening = []string{oldIP + ":80"}
	require.False(t, d.GuardAgrees(w))
	require.True(t, d.Memory.Watch.IsOverturnedBy(follow.Guard(d.Memory.Watch.Question, w)))

	w.listening, w.probeErr = nil, syscall.EMFILE
	require.False(t, d.GuardAgrees(w))
}

func TestRetriesBackOffToALimit(t *testing.T) {
	w := newWorld(t)
	w.register(w.web("web", oldIP))
	w.swap()
	var pauses []time.Duration
	for range 9 {
		w.write(api.StatusError{Code: http.StatusInternalServerError})
		require.Empty(t, w.round().Due())
		pauses = append(pauses, w.Memory[ServiceKey("web")].Retry.At.Sub(w.Now)/time.Millisecond)
		w.wait(longestRetryDelay)
	}
	require.Equal(t, []time.Duration{100, 200, 400, 800, 1600, 3200, 6400, 10000, 10000}, pauses)
}

func TestAServiceIsGoneOnlyOnceThatIsKnown(t *testing.T) {
	for name, c := range map[string]struct {
		doubt func(w *world, persisted stored.Service)
		kept  time.Duration
	}{
		"removed":             {func(*world, stored.Service) {}, grace},
		"a slow reload":       {func(w *world, s stored.Service) { w.Agent.Persisted.Services["web"] = s }, longGrace},
		"unreadable data_dir": {func(w *world, _ stored.Service) { w.Agent.Persisted.Err = fs.ErrPermission }, longGrace},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.register(w.web("web", oldIP))
			w.round()
			persisted := w.Agent.Persisted.Services["web"]
			w.deregister("web")
			c.doubt(w, persisted)

			require.Equal(t, w.Now.Add(c.kept), w.round().Next)
			w.wait(c.kept - time.Millisecond)
			w.round()
			require.Contains(t, w.Memory, ServiceKey("web"))
			w.wait(time.Millisecond)
			w.round()
			require.Empty(t, w.Memory)
		})
	}
}

func TestAPinExpiresWhileReaddressIsDown(t *testing.T) {
	for down, pin := range map[time.Duration]string{time.Minute: "eth1", 2 * time.Hour: ""} {
		w := newWorld(t)
		w.register(w.web("admin", newIP))
		w.swap()
		w.round()
		w.deregister("admin")
		w.round()
		w.wait(grace)
		w.round()
		require.False(t, w.Memory[ServiceKey("admin")].Record.IsLive(), "so the agent is not asked about it")

		w.restart()
		w.wait(down)
		w.register(w.web("admin", newIP))
		w.round()
		require.Equal(t, pin, w.status("admin").PinnedTo)
	}
}

func TestARegistrationThroughTheProxyIsPlannedLikeARound(t *testing.T) {
	for listening, want := range map[string]Status{"*:80": {State: Current, Address: newIP}, oldIP + ":80": {State: Held, Address: oldIP}} {
		w := newWorld(t)
		w.Settings.ProxyAddress, w.listening = "127.0.0.1:8550", []string{listening}
		w.swap()
		w.round()
		for range 2 {
			sent := Registration{Service: w.web("web", oldIP)}
			request := PrepareRequest(w.Now, w.Settings, w.Past, sent, true)
			guard := request.Place(w)
			m, needsRound := request.AfterWrite(w.Memory[request.Key], guard, w.Host)
			require.False(t, needsRound)
			w.Memory[request.Key] = m
			w.register(sent.Moved(guard.Placement))
			proxys := w.status("web")
			require.Equal(t, want, Status{State: proxys.State, Address: proxys.Address})

			require.Empty(t, w.round().Due())
			rounds := w.status("web")
			rounds.Changes = nil
			require.Equal(t, rounds, proxys)
		}
	}
}

func TestOurCopyOfACheckIsRememberedWhileAReloadLeavesItUnlisted(t *testing.T) {
	w := newWorld(t)
	w.Settings.ConfigDirs = []string{"/etc/consul.d"}
	w.register(w.web("web", oldIP))
	// It was copied from a file that no longer defines it.
	w.Memory[ServiceKey("web")] = Memory{Record: Record{Made: map[string]string{"service:web": "/etc/consul.d/web.hcl"}}}
	listed := w.Agent.Checks
	w.Agent.Checks = nil
	w.round()

	w.Agent.Checks = listed
	w.round()
	w.wait(grace)

	due := w.round().Due()
	require.Len(t, due, 1)
	require.Equal(t, "service:web", due[0].Write.DropChecks[0].ID)
}

func TestAServiceGoesBackOnlyOnceTheForwarderHasSeenItsWorkload(t *testing.T) {
	w := newWorld(t)
	w.Settings.Forwards, w.listening = true, nil
	w.register(w.web("web", oldIP))
	w.swap()
	w.write(nil)
	w.round()

	w.listening = []string{oldIP + ":80"}

	first := w.round()
	require.Empty(t, first.Due())
	require.Equal(t, w.Now, first.Next)
	require.Equal(t, oldIP, w.round().Due()[0].Write.Service.Address())
}
