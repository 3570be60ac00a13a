// Package etcdlab runs etcd in a lab.
package etcdlab

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/readdress/readdress/test/internal/lab"
)

// An Etcd is a cluster of one member.
type Etcd struct {
	*lab.Process
	// Endpoint is its URL, and Client is connected to that from its own host.
	Endpoint string
	Client   *clientv3.Client
	// TLS is what further clients connect with.
	TLS *tls.Config
	// Flags count from the next start.
	Flags []string

	host *lab.Host
}

// New prepares a member that listens on an address, with its data in dir.
func New(h *lab.Host, address, dir string) *Etcd {
	return &Etcd{Endpoint: "http://" + net.JoinHostPort(address, "2379"), host: h, Flags: []string{"--data-dir", dir}}
}

// Start starts a member that keeps its data in memory.
func Start(h *lab.Host, address string) *Etcd {
	h.Helper()
	e := New(h, address, h.Dir("etcd"))
	e.Start()
	return e
}

// Start starts the member, or starts it again, and waits until it serves.
func (e *Etcd) Start() {
	h := e.host
	h.Helper()
	args := append([]string{"--listen-client-urls", e.Endpoint, "--advertise-client-urls", e.Endpoint, "--listen-peer-urls", "http://127.0.0.1:2380"}, e.Flags...)
	e.Process = h.Start("etcd", h.Command(h.Tool("etcd"), args...))
	e.WaitReady(func() bool { return strings.Contains(e.Log(), "ready to serve client requests") })
	if e.Client == nil {
		e.Client = e.Connect(h)
	}
}

// Connect returns a client whose connections start on a host.
func (e *Etcd) Connect(from *lab.Host) *clientv3.Client {
	from.Helper()
	return e.ConnectAs(from, "", "")
}

// ConnectAs is [Etcd.Connect] for a user.
func (e *Etcd) ConnectAs(from *lab.Host, user, password string) *clientv3.Client {
	from.Helper()
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{e.Endpoint}, TLS: e.TLS, Username: user, Password: password, Logger: zap.NewNop(), DialOptions: DialOptions(from),
		MaxCallSendMsgSize: 8 << 20,
	})
	require.NoError(from, err)
	from.Cleanup(func() { _ = client.Close() })
	return client
}

// DialOptions make a gRPC client connect from a host, and soon again after a failure.
func DialOptions(from *lab.Host) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return from.Dial(ctx, "tcp", address) }),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second}, MinConnectTimeout: lab.Patience}),
	}
}

// Block returns readdress's etcd block for the prefixes /services/ and /skydns/, with further lines.
func (e *Etcd) Block(lines ...string) string {
	return fmt.Sprintf("etcd {\nendpoints = [%q]\nprefixes = [\"/services/\", \"/skydns/\"]\n%s\n}\n", e.Endpoint, strings.Join(lines, "\n"))
}

// Must returns the answer to a call that has to succeed.
func Must[T any](h *lab.Host, call func(context.Context) (T, error)) T {
	h.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	answer, err := call(ctx)
	require.NoError(h, err)
	return answer
}

// Do carries out operations in one transaction, and returns the revision after it.
func (e *Etcd) Do(ops ...clientv3.Op) (revision int64) {
	e.host.Helper()
	return Must(e.host, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return e.Client.Txn(ctx).Then(ops...).Commit()
	}).Header.Revision
}

// Put writes a key, and returns the revision of that.
func (e *Etcd) Put(key, value string, options ...clientv3.OpOption) (revision int64) {
	e.host.Helper()
	return e.Do(clientv3.OpPut(key, value, options...))
}

// Revision changes with each write.
func (e *Etcd) Revision() int64 {
	e.host.Helper()
	return e.Do(clientv3.OpGet("/"))
}

// Lease returns a new one that outlasts any test.
func (e *Etcd) Lease() clientv3.OpOption {
	e.host.Helper()
	return clientv3.WithLease(Must(e.host, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) { return e.Client.Grant(ctx, 3600) }).ID)
}

// Values returns the keys under a prefix.
func (e *Etcd) Values(prefix string) map[string]string {
	e.host.Helper()
	values := map[string]string{}
	for _, kv := range Must(e.host, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return e.Client.Get(ctx, prefix, clientv3.WithPrefix())
	}).Kvs {
		values[string(kv.Key)] = string(kv.Value)
	}
	return values
}

// Value returns that of one key, or "".
func (e *Etcd) Value(key string) string {
	e.host.Helper()
	return e.Values(key)[key]
}

// WaitValue waits until a key has a value.
func (e *Etcd) WaitValue(key, want string) {
	e.host.Helper()
	e.host.Eventually(func(t require.TestingT) { require.Equal(t, want, e.Value(key), key) })
}

// Fill writes n keys of other hosts under /services/.
func (e *Etcd) Fill(n int) {
	e.host.Helper()
	const perTransaction = 128
	for first := 0; first < n; first += perTransaction {
		var ops []clientv3.Op
		for i := first; i < min(first+perTransaction, n); i++ {
			address := fmt.Sprintf("172.%d.%d.%d:8080", 16+i>>16, i>>8&255, i&255)
			ops = append(ops, clientv3.OpPut(fmt.Sprintf("/services/app-%d/%s", i%50, address), Endpoint(address)))
		}
		e.Do(ops...)
	}
}

// Endpoint is a value as gRPC's resolver reads it.
func Endpoint(address string) string {
	return fmt.Sprintf(`{"Op":0,"Addr":%q,"Metadata":null}`, address)
}
