package renumber

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/readdress/readdress/test/internal/lab"
	"github.com/readdress/readdress/test/internal/nomadlab"
)

// A verdict is what `readdress can-remove --json` prints.
type verdict struct {
	Exit               int `json:"-"`
	Blockers, Warnings items
}

type item struct{ Kind, ID, Reason, Cure string }

type items []item

// names returns each item as "kind id".
func (list items) names() (names []string) {
	for _, i := range list {
		names = append(names, i.Kind+" "+i.ID)
	}
	return names
}

func (list items) named(name string) item {
	if at := slices.Index(list.names(), name); at >= 0 {
		return list[at]
	}
	return item{}
}

// commands returns what the cure has between backquotes.
func (i item) commands() (commands []string) {
	for _, match := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(i.Cure, -1) {
		commands = append(commands, match[1])
	}
	return commands
}

func canRemove(h *lab.Host, d *lab.Daemon, address string) verdict {
	h.Helper()
	result := d.CLI("can-remove", address, "--json")
	v := verdict{Exit: result.Exit}
	require.NoError(h, json.Unmarshal([]byte(result.Stdout), &v), result.Output())
	require.NotEqual(h, 1, v.Exit, result.Output())
	return v
}

// waitBlockers waits for exactly these blockers, and the exit status that goes with them.
func waitBlockers(h *lab.Host, d *lab.Daemon, address string, names ...string) (blockers items) {
	h.Helper()
	h.Eventually(func(t require.TestingT) {
		v := canRemove(h, d, address)
		require.ElementsMatch(t, names, v.Blockers.names(), "%+v", v.Blockers)
		require.Equal(t, 2*min(len(names), 1), v.Exit)
		blockers = v.Blockers
	})
	return blockers
}

func TestTheCuresOfServicesAndChecks(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const alias = "192.0.2.77"
		h.AddLink("eth0", oldAddress+"/24", alias+"/32")
		h.AddLink("eth1", newAddress+"/24")
		consul := h.StartConsul()
		h.ServeTCP(":8080")
		d := h.StartDaemon(onEth0)
		// Each case leaves the old address free, so that the next can use the same host.
		check := func(name, reason, cure string, apply func()) {
			h.Helper()
			blocker := waitBlockers(h, d, oldAddress, name)[0]
			require.Contains(h, blocker.Reason, reason)
			require.Contains(h, blocker.Cure, cure)
			apply()
			waitBlockers(h, d, oldAddress)
		}

		consul.Register(service("web", oldAddress, 8080))
		check("service web", "is in its Address", "set client_interface to the new", func() { d.Reload(onEth1) })

		bound := h.ServeTCP(oldAddress + ":5432")
		consul.Register(service("db", oldAddress, 5432))
		assert.NotContains(h, canRemove(h, d, oldAddress).Warnings.names(), "listener 5432/tcp", "its service is a blocker already")
		check("service db", "it is held", "listen", func() { bound.Close(); h.ServeTCP(":5432") })

		d.Reload(onEth1 + `follow { exclude = ["legacy", "probe"] }`)
		legacy := service("legacy", oldAddress, 8080)
		legacy.Address = newAddress
		consul.Register(legacy)
		check("service legacy", "in its Check[service:legacy].TCP", "register it on the new address", func() { consul.Register(service("legacy", newAddress, 8080)) })

		probe := &api.AgentCheckRegistration{Name: "probe", AgentServiceCheck: api.AgentServiceCheck{TCP: oldAddress + ":8080", Interval: "1h"}}
		require.NoError(h, consul.API.Agent().CheckRegister(probe))
		check("check probe", "follow.exclude", "stop excluding", func() { d.Reload(onEth1) })

		d.Reload(onEth1 + fmt.Sprintf("consul { config_dirs = [%q] }\n", h.Dir("other.d")))
		h.WriteFile(consul.ConfigDir+"/file.hcl", fmt.Sprintf("service {\nname = \"file\"\naddress = %q\nport = 8080\n}", oldAddress))
		consul.Reload()
		withFiles := onEth1 + fmt.Sprintf("consul { config_dirs = [%q] }\n", consul.ConfigDir)
		check("service file", "its move has failed", "consul.config_dirs", func() { d.Reload(withFiles) })

		d.Stop()
		consul.Register(service("late", oldAddress, 8080))
		check("service late", "readdress is stopped", "start readdress", d.Start)

		consul.Register(service("aside", alias, 8080))
		require.Contains(h, waitBlockers(h, d, alias, "service aside")[0].Cure, "follow.from")
		d.Reload(withFiles + fmt.Sprintf("follow { from = [%q] }", alias))
		waitBlockers(h, d, alias)
	})
}

func TestAPinnedServiceWaitsForItsOwner(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		consul := h.StartConsul()
		h.ServeTCP(":8080")
		consul.Register(service("backup", oldAddress, 8080))
		d := h.StartDaemon(onEth1)
		d.WaitHealthy()
		d.Reload(onEth0) // The service was here first, so it does not leave with the binding.
		d.WaitHealthy()
		d.Reload(onEth1)

		blocker := waitBlockers(h, d, oldAddress, "service backup")[0]
		require.Contains(h, blocker.Reason, "pinned to eth0")
		require.Contains(h, blocker.Cure, "register it on the new address")
		consul.Register(service("backup", newAddress, 8080))

		waitBlockers(h, d, oldAddress)
	})
}

func TestTheCatalogHasTheLastWord(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		consul := h.StartConsul()
		d := h.StartDaemon(onEth1)

		h.Eventually(func(t require.TestingT) { // The agent's first full syncs take the entry out again.
			enter(h, consul, &api.CatalogRegistration{Node: h.Name, SkipNodeUpdate: true, Service: &api.AgentService{Service: "web", Address: oldAddress}})
			v := canRemove(h, d, oldAddress)
			require.Equal(t, 2, v.Exit)
			require.Contains(t, v.Blockers.named("service web").Cure, "restart it")
		})
		consul.Restart()

		waitBlockers(h, d, oldAddress)
	})
}

func TestASecondaryAddressBlocksItsPrimary(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const secondary = "192.0.2.20"
		link := h.AddLink("eth0", oldAddress+"/24", secondary+"/24")
		h.Sysctl("net/ipv4/conf/all/promote_secondaries", "0")
		h.Sysctl("net/ipv4/conf/eth0/promote_secondaries", "0")
		h.StartConsul()
		d := h.StartDaemon(onEth0)

		blocker := waitBlockers(h, d, oldAddress, "address "+secondary)[0]
		require.Equal(h, []string{"sysctl -w net.ipv4.conf.all.promote_secondaries=1"}, blocker.commands())
		h.Sysctl("net/ipv4/conf/all/promote_secondaries", "1")

		waitBlockers(h, d, oldAddress)
		link.Remove(oldAddress + "/24")
		assert.NotContains(h, canRemove(h, d, secondary).Warnings.names(), "address "+secondary, "it is still on the host")
	})
}

func TestWarningsLeaveTheExitStatusAlone(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const oldIPv6 = "2001:db8::10"
		eth0 := h.AddLink("eth0", oldAddress+"/24", oldIPv6+"/64")
		eth1 := h.AddLink("eth1", newAddress+"/24")
		require.NoError(h, h.Netlink.RouteAdd(eth0.DefaultRoute("192.0.2.1", 100)))
		_, far, _ := net.ParseCIDR("10.7.0.0/16")
		require.NoError(h, h.Netlink.RouteAdd(&netlink.Route{LinkIndex: eth0.Device.Attrs().Index, Dst: far, Src: net.ParseIP(oldAddress), Table: 7}))
		listener, err := net.Listen("tcp", oldAddress+":22")
		require.NoError(h, err)
		defer listener.Close()
		conn, err := h.Dial(context.Background(), "tcp", oldAddress+":22")
		require.NoError(h, err)
		defer conn.Close()
		h.ServeUDP("[" + oldIPv6 + "]:53")
		consul := h.StartConsul()
		consul.Register(
			&api.AgentServiceRegistration{Name: "tagged", Address: newAddress, Tags: []string{"url=http://" + oldAddress + ":80/"}},
			&api.AgentServiceRegistration{Name: "meta", Address: newAddress, Meta: map[string]string{"peer": "addr:2001:DB8:0::10"}},
			&api.AgentServiceRegistration{Name: "longer", Address: oldAddress + "0", Tags: []string{oldAddress + "0", "1" + oldAddress, oldIPv6 + "0"}},
		)
		stale := h.WriteFile(consul.ConfigDir+"/join.hcl", "# peers\nretry_join = [\""+oldAddress+"\"]\n")
		d := h.StartDaemon(onEth1 + fmt.Sprintf("consul { config_dirs = [%q] }", consul.ConfigDir))

		v4, v6 := canRemove(h, d, oldAddress+"/24"), canRemove(h, d, oldIPv6)

		assert.Zero(h, v4.Exit+v6.Exit, "%+v %+v", v4, v6)
		assert.Subset(h, v4.Warnings.names(), []string{
			"source nomad", "service tagged", "file " + stale, "listener 22/tcp", "connection to our port 22", "connection to " + oldAddress + ":22",
			"route default via 192.0.2.1", "route 10.7.0.0/16 table 7",
		})
		assert.Subset(h, v6.Warnings.names(), []string{"service meta", "listener 53/udp"})
		assert.NotContains(h, slices.Concat(v4.Warnings, v6.Warnings).names(), "service longer")
		assert.Contains(h, v4.Warnings.named("file "+stale).Reason, "line 2")
		require.NoError(h, h.Netlink.RouteAdd(eth1.DefaultRoute("198.51.100.1", 200)))
		assert.NotContains(h, canRemove(h, d, oldAddress).Warnings.names(), "route default via 192.0.2.1", "another takes its place")
		assert.Contains(h, canRemove(h, d, "192.0.2.99").Warnings.named("address 192.0.2.99").Reason, "not an address of this host")
		assert.Contains(h, d.CLI("can-remove", "192.0.2.99").Stdout, "\n192.0.2.99 is not on this host, and nothing needs it: ")
		assert.Regexp(h, `\n  cure: .*\n\n192.0.2.10 can be removed: 0 blockers, \d+ warnings.\n$`, d.CLI("can-remove", oldAddress).Stdout)
	})
}

func TestCanRemoveNeverExitsZeroOnWhatItCouldNotSee(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		const agentAndNode = `agent_prefix "" { policy = "read" }` + "\n" + `node_prefix "" { policy = "read" }` + "\n"
		h.AddLink("eth0", oldAddress+"/24")
		consul := h.StartConsul(lab.WithACL())
		with := func(token string) string { return onEth0 + fmt.Sprintf("consul { token = %q }\n", token) }
		reader := with(consul.Token(agentAndNode + `service_prefix "" { policy = "read" }`))
		consul.Register(service("local", "127.0.0.1", 8080))
		d := h.StartDaemon(reader)
		fails := func(cause, config string, args ...string) {
			h.Helper()
			d.WriteConfig(config)
			result := d.CLI("can-remove", args...)
			assert.Equal(h, 1, result.Exit, result.Output())
			assert.Contains(h, result.Stderr, cause)
		}
		waitBlockers(h, d, oldAddress)

		fails("name one address", reader)
		fails(`"eth0" is not an IP address`, reader, "eth0")
		fails("is a network", reader, oldNet)
		fails("ACL not found", with("2f0e4a52-5c1b-4c6d-9a55-0b1d7c3e8f90"), oldAddress)
		fails("service:read", with(consul.Token(agentAndNode)), oldAddress)
		fails("the Nomad agent at http://127.0.0.1:4646 does not answer", reader+"nomad {}", oldAddress)
		fails("consul.config_dirs", reader+`consul { config_dirs = ["/no/such/folder"] }`, oldAddress)
		consul.Kill()
		fails("does not answer", reader, oldAddress)
	})
}

func TestCanRemoveWithNomadsACLs(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.StartConsul()
		nomad := nomadlab.Start(h, nomadlab.Config{Version: nomadlab.V1_6, Interface: "eth0", Consul: lab.ConsulHTTP, ACL: true})
		policy := h.Policy("nomad-policy")
		with := func(token string) lab.Result {
			return h.NewDaemon(onEth0+fmt.Sprintf("nomad { token = %q }", token)).CLI("can-remove", oldAddress)
		}

		documented := with(nomad.Token(policy))
		assert.Zero(h, documented.Exit, documented.Output())
		assert.Contains(h, documented.Stdout, "Nomad still gives "+oldAddress)
		for cause, token := range map[string]string{
			"Nomad refuses the token":      "",
			"may not read every namespace": nomad.Token(strings.Replace(policy, `"*"`, `"default"`, 1)),
		} {
			result := with(token)
			assert.Equal(h, 1, result.Exit, result.Output())
			assert.Contains(h, result.Stderr, cause)
		}
	})
}

func TestCanRemoveNeedsNoConfigFile(t *testing.T) {
	if _, err := os.Lstat("/etc/readdress.d"); err == nil {
		t.Skip("this machine has a config of its own, which may name a real agent")
	}
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.StartConsul().Register(service("web", oldAddress, 8080))

		result := h.Exec(h.Command(h.Readdress(), "can-remove", oldAddress, "--state-dir", h.Dir("state")))

		assert.Equal(h, 2, result.Exit, result.Output())
		assert.Contains(h, result.Stdout, "! service web:")
	})
}

func TestWhatBelongsToALeaseNeedsNoMove(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", oldAddress+"/24")
		h.AddLink("eth1", newAddress+"/24")
		h.ServeUDP(oldAddress + ":68")
		// As systemd-networkd adds them.
		for _, route := range []string{"192.0.2.1", "203.0.113.53 via 192.0.2.1", "default via 192.0.2.1"} {
			h.Root("ip", strings.Fields("route add "+route+" dev eth0 proto dhcp src "+oldAddress)...)
		}
		h.StartConsul()

		names := canRemove(h, h.StartDaemon(onEth1), oldAddress).Warnings.names()

		found := regexp.MustCompile(`(?m)^(route|listener) .*`).FindAllString(strings.Join(names, "\n"), -1)
		assert.Equal(h, []string{"route default via 192.0.2.1"}, found)
	})
}
