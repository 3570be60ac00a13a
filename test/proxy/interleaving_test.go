package proxy_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// A crossing lets a story stop one registration just short of the agent.
type crossing struct {
	h      *lab.Host
	consul *lab.Consul
	front  *lab.Front
	daemon *lab.Daemon
	owner  *owner
}

func newCrossing(h *lab.Host) *crossing {
	h.Helper()
	c := &crossing{h: h, owner: newOwner(h)}
	c.consul, _ = twoLinks(h)
	c.front = c.consul.StartFront()
	c.daemon = h.StartDaemon(c.on("eth0"))
	c.owner.register(web())
	return c
}

func (c *crossing) on(link string) string {
	return on(link, plainProxy, block("consul", "address", c.front.Address))
}

// stall calls cause, and holds the next registration back until release.
func (c *crossing) stall(cause func()) (release func()) {
	c.h.Helper()
	var stalled atomic.Bool
	released := make(chan struct{})
	c.front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if r.URL.Path == registerService && stalled.CompareAndSwap(false, true) {
			<-released
		}
		agent.ServeHTTP(w, r)
	})
	cause()
	c.h.WaitFor("a registration to stall", stalled.Load)
	return func() { close(released) }
}

// duringAMove makes an owner's call while the move to eth1 is on its way to the
// agent, and waits until both are over.
func (c *crossing) duringAMove(call func(context.Context) error) {
	c.h.Helper()
	release := c.stall(func() { c.daemon.SIGHUP(c.on("eth1")) })
	var sent atomic.Bool
	ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { sent.Store(true) },
	})
	answered := inBackground(func() (any, error) { return nil, call(ctx) })
	c.h.WaitFor("the owner's call to be sent", sent.Load)
	for range 20 { // Time enough for a call that is not held back to overtake the move.
		c.owner.call(http.MethodGet, "/v1/status/leader", "")
	}
	require.False(c.h, answered.done.Load(), "the call overtook the move")
	release()
	answered.wait(c.h)
	c.daemon.Sync(2)
}

func TestAServiceRemovedDuringItsMoveStaysRemoved(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := newCrossing(h)

		c.duringAMove(func(ctx context.Context) error {
			return c.owner.ServiceDeregisterOpts("web", new(api.QueryOptions).WithContext(ctx))
		})

		require.Empty(h, c.consul.Services())
		require.Empty(h, c.consul.Checks())
	})
}

func TestACheckRemovedDuringItsMoveStaysRemoved(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := newCrossing(h)

		c.duringAMove(func(ctx context.Context) error {
			return c.owner.CheckDeregisterOpts("web-http", new(api.QueryOptions).WithContext(ctx))
		})

		require.Equal(h, newIP, c.consul.Service("web").Address)
		require.Empty(h, c.consul.Checks())
	})
}

func TestAnUpdateDuringAMoveIsNotLost(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := newCrossing(h)

		c.duringAMove(func(ctx context.Context) error {
			return c.owner.ServiceRegisterOpts(tagged("v2"), api.ServiceRegisterOpts{}.WithContext(ctx))
		})

		require.Equal(h, newIP, c.consul.Service("web").Address)
		require.Equal(h, []string{"v2"}, c.consul.Service("web").Tags)
	})
}

func TestAMoveDuringAnUpdateIsNotLost(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := newCrossing(h)
		var update *pending[any]
		release := c.stall(func() {
			update = inBackground(func() (any, error) { return nil, c.owner.ServiceRegister(tagged("v2")) })
		})

		c.daemon.SIGHUP(c.on("eth1"))
		c.daemon.WaitLogged("config reloaded", 1)
		release()
		update.wait(h)

		c.consul.WaitAddress("web", newIP)
		require.Equal(h, []string{"v2"}, c.consul.Service("web").Tags)
	})
}

func TestOwnersReadTheirOwnWritesWhileTheBindingFlaps(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		consul, _ := twoLinks(h)
		daemon := h.StartDaemon(on("eth0", plainProxy))
		var settled atomic.Bool
		lastTags := map[string]*pending[string]{}
		for _, name := range []string{"a", "b", "c", "d"} {
			owner := newOwner(h)
			lastTags[name] = inBackground(func() (string, error) { return owner.churn(name, settled.Load) })
		}

		for range 15 {
			daemon.Reload(on("eth0", plainProxy))
			daemon.Reload(on("eth1", plainProxy))
		}
		settled.Store(true)

		for name, lastTag := range lastTags {
			want := []string{lastTag.wait(h)}
			consul.WaitAddress(name, newIP)
			require.Equal(h, want, consul.Service(name).Tags)
		}
	})
}

// churn registers, updates and removes a service until done, and reads each
// step back. It leaves the service registered, and returns its tag.
func (o *owner) churn(name string, done func() bool) (tag string, err error) {
	for step := 1; ; step++ {
		want := "nothing"
		if step%3 == 0 {
			err = o.ServiceDeregister(name)
		} else {
			tag = fmt.Sprint("v", step)
			want = fmt.Sprint(oldIP, []string{tag})
			err = o.ServiceRegister(&api.AgentServiceRegistration{Name: name, Address: oldIP, Tags: []string{tag}})
		}
		if err != nil {
			return "", err
		}
		services, err := o.Services()
		if err != nil {
			return "", err
		}
		seen := "nothing"
		if service := services[name]; service != nil {
			seen = fmt.Sprint(service.Address, service.Tags)
		}
		if seen != want {
			return "", fmt.Errorf("%s, step %d: wrote %s, read %s", name, step, want, seen)
		}
		if services[name] != nil && done() {
			return tag, nil
		}
	}
}
