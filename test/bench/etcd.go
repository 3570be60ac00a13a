package main

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/test/internal/etcdlab"
	"github.com/readdress/readdress/test/internal/lab"
)

const etcdKeys, etcdCrowd, etcdRounds = 100, 100_000, 15

// A keyHolder is a host with leased keys in an etcd of its network.
type keyHolder struct {
	*lab.Host
	eth0    *lab.Link
	etcd    *etcdlab.Etcd
	prefix  string
	address netip.Addr
	// revisions holds that of each key's last write.
	revisions map[string]int64
}

func (b *bench) newKeyHolder(e *etcdlab.Etcd, name, address string) *keyHolder {
	k := &keyHolder{Host: b.NewHost(name), etcd: e, prefix: "/services/" + name + "/", address: netip.MustParseAddr(address), revisions: map[string]int64{}}
	k.eth0 = k.AddLink("eth0", address+"/16").Plug("etcd")
	k.Cleanup(k.ServeTCP(":8080").Close)
	lease := e.Lease()
	for i := range etcdKeys {
		key := fmt.Sprint(k.prefix, i)
		k.revisions[key] = e.Put(key, k.value(), lease)
	}
	return k
}

func (k *keyHolder) value() string { return etcdlab.Endpoint(k.address.String() + ":8080") }

// move returns the time from the host's new address until a watcher has seen every key there.
func (k *keyHolder) move(write func()) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	events := k.etcd.Client.Watch(ctx, k.prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-events
	k.eth0.Remove(k.address.String() + "/16")
	k.address = k.address.Next()
	began := time.Now()
	k.eth0.Add(k.address.String() + "/16")
	write()
	for seen := 0; seen < etcdKeys; {
		answer := <-events
		require.NoError(k, ctx.Err())
		for _, event := range answer.Events {
			require.Equal(k, k.value(), string(event.Kv.Value))
			k.revisions[string(event.Kv.Key)] = event.Kv.ModRevision
			seen++
		}
	}
	return time.Since(began)
}

// writeBare is the least that moves the keys: a new connection, since the old one has died, and a transaction for each key that it knows beforehand.
func (k *keyHolder) writeBare(atOnce int) {
	client := k.etcd.Connect(k.Host)
	defer client.Close()
	var writers errgroup.Group
	writers.SetLimit(atOnce)
	for key, revision := range k.revisions {
		writers.Go(func() error {
			unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", revision)
			_, err := client.Txn(context.Background()).If(unchanged).Then(clientv3.OpPut(key, k.value(), clientv3.WithIgnoreLease())).Commit()
			return err
		})
	}
	require.NoError(k, writers.Wait())
}

// awaitWatch returns once readdress has listed the keys again, which would slow the next move down.
func (k *keyHolder) awaitWatch(d *lab.Daemon) {
	const last = "/services/~"
	isShown := func() bool { return strings.Contains(d.CLI("status").Stdout, last) }
	k.etcd.Put(last, k.value())
	k.WaitFor("the listing to reach its last key", isShown)
	k.etcd.Do(clientv3.OpDelete(last))
	k.WaitFor("the watch to begin", func() bool { return !isShown() })
}

// etcd compares a move with a bare client's at its best concurrency, and memory among many other keys with that among a tenth of them.
func (b *bench) etcd() {
	server := b.NewHost("etcd")
	server.AddLink("eth0", "10.7.0.1/16").Plug("etcd")
	e := etcdlab.New(server, "10.7.0.1", server.DiskDir("etcd"))
	e.Start()
	defer e.Kill()
	ours, bare := b.newKeyHolder(e, "ours", "10.7.1.1"), b.newKeyHolder(e, "bare", "10.7.2.1")
	d := ours.NewDaemon(lab.UseEth0 + e.Block())
	d.StateDir = ours.DiskDir("state")
	quiet := &site{Site: &lab.Site{Host: ours.Host}}
	// Each size is listed by a daemon of its own, which then moves the keys and lists them again.
	peak := func(crowd int) float64 {
		e.Fill(crowd)
		d.Start()
		quiet.processes = []*lab.Process{d.Process, e.Process}
		d.WaitHealthy()
		ours.move(func() {})
		ours.awaitWatch(d)
		return float64(d.PeakResident()) / 1e6
	}
	few := peak(etcdCrowd / 10)
	d.Stop()
	many := peak(etcdCrowd)
	defer d.Kill()

	var moves []time.Duration
	floors := map[int][]time.Duration{}
	for range etcdRounds {
		quiet.settle()
		moves = append(moves, ours.move(func() {}))
		ours.awaitWatch(d)
		for _, atOnce := range []int{8, 32, etcdKeys} {
			quiet.settle()
			floors[atOnce] = append(floors[atOnce], bare.move(func() { bare.writeBare(atOnce) }))
		}
	}
	floor := min(median(floors[8]), median(floors[32]), median(floors[etcdKeys]))
	b.report.times(fmt.Sprintf("etcd, %d keys among %d: against a bare client", etcdKeys, etcdCrowd), median(moves), floor, 2)
	b.report.ratio(fmt.Sprintf("etcd, peak memory: %d other keys against %d", etcdCrowd, etcdCrowd/10), "%.1f MB", many, few, 1.25)
}
