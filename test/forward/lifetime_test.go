package forward

import (
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestTheLastForwardLeavesTheHostAsItWas(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(s *site, d *lab.Daemon, workload *lab.Mirror){
		"its service goes": func(s *site, d *lab.Daemon, _ *lab.Mirror) {
			require.NoError(s, s.Consul.API.Agent().ServiceDeregister("web"))
			d.Sync(1)
		},
		"its workload goes":    func(_ *site, _ *lab.Daemon, workload *lab.Mirror) { workload.Close() },
		"it answers by itself": func(s *site, _ *lab.Daemon, _ *lab.Mirror) { s.ServeMirror(at(s.fresh, 8080)) },
		"the address returns":  func(s *site, _ *lab.Daemon, _ *lab.Mirror) { s.Renumber(s.fresh, s.old) },
		"the block goes":       func(_ *site, d *lab.Daemon, _ *lab.Mirror) { d.SIGHUP(lab.UseEth0) },
		"the block and the state go": func(s *site, d *lab.Daemon, _ *lab.Mirror) {
			d.Kill()
			d.StateDir = s.Dir("empty")
			d.WriteConfig(lab.UseEth0)
			d.Start()
		},
		"the command is run": func(s *site, d *lab.Daemon, _ *lab.Mirror) {
			require.Zero(s, d.Stop())
			s.waitServed("web", s.fresh)
			require.Contains(s, s.Exec(s.Command(s.Readdress(), "unforward")).Stderr, "CAP_NET_ADMIN")
			require.Contains(s, s.Exec(d.Command("unforward")).Stdout, "Removed")
			require.Contains(s, s.Exec(d.Command("unforward")).Stdout, "nothing")
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				s.StartDocker(s.gateway)
				s.Root("ip", "rule", "add", "fwmark", "0x80000/0xff0000", "lookup", "52")
				s.Root("ip", "route", "add", "local", "10.7.0.1", "dev", "lo", "table", "7323")
				untouched := s.kernel()
				d, workload := s.forwarded()
				require.NotEqual(s, untouched, s.kernel())

				end(s, d, workload)

				s.waitKernel(untouched)
			})
		})
	}
}

func TestTakingTheBlockOutSendsAServiceBackFirst(t *testing.T) {
	run(t, func(s *site) {
		s.bound()
		s.Eth0.Add(s.fresh + s.bits)
		untouched := s.kernel()
		d := s.StartDaemon(use(s.old) + forwarding)
		d.Reload(use(s.fresh) + forwarding)
		s.waitServed("web", s.fresh)

		d.SIGHUP(use(s.fresh))

		s.waitServed("web", s.old)
		require.Contains(s, d.WaitState("web", lab.Held).Reason, "forward block")
		s.waitKernel(untouched)
	})
}

func TestACrashDoesNotCutShortAForwardThatDrains(t *testing.T) {
	run(t, func(s *site) {
		s.bound()
		s.published(s.StartDocker(s.gateway))
		s.Eth0.Add(s.fresh + s.bits)
		d := s.StartDaemon(use(s.old) + forwarding)
		d.Reload(use(s.fresh) + forwarding)
		s.waitServed("web", s.fresh)
		s.waitServed("app", s.fresh)
		d.Reload(use(s.fresh))

		d.Kill()
		d.Start()
		d.Sync(1)

		for _, port := range []int{8080, 8081} {
			_, err := s.far.AskMirror("tcp", at(s.fresh, port), judgePatience)
			require.NoError(s, err, "a client that has yet to hear of the move")
		}
		s.WaitFor("the rules to go", func() bool { return !ours.MatchString(s.kernel()) })
	})
}

func TestWhatOthersRemoveIsPutBack(t *testing.T) {
	runEachWay(t, func(s *site) {
		d, _ := s.forwarded()
		s.Root("nft", "add table inet firewall; delete table inet firewall") // as the first damage would
		right := s.kernel()
		damages := []string{
			"nft flush ruleset",
			"nft flush chain inet readdress prerouting",
			"nft flush chain inet readdress admitted",
			"nft flush map inet readdress forwards4; nft flush map inet readdress homes4",
			"nft add table inet readdress '{ flags dormant; }'",
			"ip rule del lookup 7323; ip route flush table 7323; ip link del readdress0",
		}
		for _, damage := range damages {
			s.Root("sh", "-ec", damage)
			s.Eventually(func(t require.TestingT) { require.ElementsMatch(t, words(right), words(s.kernel()), damage) })
			s.waitServed("web", s.fresh)
		}

		// As after a reboot, and with no agent to ask.
		d.Kill()
		s.Consul.Kill()
		s.Root("sh", "-ec", damages[0]+";"+damages[4])
		d.Start()
		s.waitAnswers(s.far, at(s.fresh, 8080), s.client)
	}, "IPv4", "IPv4 with a firewall")
}

// words is for comparing listings, since the kernel lists a set in any order.
func words(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", "")) }

func TestAnIdleHostChangesNoRule(t *testing.T) {
	runEachWay(t, func(s *site) {
		s.published(s.StartDocker(s.gateway))
		d, _ := s.forwarded()
		s.waitServed("app", s.fresh)
		// Each transaction begins a generation, so two of ours in a row show that there was none between.
		monitor := s.Start("nft", s.AsRoot("stdbuf", "-oL", "nft", "monitor"))
		routing := s.Start("ip", s.AsRoot("stdbuf", "-oL", "ip", "-4", "monitor", "rule", "route", "address"))
		mark := func(table string) {
			s.WaitFor("the monitors", func() bool {
				s.Root("sh", "-ec", "nft add table $0; nft delete table $0; ip rule add lookup $1; ip rule del lookup $1", "t"+table, table)
				return strings.Contains(monitor.Log(), "t"+table) && strings.Contains(routing.Log(), "lookup "+table)
			})
		}
		mark("101")

		d.Sync(2)
		d.Reload(lab.UseEth0 + forwarding)
		d.Kill()
		d.Start()

		mark("102")
		require.NotContains(s, monitor.Log(), "readdress")
		require.Empty(s, regexp.MustCompile(`.*lookup 10[12]\s*`).ReplaceAllString(routing.Log(), ""))
	}, "IPv4", "IPv4 with a firewall")
}

func TestTheMarkAndTheTableAreSettings(t *testing.T) {
	run(t, func(s *site) {
		d, _ := s.forwarded()

		d.Reload(lab.UseEth0 + "forward {\nmark = 2\nroute_table = 99\n}")

		s.waitServed("web", s.fresh)
		require.Contains(s, s.kernel(), "fwmark 0x2/0x2 lookup 99")
		require.NotRegexp(s, `0x0*1000\b|7323`, s.kernel())
	})
}

func TestAServiceThatCannotBeForwardedIsHeld(t *testing.T) {
	t.Parallel()
	const public = "203.0.113.7"
	for name, c := range map[string]struct {
		block, to, reason string
		prepare           func(s *site, d *lab.Daemon)
	}{
		"with no block":       {to: ipv4.fresh, reason: "forward block"},
		"excluded":            {block: `forward { exclude = ["w*"] }`, to: ipv4.fresh, reason: `forward.exclude has "w*"`},
		"on a public address": {block: forwarding, to: public, reason: "forward.allow_public"},
		"with no capability":  {block: forwarding, to: ipv4.fresh, reason: "CAP_NET_ADMIN", prepare: func(_ *site, d *lab.Daemon) { d.NetAdmin = false }},
		"behind a firewall": {block: forwarding, to: ipv4.fresh, reason: "firewall", prepare: func(s *site, _ *lab.Daemon) {
			s.Root("iptables", "-A", "INPUT", "-d", ipv4.fresh, "-j", "DROP")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				s.bound()
				s.Eth0.Add(c.to + s.bits)
				d := s.Host.NewDaemon(use(s.old) + c.block)
				if d.NetAdmin = true; c.prepare != nil {
					c.prepare(s, d)
				}
				d.Start()

				d.SIGHUP(use(c.to) + c.block)

				web := d.WaitState("web", lab.Held)
				require.Contains(s, web.Reason, c.reason)
				require.Empty(s, web.Forwards)
				s.waitServed("web", s.old)
				if !d.NetAdmin {
					require.Contains(s, d.Status().Warning("forward").Cure, "net-admin.conf")
					return
				}
				s.Root("iptables", "-F")
				d.SIGHUP(use(c.to) + "forward { allow_public = true }")
				s.Consul.WaitAddress("web", c.to)
				s.waitAnswers(s.Host, at(c.to, 8080))
			})
		})
	}
}

func TestAPortThatSomethingElseServesIsLeftToIt(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add(s.fresh + s.bits)
		s.bound()
		s.ServeTCP(at(s.fresh, 8080))
		s.Consul.Register(&api.AgentServiceRegistration{Name: "other", Address: s.fresh, Port: 8080})
		d := s.StartDaemon(use(s.old) + forwarding)
		untouched := s.kernel()

		d.SIGHUP(use(s.fresh) + forwarding)

		require.Contains(s, d.WaitState("web", lab.Held).Reason, "other")
		require.Equal(s, untouched, s.kernel())
	})
}

func TestAServiceThatIsCutOffSaysWhyItIsNotForwarded(t *testing.T) {
	run(t, func(s *site) {
		s.bound()
		d := s.StartDaemon(lab.UseEth0 + `forward { exclude = ["web"] }`)

		s.Renumber(s.old, s.fresh)

		d.WaitProblem("not_served")
		require.Contains(s, d.Status().Service("web").Reason, `not forwarded: forward.exclude has "web"`)
		s.waitClosed(at(s.fresh, 8080))

		d.Reload(lab.UseEth0 + forwarding) // its socket is still there
		s.waitServed("web", s.fresh)
		d.WaitHealthy()
	})
}

func TestAHostForwardsInBothFamiliesAtOnce(t *testing.T) {
	run(t, func(s *site) {
		s.Eth0.Add(ipv6.old + ipv6.bits)
		s.far.Root("ip", "address", "add", ipv6.client+ipv6.bits, "dev", "eth0", "nodad")
		s.ServeMirror(at(ipv6.old, 8090))
		s.Consul.Register(service("web6", ipv6.old, 8090))
		s.forwarded()

		s.Eth0.Renumber(ipv6.old+ipv6.bits, ipv6.fresh+ipv6.bits)

		s.waitAnswers(s.far, at(ipv6.fresh, 8090), ipv6.client)
		s.waitServed("web", s.fresh)
	})
}
