package forward

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

// mayRewrite is false in a user namespace of the newest kernels, as when the tests are not run as root.
func (s *site) mayRewrite() bool {
	const trial = "table ip trial { chain c { type filter hook input priority 0; ip daddr set 10.0.0.1; }; }"
	return s.Exec(s.AsRoot("nft", "--check", trial)).Exit == 0
}

func (s *site) requireRefused(d *lab.Daemon) {
	s.Helper()
	problem := d.WaitProblem("forward")
	require.Contains(s, problem.Message, "would misjudge")
	require.Contains(s, problem.Message, "web")
	require.Empty(s, d.Status().Service("web").Forwards)
}

func TestAFirewallJudgesAForwardAsAnOrdinaryPort(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*lab.Host) lab.Firewall{"ufw": (*lab.Host).StartUFW, "firewalld": (*lab.Host).StartFirewalld} {
		t.Run(name, func(t *testing.T) {
			runInBothFamilies(t, func(s *site) {
				firewall := start(s.Host)
				firewall.Allow("8080/tcp")
				firewall.Allow("8080/udp")
				s.bound()
				s.published(s.StartDocker(s.gateway)) // which both firewalls let in
				s.ServeMirror(at(s.old, 8090))
				s.Consul.Register(service("closed", s.old, 8090))
				requireJudged := func(address string) {
					s.waitAnswers(s.Host, at(address, 8090))
					for _, protocol := range protocols {
						_, err := s.far.AskMirror(protocol, at(address, 8090), time.Second)
						require.Error(s, err, "the firewall keeps %s closed to %s", at(address, 8090), protocol)
					}
					s.waitAnswers(s.far, at(address, 8080), s.client)
					s.waitAnswers(s.far, at(address, 8081), s.client)
				}
				requireJudged(s.old)
				s.Eth0.Add(s.fresh + s.bits)
				d := s.StartDaemon(use(s.old) + forwarding)

				d.Reload(use(s.fresh) + forwarding)

				if !s.mayRewrite() {
					s.requireRefused(d)
					return
				}
				s.Consul.WaitAddress("web", s.fresh)
				requireJudged(s.fresh)
				conn, err := s.far.Dial(context.Background(), "tcp", at(s.fresh, 8080))
				require.NoError(s, err)
				s.Eth0.Remove(s.old + s.bits)
				requireJudged(s.fresh)
				firewall.Reload() // firewalld's takes Docker's rules along, which only the real Docker puts back
				s.waitServed("web", s.fresh)
				_, err = lab.AskMirrorOver(conn, judgePatience)
				require.NoError(s, err)
				d.WaitHealthy()
			})
		})
	}
}

func TestAPortThatNATSendsToAnotherIsForwardedOnlyWithoutAFirewall(t *testing.T) {
	runInBothFamilies(t, func(s *site) {
		s.ServeMirror(at(s.old, 8443))
		s.Root("nft", fmt.Sprintf(`table inet theirs {
			chain in  { type nat hook prerouting priority -100; meta l4proto { tcp, udp } th dport 443 %[1]s daddr %[2]s dnat %[1]s to %[3]s; }
			chain out { type nat hook output priority -100; meta l4proto { tcp, udp } th dport 443 %[1]s daddr %[2]s dnat %[1]s to %[3]s; }
		}`, s.header, s.old, at(s.old, 8443)))
		s.Consul.Register(service("web", s.old, 443))
		d := s.StartDaemon(lab.UseEth0 + forwarding)
		s.Renumber(s.old, s.fresh)
		s.waitServed("web", s.fresh)

		s.addFirewall()

		s.requireRefused(d)
	})
}

func TestAFirewallThatStartsLaterIsHeededAndOneThatStopsChangesNothing(t *testing.T) {
	run(t, func(s *site) {
		d, _ := s.forwarded()
		before := s.dialFrom("tcp", 40000, at(s.fresh, 8080))
		s.requireAnswer(before)

		s.StartUFW().Allow("8080")

		if !s.mayRewrite() {
			s.requireRefused(d)
			return
		}
		s.waitServed("web", s.fresh) // with no sync
		behind := s.dialFrom("tcp", 40001, at(s.fresh, 8080))
		s.requireAnswer(before, behind)

		d.Kill()
		s.Root("sh", "-c", "nft delete table ip filter; nft delete table ip6 filter")
		d.Start()
		s.requireAnswer(before, behind)
	})
}

func TestTheRulesOfIptablesLegacyCountAsAFirewall(t *testing.T) {
	run(t, func(s *site) {
		s.Root("env", "XTABLES_LOCKFILE="+s.Path("lock"), "iptables-legacy", "-A", "INPUT", "-m", "addrtype", "!", "--dst-type", "LOCAL", "-j", "DROP") // as ufw's
		s.bound()
		d := s.NewDaemon(lab.UseEth0 + forwarding)
		cmd := d.Command("run", "--config", d.ConfigPath)
		cmd.SysProcAttr.AmbientCaps = append(cmd.SysProcAttr.AmbientCaps, unix.CAP_DAC_READ_SEARCH) // as the package's unit has
		s.Start("readdress", cmd).WaitReady(func() bool { return d.CLI("status").Exit == 0 })

		s.Renumber(s.old, s.fresh)

		if !s.mayRewrite() {
			s.requireRefused(d)
			return
		}
		s.waitServed("web", s.fresh)
	})
}
