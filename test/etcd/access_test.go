package etcd

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/readdress/readdress/test/internal/etcdlab"
	"github.com/readdress/readdress/test/internal/lab"
)

const password = " correct horse "

func errOf[T any](_ T, err error) error { return err }

// Each step is an operator's: read the problem, apply its cure, look again.
func TestStatusLeadsThroughTLSAndAUser(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		h.AddLink("eth0", first+"/24")
		h.AddLink("eth1", onEth1+"/24")
		ca, e := h.NewCA("etcd"), etcdlab.New(h, "127.0.0.1", h.Dir("etcd"))
		server, ours := ca.Issue("etcd"), ca.Issue("host")
		e.Endpoint, e.TLS = "https://127.0.0.1:2379", ca.ClientConfig(ca.Issue("root"))
		e.Flags = append(e.Flags, "--cert-file", server.File, "--key-file", server.KeyFile, "--trusted-ca-file", ca.File, "--client-cert-auth", "--bcrypt-cost", "4")
		e.Start()
		e.Put("/services/web", first)
		ctx, root := context.Background(), e.Client
		require.NoError(h, errors.Join(
			errOf(root.UserAdd(ctx, "root", "root")), errOf(root.RoleAdd(ctx, "root")), errOf(root.UserGrantRole(ctx, "root", "root")),
			errOf(root.UserAdd(ctx, "readdress", password)), errOf(root.RoleAdd(ctx, "mover")), errOf(root.UserGrantRole(ctx, "readdress", "mover")),
			errOf(root.AuthEnable(ctx)),
		))
		grant := func(prefix string, permission clientv3.PermissionType) {
			require.NoError(h, errOf(root.RoleGrantPermission(ctx, "mover", prefix, clientv3.GetPrefixRangeEnd(prefix), permission)))
		}
		d := h.StartDaemon(lab.UseEth0 + e.Block())
		diagnoses := func(mention string) {
			h.Helper()
			d.WaitStatus(func(t require.TestingT, status lab.Status) {
				require.Regexp(t, mention, status.Problem("etcd").Message+"\n"+status.Problem("etcd").Cure)
			})
			status := d.CLI("status").Output()
			h.Logf("\n%s", status)
			require.NotContains(h, status+d.Log(), "horse")
		}

		diagnoses("unknown authority")
		block := e.Block(fmt.Sprintf("ca_file = %q\ncert_file = %q\nkey_file = %q\nusername = \"readdress\"\npassword_file = %q", ca.File, ours.File, ours.KeyFile, h.Path("password")))
		d.Reload(lab.UseEth0 + block)
		diagnoses("password: no such file")
		h.WriteFile("password", "wrong horse\n")
		diagnoses("invalid user ID or password")
		h.WriteFile("password", "\ufeff"+password+"\r\n")
		diagnoses("permission to read under /services/\n.*readwrite /services/")
		grant("/services/", clientv3.PermissionType(clientv3.PermRead))
		diagnoses("permission to read under /skydns/")
		grant("/skydns/", clientv3.PermissionType(clientv3.PermRead))
		d.WaitHealthy()

		require.Contains(h, d.Plan("--interface", "eth1").Problem("etcd").Message, "permission to write under /services/")
		d.Reload(lab.UseEth1 + block)
		diagnoses("permission to write under /services/")
		grant("/services/", clientv3.PermissionType(clientv3.PermReadWrite))
		e.WaitValue("/services/web", onEth1)

		d.Stop()
		d.Env = []string{
			"ETCDCTL_ENDPOINTS=" + e.Endpoint, "ETCDCTL_USER=readdress:" + password,
			"ETCDCTL_CACERT=" + ca.File, "ETCDCTL_CERT=" + ours.File, "ETCDCTL_KEY=" + ours.KeyFile,
		}
		d.WriteConfig(lab.UseEth0 + `etcd { prefixes = ["/services/"] }`)
		d.Start()
		e.WaitValue("/services/web", first)

		// A restart of etcd ends every token.
		e.Kill()
		d.WaitProblem("etcd")
		e.Start()
		d.WaitHealthy()
		require.NotContains(h, d.Log(), "horse")
	})
}
