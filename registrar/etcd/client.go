package etcd

import (
	"cmp"
	"context"
	"errors"
	"time"

	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/netwatch"
)

const (
	callTimeout = 5 * time.Second
	// The first pause after a failure is short, since a DHCP client sets the routes just after the address.
	firstPause, longestPause = 25 * time.Millisecond, 3 * time.Second
	// A page is sized to about pageBytes, by the values of the one before.
	firstPage, largestPage, pageBytes = 64, 4096, 1 << 20
)

var errDisconnected = errors.New("the connection was lost")

// connect reads the files that the settings name. The client's calls end with ctx.
func connect(ctx context.Context, settings Settings, host func() binder.Host) (*clientv3.Client, error) {
	s := settings.WithEnvironment()
	password, err := s.Password()
	if err != nil {
		return nil, credentialsError{err}
	}
	conf := clientv3.Config{
		Context: ctx, Endpoints: s.Endpoints, Username: s.Username, Password: password, Logger: zap.NewNop(),
		DialTimeout: callTimeout, DialKeepAliveTime: 2 * callTimeout, DialKeepAliveTimeout: callTimeout,
		MaxUnaryRetries: 2, // the second is for a token that has expired
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(failFast), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: firstPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: longestPause}, MinConnectTimeout: callTimeout,
		})},
	}
	// Only then, since gRPC's own dialer also knows of proxies.
	if slices.ContainsFunc(netwatch.AddressesIn(strings.Join(s.Endpoints, " ")), host().Follows) {
		conf.DialOptions = append(conf.DialOptions, grpc.WithContextDialer(following(host)))
	}
	if s.CAFile+s.CertFile != "" {
		if conf.TLS, err = (transport.TLSInfo{TrustedCAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile}).ClientConfig(); err != nil {
			return nil, credentialsError{err}
		}
	}
	return clientv3.New(conf)
}

// following returns a dialer that looks for a member on this host wherever its configured address has moved to.
func following(host func() binder.Host) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, endpoint string) (conn net.Conn, err error) {
		var dialer net.Dialer
		if path, isSocket := strings.CutPrefix(endpoint, "unix:"); isSocket {
			return dialer.DialContext(ctx, "unix", strings.TrimPrefix(path, "//"))
		}
		at, notLiteral := netip.ParseAddrPort(endpoint)
		if notLiteral != nil {
			return dialer.DialContext(ctx, "tcp", endpoint)
		}
		err = fmt.Errorf("%s has left this host", at.Addr())
		for _, place := range host().Places(at.Addr()) {
			if conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(place, at.Port()).String()); err == nil {
				break
			}
		}
		return conn, err
	}
}

type credentialsError struct{ error }

// failFast makes a call fail with the reason why there is no connection. The library would wait, and then report only a timeout.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoke(ctx, method, request, reply, conn, append(opts, grpc.WaitForReady(false))...)
}

// list gives each key under a prefix as it was at one revision, and returns that.
func list(ctx context.Context, client *clientv3.Client, prefix string, each func(*mvccpb.KeyValue)) (revision int64, _ error) {
	end := clientv3.GetPrefixRangeEnd(prefix)
	for from, limit := prefix, firstPage; ; {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		page, err := client.Get(call, from, clientv3.WithRange(end), clientv3.WithLimit(int64(limit)), clientv3.WithRev(revision))
		cancel()
		if err != nil {
			return 0, err
		}
		size := 1
		for _, kv := range page.Kvs {
			each(kv)
			from, size = string(kv.Key)+"\x00", size+kv.Size()
		}
		if revision = cmp.Or(revision, page.Header.Revision); !page.More {
			return revision, nil
		}
		limit = min(max(1, len(page.Kvs)*pageBytes/size), largestPage)
	}
}

// watch gives each event after a revision, until the history is compacted, or the leader or the connection is lost.
func watch(ctx context.Context, client *clientv3.Client, prefix string, revision int64, each func(*clientv3.Event)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { // the library would try again for ever, in silence
		client.ActiveConnection().WaitForStateChange(ctx, connectivity.Ready)
		cancel(errDisconnected)
	}()
	watcher := clientv3.NewWatcher(client) // a stream of its own gets the present token
	defer watcher.Close()
	for answer := range watcher.Watch(clientv3.WithRequireLeader(ctx), prefix, clientv3.WithPrefix(), clientv3.WithRev(revision+1)) {
		if err := answer.Err(); err != nil {
			return err
		}
		for _, event := range answer.Events {
			each(event)
		}
	}
	return cmp.Or(context.Cause(ctx), errDisconnected)
}

// put replaces a value, unless the key has changed since a revision. It keeps the lease, and so can't make a key.
// It returns the key as it then is, or nil for one that is gone.
func put(ctx context.Context, client *clientv3.Client, name, value string, revision int64) (kv *mvccpb.KeyValue, done bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(name), "=", revision)).
		Then(clientv3.OpPut(name, value, clientv3.WithIgnoreLease()), clientv3.OpGet(name)).
		Else(clientv3.OpGet(name)).Commit()
	if err != nil {
		return nil, false, err
	}
	if found := answer.Responses[len(answer.Responses)-1].GetResponseRange().Kvs; len(found) > 0 {
		kv = found[0]
	}
	return kv, answer.Succeeded, nil
}
