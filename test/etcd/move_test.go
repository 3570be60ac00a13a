package etcd

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestOnlyWholeAddressesOfOursAreReplaced(t *testing.T) {
	run(t, func(s site) {
		s.Eth0.Add("2001:db8:1::10/64")
		moved := map[string][2]string{
			"/services/plain": {first + ":80", second + ":80"},
			"/services/url":   {"https://u:p@" + first + "/a?b=" + first + "\r\n", "https://u:p@" + second + "/a?b=" + second + "\r\n"},
			"/services/json":  {`{ "self":"192.0.2.10", "peers":["192.0.2.100","92.0.2.10"], "é":1.0 }`, `{ "self":"192.0.2.20", "peers":["192.0.2.100","92.0.2.10"], "é":1.0 }`},
			"/services/six":   {"[2001:DB8:1:0::10]:80 [2001:db8:1::100]:80", "[2001:db8:2::10]:80 [2001:db8:1::100]:80"},
			"/services/\xff":  {first, second},
			"/services/other": {"192.0.2.101:80", "192.0.2.101:80"},
			"/elsewhere":      {first, first},
		}
		for name, values := range moved {
			s.etcd.Put(name, values[0])
		}
		s.etcd.Fill(1000) // several pages, before ours
		d := s.start("")

		s.renumber(first, second)
		s.Eth0.Renumber("2001:db8:1::10/64", "2001:db8:2::10/64")

		for name, values := range moved {
			s.etcd.WaitValue(name, values[1])
		}
		d.WaitHealthy()
		require.NotContains(s, d.Log()+d.CLI("status", "--json").Stdout+s.ReadFile(d.StateDir+"/etcd.json"), "u:p", "a value")

		idle := s.etcd.Revision()
		d.Reload(lab.UseEth0 + s.etcd.Block())
		d.Stop()
		d.Start()
		d.WaitHealthy()
		require.Equal(s, idle, s.etcd.Revision(), "an idle host has written")
	})
}

func TestAValueThatIsNoTextIsLeftAndReported(t *testing.T) {
	run(t, func(s site) {
		values := map[string]string{"/services/binary": "\xff" + first, "/services/large": first + strings.Repeat(" ", 1<<20)}
		for name, value := range values {
			s.etcd.Put(name, value)
		}
		s.etcd.Put("/services/others", "\xff192.0.2.99")
		d := s.start("")
		require.Regexp(s, `: /services/binary, /services/large$`, d.Status().Warning("etcd_key").Message)
		before := s.etcd.Revision()

		s.renumber(first, second)

		require.Contains(s, s.waitState(d, "/services/binary", lab.Failed).Reason, "UTF-8")
		require.Contains(s, s.waitState(d, "/services/large", lab.Failed).Reason, "1 MiB")
		require.Equal(s, 2, d.Status().Exit)
		require.Equal(s, before, s.etcd.Revision())
	})
}

func TestTheNextHoldersKeysAreNeverTouched(t *testing.T) {
	run(t, func(s site) {
		s.ServeTCP(":80")
		s.etcd.Put("/services/leased", first+":80", s.etcd.Lease())
		s.etcd.Put("/services/bare", first+":80")
		s.etcd.Put("/services/ours", first+":80")
		d := s.start("")
		s.renumber(first, second)
		s.etcd.WaitValue("/services/leased", second+":80")
		s.etcd.WaitValue("/services/bare", second+":80")

		next := s.NewHost("next")
		next.AddLink("eth0", first+"/24").Plug("lan")
		workload := next.ServeTCP(":80")
		s.etcd.Put("/services/leased", first+":80", s.etcd.Lease())
		d.Kill()
		s.etcd.Do(clientv3.OpDelete("/services/bare"))
		s.etcd.Put("/services/bare", first+":80")
		d.Start()
		s.etcd.Put("/services/new", first+":80")
		s.etcd.Put("/services/both", "self="+second+" peer="+first)
		s.waitState(d, "/services/both", lab.Current)
		s.renumber(second, third)

		s.etcd.WaitValue("/services/ours", third+":80")
		s.etcd.WaitValue("/services/both", "self="+third+" peer="+first)
		require.Regexp(s, "another machine's.*: /services/bare, /services/leased, /services/new$", d.WaitHealthy().Warning("etcd_key").Message)
		for _, name := range []string{"/services/leased", "/services/bare", "/services/new"} {
			assert.Equal(s, first+":80", s.etcd.Value(name), name)
		}

		// With nobody there, it is a workload of ours that has registered anew, as after its lease ran out.
		workload.Close()
		s.etcd.Put("/services/silent", first+":81", s.etcd.Lease())
		s.etcd.Put("/services/again", first+":80", s.etcd.Lease())
		s.etcd.WaitValue("/services/again", third+":80")
		require.Contains(s, d.WaitProblem("etcd_key").Message, "/services/new")
		for _, name := range []string{"/services/leased", "/services/bare", "/services/new", "/services/silent"} {
			assert.Contains(s, s.etcd.Value(name), first, name)
		}
	})
}

func TestAnOwnerIsPutRightAndOneThatFightsIsPaced(t *testing.T) {
	run(t, func(s site) {
		const name = "/services/web"
		lease := s.etcd.Lease()
		s.etcd.Put(name, first+" 0", lease)
		d := s.start("")
		s.renumber(first, second)
		s.etcd.WaitValue(name, second+" 0")

		s.etcd.Do(clientv3.OpDelete(name))
		s.etcd.Put(name, first+" 1", lease)
		s.etcd.WaitValue(name, second+" 1")
		require.Contains(s, d.WaitWarning("etcd_key").Message, "put the old address back")

		s.WaitFor("the key to be contested", func() bool {
			s.etcd.Put(name, first+" 2", lease)
			return s.keysOf(d)[name].State == lab.Contested
		})
		before := s.etcd.Revision()
		for range 100 {
			s.etcd.Put(name, first+" 3", lease)
		}
		require.Less(s, s.etcd.Revision()-before, int64(110), "the owner's 100 writes and ours")
		s.etcd.WaitValue(name, second+" 3")
		require.Len(s, d.Logged("etcd key moved"), 1)
	})
}

func TestAPlannedSwapHoldsAKeyThatWouldBeCutOff(t *testing.T) {
	run(t, func(s site) {
		s.AddLink("eth1", onEth1+"/24")
		s.ServeTCP(":80")
		db := s.ServeTCP(first + ":5432")
		s.etcd.Put("/services/web", first+":80")
		s.etcd.Put("/skydns/db", fmt.Sprintf(`{"host":%q,"port":5432}`, first))
		const telemetry = `telemetry { listen = "127.0.0.1:9550" }`
		d := s.start(telemetry)

		before := s.etcd.Revision()
		plan := d.CLI("plan", "--strict", "--interface", "eth1")
		s.Logf("\n%s", plan.Output())
		require.Equal(s, 2, plan.Exit)
		require.Regexp(s, `key "/skydns/db" .*is held\n.*5432`, plan.Stdout)
		require.Regexp(s, `key "/services/web".*\n(.*\n)? +~ value = "192.0.2.10" -> "198.51.100.10"`, plan.Stdout)
		require.Equal(s, before, s.etcd.Revision())

		d.Reload(lab.UseEth1 + s.etcd.Block() + telemetry)

		require.Equal(s, onEth1+":80", s.etcd.Value("/services/web"))
		s.waitState(d, "/skydns/db", lab.Held)
		metrics := s.Exec(s.AsRoot("curl", "-s", "http://127.0.0.1:9550/metrics")).Stdout
		for _, sample := range []string{`readdress_etcd_keys{state="held"} 1`, `readdress_etcd_keys{state="current"} 1`, "readdress_etcd_moves_total 1"} {
			require.Contains(s, metrics, sample+"\n")
		}
		gate := d.CLI("can-remove", first)
		s.Logf("\n%s", gate.Output())
		require.Equal(s, 2, gate.Exit)
		require.Contains(s, gate.Stdout, "/skydns/db")
		require.NotContains(s, gate.Stdout, "/services/web")

		db.Close()
		s.ServeTCP(":5432")
		s.etcd.WaitValue("/skydns/db", fmt.Sprintf(`{"host":%q,"port":5432}`, onEth1))
		require.Zero(s, d.CLI("can-remove", first).Exit)
		require.Zero(s, d.CLI("plan", "--strict", "--interface", "eth0").Exit)
		s.etcd.Kill()
		require.Equal(s, 1, d.CLI("can-remove", first).Exit)
	})
}

func TestAWorkloadThatIsLeftOnALostAddressIsAProblem(t *testing.T) {
	run(t, func(s site) {
		db := s.ServeTCP(first + ":5432")
		s.etcd.Put("/services/db", first+":5432")
		d := s.start("")

		s.renumber(first, second)

		s.etcd.WaitValue("/services/db", second+":5432")
		require.Contains(s, d.WaitProblem("etcd_key").Message, "old address alone: /services/db")
		require.True(s, d.History()[0].Ongoing)
		db.Close()
		s.ServeTCP(":5432")
		d.WaitHealthy()
		d.WaitChange(second)
	})
}

func TestConsulAndEtcdDoNotWaitForEachOther(t *testing.T) {
	run(t, func(s site) {
		consul := s.StartConsul()
		consul.Register(&api.AgentServiceRegistration{Name: "web", Address: first})
		s.etcd.Put("/services/web", first)
		d := s.start("")

		s.etcd.Pause()
		s.renumber(first, second)
		d.WaitState("web", lab.Current)
		require.Equal(s, second, d.Status().Service("web").Address)
		require.Contains(s, d.WaitProblem("etcd").Message, s.etcd.Endpoint)
		s.etcd.Resume()
		s.etcd.WaitValue("/services/web", second)

		consul.Kill()
		s.renumber(second, third)
		s.etcd.WaitValue("/services/web", third)
		d.WaitProblem("agent_unreachable")
	})
}
