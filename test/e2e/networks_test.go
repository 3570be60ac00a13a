package e2e

import (
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestEachNetworkMovesOnlyItsOwnAddresses(t *testing.T) {
	run(t, func(s *site) {
		const freshWAN = "198.51.100.77"
		both := service("both", onEth0)
		both.TaggedAddresses = map[string]api.ServiceAddress{"wan": {Address: onEth1, Port: 443}}
		s.Consul.Register(service("inner", onEth0), service("outer", onEth1), both)
		d := s.StartDaemon(lab.UseEth0 + `
			network "wan" { interface = "eth1" }
			service {
			  name    = "edge"
			  network = "wan"
			}`)
		s.Consul.WaitAddress("edge", onEth1)
		s.Front.Reset()

		s.eth1.Renumber(onEth1+"/24", freshWAN+"/24")

		s.Consul.WaitAddress("outer", freshWAN)
		s.requireWritten(d, "outer", "edge", "both")
		require.Equal(s, onEth0, s.Consul.Service("both").Address)
		s.Front.Reset()

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("both", fresh)
		s.requireWritten(d, "inner", "both")
		require.Equal(s, api.ServiceAddress{Address: freshWAN, Port: 443}, s.Consul.Service("both").TaggedAddresses["wan"])
		require.Equal(s, freshWAN, s.Consul.Service("edge").Address)
	})
}

func TestAVPNLinkThatComesLateAndIsMadeAgain(t *testing.T) {
	run(t, func(s *site) {
		d := s.StartDaemon(use("tun0") + declaredWeb)
		d.WaitProblem("no_address")
		tun := s.AddLink("tun0")
		s.requireNoWrite(d)

		tun.Add("10.8.0.6/24")
		s.Consul.WaitAddress("web", "10.8.0.6")
		s.Consul.Register(service("adopted", "10.8.0.6"))

		tun.Delete()
		d.WaitProblem("no_address")
		s.AddLink("tun0", "10.9.0.14/24")

		s.Consul.WaitAddress("web", "10.9.0.14")
		s.Consul.WaitAddress("adopted", "10.9.0.14")
		s.requireWritten(d, "web", "web", "adopted")
	})
}

func TestAPointToPointLinkGivesItsLocalEnd(t *testing.T) {
	run(t, func(s *site) {
		s.AddLink("ppp0").Add("10.8.0.6/32", lab.Peer("10.8.0.5/32"))
		s.Consul.Register(service("web", onEth0), service("peer", "10.8.0.5"))
		d := s.StartDaemon(lab.UseEth0)

		d.Reload(use("ppp0"))
		s.Consul.WaitAddress("web", "10.8.0.6")

		d.Reload(lab.UseEth0)
		s.Consul.WaitAddress("web", onEth0)
		s.requireWritten(d, "web", "web")
	})
}

func TestAFloatingAddressIsNeverTakenOrMoved(t *testing.T) {
	const floating = "192.0.2.200"
	for name, prefix := range map[string]string{"a host route": floating + "/32", "a secondary beside a lease": floating + "/24"} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				s.Eth0.Add(onEth0+"/24", lab.Lease(3600))
				s.Consul.Register(service("web", onEth0), service("vip", floating, httpCheck(floating)))
				d := s.StartDaemon(lab.UseEth0)

				s.Eth0.Add(prefix)
				d.Sync(2)
				s.Eth0.Remove(prefix)
				d.Sync(2)
				s.Eth0.Add(prefix)
				s.requireNoWrite(d)

				s.Eth0.Remove(onEth0 + "/24")
				require.Contains(s, d.WaitProblem("no_address").Message, floating)
				s.Eth0.Add(fresh+"/24", lab.Lease(3600))

				s.Consul.WaitAddress("web", fresh)
				s.requireWritten(d, "web")
			})
		})
	}
}

func TestThePrivateOfTwoAddressesOnOneLink(t *testing.T) {
	const public, private = "203.0.113.10/24", "10.0.0.10/16"
	for _, selector := range []string{"10.0.0.0/8", "eth2:1"} {
		for _, order := range [][]string{{public, private}, {private, public}} {
			t.Run(selector+" with "+order[0]+" first", func(t *testing.T) {
				run(t, func(s *site) {
					d := s.StartDaemon(use(selector) + declaredWeb)
					link := s.AddLink("eth2")
					for _, prefix := range order {
						link.Add(prefix, lab.Label(map[string]string{public: "eth2", private: "eth2:1"}[prefix]))
						d.Sync(1)
					}
					s.Consul.WaitAddress("web", "10.0.0.10")

					link.Renumber(public, "203.0.113.77/24")

					s.requireWritten(d, "web")
				})
			})
		}
	}
}
