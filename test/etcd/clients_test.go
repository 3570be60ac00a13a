package etcd

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/client/v3/naming/endpoints"
	"go.etcd.io/etcd/client/v3/naming/resolver"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	"github.com/readdress/readdress/test/internal/etcdlab"
	"github.com/readdress/readdress/test/internal/lab"
)

// leaseSeconds is far less than the kernel takes to give up on the owner's dead connection.
const leaseSeconds = 10

// serveAndRegister is a workload that knows nothing of readdress. It keeps its lease alive until the session is closed.
func serveAndRegister(c *lab.Cluster, e *etcdlab.Etcd) *concurrency.Session {
	c.Helper()
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", ":9000")
	require.NoError(c, err)
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()

	client := e.Connect(c.Host)
	session, err := concurrency.NewSession(client, concurrency.WithTTL(leaseSeconds))
	require.NoError(c, err)
	manager, err := endpoints.NewManager(client, "/services/greeter")
	require.NoError(c, err)
	address, lease := lab.OnEth0+":9000", clientv3.WithLease(session.Lease())
	require.NoError(c, manager.AddEndpoint(context.Background(), "/services/greeter/"+address, endpoints.Endpoint{Addr: address}, lease))
	_, err = client.Put(context.Background(), "/skydns/test/greeter/one", fmt.Sprintf(`{"host":%q,"port":9000,"ttl":1}`, lab.OnEth0), lease)
	require.NoError(c, err)
	return session
}

// dialGreeter returns a call on one gRPC connection from the far host, which gives the address that answered.
func dialGreeter(c *lab.Cluster, e *etcdlab.Etcd) (call func() (string, error)) {
	c.Helper()
	builder, err := resolver.NewBuilder(e.Connect(c.FarHost))
	require.NoError(c, err)
	options := append(etcdlab.DialOptions(c.FarHost), grpc.WithResolvers(builder), grpc.WithTransportCredentials(insecure.NewCredentials()))
	conn, err := grpc.NewClient("etcd:////services/greeter", options...)
	require.NoError(c, err)
	return func() (string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		var server peer.Peer
		_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Peer(&server))
		return fmt.Sprint(server.Addr), err
	}
}

func startCoreDNS(c *lab.Cluster, e *etcdlab.Etcd) (lookup func() ([]string, error)) {
	c.Helper()
	h := c.ServerHost
	corefile := h.WriteFile("Corefile", fmt.Sprintf("test:5353 {\netcd {\npath /skydns\nendpoint %s\n}\n}\n", e.Endpoint))
	h.Start("coredns", h.Command(h.Tool("coredns"), "-conf", corefile))
	dns := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return c.FarHost.Dial(ctx, network, lab.ServerAddress+":5353")
	}}
	return func() ([]string, error) { return dns.LookupHost(context.Background(), "greeter.test.") }
}

func TestClientsFindAServerAgainAfterDHCP(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		c := h.NewCluster()
		e := etcdlab.Start(c.ServerHost, lab.ServerAddress)
		session, call, lookup := serveAndRegister(c, e), dialGreeter(c, e), startCoreDNS(c, e)
		waitFound := func(address string) {
			h.Helper()
			h.Eventually(func(t require.TestingT) {
				found, err := lookup()
				require.NoError(t, err)
				require.Equal(t, []string{address}, found)
				reached, err := call()
				require.NoError(t, err)
				require.Equal(t, address+":9000", reached)
			})
		}
		waitFound(lab.OnEth0)
		d := c.StartDaemon(lab.UseEth0 + e.Block())
		require.Empty(h, d.WaitHealthy().Warnings)

		c.DHCP.Renumber("10.1.0.77")

		waitFound("10.1.0.77")
		d.WaitHealthy()
		change := d.WaitChange("10.1.0.77")
		h.Logf("\n%s\n%s", d.CLI("status").Output(), d.CLI("history").Output())
		require.Equal(h, 2, change.Event("etcd key moved").Count)
		require.NotNil(h, change.OutageSeconds)

		left := int64(leaseSeconds)
		h.WaitFor("the owner to renew its lease from the new address", func() bool {
			before := left
			left = etcdlab.Must(h, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
				return e.Client.TimeToLive(ctx, session.Lease())
			}).TTL
			require.GreaterOrEqual(h, left, int64(0), "the lease is lost")
			return left > before
		})
		require.Len(h, e.Values("/s"), 2)
		require.NoError(h, session.Close())
		require.Empty(h, e.Values("/s"))
		d.WaitHealthy()
	})
}
