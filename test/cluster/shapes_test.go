package cluster

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

// A shape is one way in which people set an agent up. In its texts, $A is the first lease, and $DIR the host's folder.
type shape struct {
	settings, flags string
	// config is readdress's, beside client_interface and the restart.
	config string
	// before prepares the host, and between runs before each renumbering.
	before, between func(c *lab.Cluster, next string)
	// member is the address that it advertises, if that is not the lease.
	member string
	// cure is what status must advise beforehand, if the agent can't be moved.
	cure string
	// usual is set for those that `make test` takes.
	usual bool
}

const (
	bound = `bind_addr = "$A"` + "\n"
	// natAddress leads to the host through the router.
	natAddress = "10.8.0.10"
)

var shapes = map[string]shape{
	"bound to a literal":            {settings: bound},
	"bound to a template":           {settings: `bind_addr = "{{ GetInterfaceIP \"eth0\" }}"`, usual: true},
	"on all addresses":              {settings: lab.Wildcard("$A")},
	"on all, by template":           {settings: `bind_addr = "0.0.0.0"` + "\n" + `advertise_addr = "{{ GetInterfaceIP \"eth0\" }}"`},
	"no address is set":             {before: func(c *lab.Cluster, _ string) { c.Eth1.Delete() }},
	"bound and advertised":          {settings: bound + `advertise_addr = "$A"` + "\n" + `advertise_addr_wan = "203.0.113.7"`},
	"it does not leave on a signal": {settings: bound + "leave_on_terminate = false\nskip_leave_on_interrupt = true"},

	"the API on all addresses":      {settings: bound + `client_addr = "0.0.0.0"`},
	"the API on loopback and there": {settings: bound + `client_addr = "127.0.0.1 $A"`},
	"the API there alone":           {settings: bound + `client_addr = "$A"`, config: `consul { address = "$A:8500" }`, usual: true},
	"addresses like client_addr":    {settings: bound + `client_addr = "127.0.0.1 $A"` + "\n" + `addresses { http = "127.0.0.1 $A" }`},
	"a unix socket among them":      {settings: bound + `addresses { http = "127.0.0.1 unix://$DIR/consul.sock $A", dns = "$A" }`, usual: true},
	"the API on every private address": {
		settings: bound + `client_addr = "127.0.0.1 {{ GetPrivateIPs }}"`,
		between: func(c *lab.Cluster, _ string) { // another link is renumbered, and back for the comparison of the listeners
			c.Eth1.Renumber(lab.OnEth1+"/24", "10.2.0.11/24")
			c.Eth1.Renumber("10.2.0.11/24", lab.OnEth1+"/24")
		},
	},
	"beside a public link that has no address yet": {settings: bound, before: func(c *lab.Cluster, _ string) { c.AddLink("wan0") }},
	"behind NAT": {settings: bound + `advertise_addr = "` + natAddress + `"`, member: natAddress, before: translateTo, between: translateTo},

	"a dead entry in retry_join": {
		settings: bound,
		before: func(c *lab.Cluster, _ string) {
			c.Router.Root("nft", "table ip lab { chain forward { type filter hook forward priority 0; ip daddr 10.9.0.99 drop; }; }")
		},
		between: func(c *lab.Cluster, _ string) {
			c.WriteFile(c.Agent.ConfigDir+"/-first.hcl", `retry_join = ["10.9.0.99"]`)
		},
	},
	"with comments and look-alike keys": {settings: bound + "/* advertise_addr = \"10.7.7.7\"\n*/\nnode_meta { agent = \"x\", bind_addr = \"10.7.7.7\" }"},
	"one file, with a template":         {settings: `bind_addr = "{{ GetInterfaceIP \"eth0\" }}"`, flags: "-config-file $DIR/consul.d/0.hcl -config-file $DIR/consul.d/consul.hcl"},
	"a template as a flag":              {flags: "-bind {{GetPrivateIP}}"},

	"a literal as a flag":       {flags: "-bind $A", cure: "take the flag off", usual: true},
	"one file, with a literal":  {settings: bound, flags: "-config-file $DIR/consul.d/0.hcl -config-file $DIR/consul.d/consul.hcl", cure: "-config-dir"},
	"a literal in a later file": {before: func(c *lab.Cluster, _ string) { c.WriteFile(c.Agent.ConfigDir+"/zzz.hcl", lab.BoundTo(lab.OnEth0)) }, cure: "rename"},
}

func translateTo(c *lab.Cluster, lease string) {
	c.Router.Root("nft", fmt.Sprintf(`flush ruleset; table ip nat {
		chain inbound { type nat hook prerouting priority -100; ip daddr %[1]s dnat to %[2]s; }
		chain outbound { type nat hook postrouting priority 100; ip saddr %[2]s snat to %[1]s; }
	}`, natAddress, lease))
}

func TestEachShapeOfAgent(t *testing.T) {
	t.Parallel()
	for name, shape := range shapes {
		t.Run(name, func(t *testing.T) {
			if !shape.usual {
				lab.SoakOnly(t)
			}
			lab.Run(t, func(h *lab.Host) { shape.try(h.StartCluster()) })
		})
	}
}

func (shape shape) try(c *lab.Cluster) {
	fill := strings.NewReplacer("$A", lab.OnEth0, "$DIR", c.Path()).Replace
	c.NewAgent(fill(shape.settings)).SetFlags(fill(shape.flags))
	if shape.before != nil {
		shape.before(c, lab.OnEth0)
	}
	c.Agent.Start()
	s := withWeb(c, lab.OnEth0)
	d := s.start(lab.UseEth0 + s.Agent.Block() + fill(shape.config))
	listeners := s.listeners()

	if shape.cure != "" {
		require.Contains(s, d.Status().Warning("agent_move").Cure, shape.cure)
		s.DHCP.Renumber(fresh)
		require.Contains(s, d.WaitProblem("agent_move").Cure+d.Status().Problem("agent_address_gone").Cure, shape.cure)
		s.Agent.WaitAddress("web", fresh)
		s.requireNoRestart(d)
		require.Equal(s, listeners, s.listeners())
		return
	}
	require.Empty(s, d.Status().Warnings)
	for i, address := range []string{fresh, "10.1.0.78"} {
		if shape.between != nil {
			shape.between(c, address)
		}
		s.DHCP.Renumber(address)

		s.WaitMember(cmp.Or(shape.member, address))
		s.WaitReached("web", address)
		require.Empty(s, d.WaitHealthy().Warnings)
		require.Equal(s, i+1, s.Agent.Restarts())
		require.Equal(s, strings.ReplaceAll(listeners, lab.OnEth0+":", address+":"), s.listeners())
	}
	s.waitNoTrace()
}

// listeners returns the sockets on Consul's ports.
func (s site) listeners() string {
	s.Helper()
	return s.Root("sh", "-c", `ss -Hlntu | awk '$5 ~ /:8[356]0[01]$/ { print $1, $5 }' | LC_ALL=C sort`)
}

func TestTheOwnersLaterEditWins(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitMoved(d, fresh)

		s.Agent.Configure(lab.BoundTo(lab.OnEth1))

		s.WaitFor("the override to go", func() bool { return !strings.Contains(s.ReadFile(s.Agent.AddressFile), "bind_addr") })
		s.Agent.Stop()
		s.Agent.Start()
		require.Equal(s, lab.OnEth1, s.Agent.Address())
	})
}

func TestWithTheStateLostTheFileIsStillWorkedOutAfresh(t *testing.T) {
	run(t, func(s site) {
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.DHCP.Renumber(fresh)
		s.waitMoved(d, fresh)
		d.Stop()
		require.NoError(s, os.RemoveAll(d.StateDir))
		s.DHCP.Renumber("10.1.0.78")

		d.Start()

		s.waitMoved(d, "10.1.0.78")
	})
}

func TestDamagedStateCostsNoMoveAndIsAProblemUntilItIsDealtWith(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"state.json", "agent.json"} {
		t.Run(file, func(t *testing.T) {
			run(t, func(s site) {
				d := s.start(lab.UseEth0 + s.Agent.Block())
				d.Stop()
				require.NoError(s, os.Truncate(filepath.Join(d.StateDir, file), 40))
				s.DHCP.Renumber(fresh)

				d.Start()
				s.WaitMember(fresh)
				s.WaitReached("web", fresh)
				d.Stop()
				d.Start()

				kept, err := filepath.Glob(d.StateDir + "/*corrupt*")
				require.NoError(s, err)
				require.Len(s, kept, 1)
				require.Contains(s, d.WaitProblem("state").Message, kept[0])
				require.NoError(s, os.Remove(kept[0]))
				d.WaitHealthy()
			})
		})
	}
}

func TestAnAddressOnASecondBindingFollows(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h.StartCluster(), lab.BoundTo(lab.OnEth0)+`advertise_addr_wan = "`+lab.OnEth1+`"`, lab.OnEth0)
		d := s.start(lab.UseEth0 + s.Agent.Block() + `network "wan" { interface = "eth1" }`)

		s.Eth1.Renumber(lab.OnEth1+"/24", "10.2.0.11/24")

		s.Eventually(func(t require.TestingT) {
			node, _, err := s.Server.API.Catalog().Node(s.Name, nil)
			require.NoError(t, err)
			require.NotNil(t, node)
			require.Equal(t, "10.2.0.11", node.Node.TaggedAddresses["wan"])
		})
		s.waitMoved(d, lab.OnEth0)
	})
}

func TestAPrivateAgentGoesToAPublicAddressOnlyIfThatIsAllowed(t *testing.T) {
	run(t, func(s site) {
		const public = "203.0.113.10"
		s.Router.Root("ip", "address", "add", "203.0.113.1/24", "dev", "net1")
		d := s.start(lab.UseEth0 + s.Agent.Block())

		s.Eth0.Remove(lab.OnEth0 + "/24")
		s.Eth0.Add(public+"/24", lab.Lease(3600))
		require.NoError(s, s.Netlink.RouteAdd(s.Eth0.DefaultRoute("203.0.113.1", 100)))

		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Contains(t, status.Problem("agent_move").Cure, "allow_public")
		})
		s.requireNoRestart(d)
		require.NoFileExists(s, s.Agent.AddressFile)

		d.Reload(lab.UseEth0 + strings.Replace(s.Agent.Block(), "{", "{\nallow_public = true", 1))
		s.waitMoved(d, public)
	})
}

func TestServersThatWereRenumberedTooAreFoundByName(t *testing.T) {
	run(t, func(s site) {
		const moved = "10.9.0.20"
		hosts := s.WriteFile("hosts", moved+" consul.example.com\n")
		require.NoError(s, os.Chmod(hosts, 0o644))
		require.NoError(s, unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, "")) // the lab has mounts of its own
		s.WriteFile(s.Agent.ConfigDir+"/join.hcl", `retry_join = ["consul.example.com"]`)
		s.Agent.Stop()
		s.Agent.Start()
		d := s.start(lab.UseEth0 + s.Agent.Block())
		s.Server.Kill()
		s.ServerHost.Root("sh", "-c", "ip address add "+moved+"/24 dev eth0; ip address del "+lab.ServerAddress+"/24 dev eth0")
		s.Server.Bind = moved
		s.Server.Start()

		s.DHCP.Renumber(fresh)

		s.WaitMember(fresh)
		require.False(s, slices.ContainsFunc(d.Logged("problem"), func(e lab.LogEntry) bool { return strings.Contains(fmt.Sprint(e), "no Consul server") }))
	})
}
