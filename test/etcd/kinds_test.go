package etcd

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/readdress/readdress/test/internal/etcdlab"
	"github.com/readdress/readdress/test/internal/lab"
)

func TestACopyLeavesTheLeasedKeysOfItsOriginal(t *testing.T) {
	run(t, func(s site) {
		s.ServeTCP(":80")
		s.etcd.Put("/services/leased", first+":80", s.etcd.Lease())
		s.etcd.Put("/services/closed", first+":81", s.etcd.Lease())
		s.etcd.Put("/services/bare", first+":80")
		d := s.start("")
		d.Stop()
		s.renumber(first, second)
		original := s.NewHost("original")
		original.AddLink("eth0", first+"/24").Plug("lan")
		workload := original.ServeTCP(":80")

		for range 2 { // a further start still knows how the address went
			d.Start()
			s.etcd.WaitValue("/services/bare", second+":80") // as two hosts that have swapped addresses need
			s.etcd.WaitValue("/services/closed", second+":81")
			s.waitState(d, "/services/leased", lab.Held)
			require.Regexp(s, "copy of it: /services/leased$", d.WaitProblem("etcd_key").Message)
			require.Equal(s, first+":80", s.etcd.Value("/services/leased"))
			d.Stop()
		}

		d.Start()
		s.waitState(d, "/services/leased", lab.Held)
		workload.Close()
		s.etcd.WaitValue("/services/leased", second+":80")
		d.WaitHealthy()
	})
}

func TestAnAddressInAKeysNameAloneIsAProblemAndABlocker(t *testing.T) {
	run(t, func(s site) {
		const name = "/services/Arith/tcp@" + first + ":8972"
		s.AddLink("eth1", onEth1+"/24")
		s.etcd.Put(name, "group=test&state=active", s.etcd.Lease())
		s.etcd.Put("/services/web/"+first, first)
		d := s.start("")
		require.Regexp(s, "name alone.*: "+name+"$", d.Status().Warning("etcd_key").Message)

		d.Reload(lab.UseEth1 + s.etcd.Block())

		require.Regexp(s, "name alone.*: "+name+"$", d.WaitProblem("etcd_key").Message)
		gate := d.CLI("can-remove", first)
		require.Equal(s, 2, gate.Exit)
		require.Contains(s, gate.Stdout, "is in its name alone")
		require.NotContains(s, gate.Stdout, "/services/web")
		require.Equal(s, "group=test&state=active", s.etcd.Value(name))
		s.etcd.Do(clientv3.OpDelete(name))
		d.WaitHealthy()
		require.Zero(s, d.CLI("can-remove", first).Exit)
	})
}

func TestAnEndpointOnThisHostIsFollowed(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		eth0 := h.AddLink("eth0", first+"/24")
		e := etcdlab.New(h, "127.0.0.1", h.Dir("etcd"))
		e.Flags = append(e.Flags, "--listen-client-urls", "http://0.0.0.0:2379")
		e.Start()
		e.Put("/services/web", first)
		d := h.StartDaemon(lab.UseEth0 + fmt.Sprintf("etcd {\nendpoints = [%q]\nprefixes = [\"/services/\"]\n}", first+":2379"))
		d.WaitHealthy()

		eth0.Renumber(first+"/24", second+"/24")

		e.WaitValue("/services/web", second)
		d.WaitHealthy()
		require.Zero(h, d.CLI("can-remove", first).Exit)
	})
}
