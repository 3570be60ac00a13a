package etcd

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/readdress/readdress/test/internal/etcdlab"
	"github.com/readdress/readdress/test/internal/lab"
)

// Each step renumbers the host while the owners write and delete, and kills readdress after some of its writes.
func TestCampaign(t *testing.T) {
	seed, steps := lab.Campaign(t, "SOAK_ETCD_STEPS", 8)
	run(t, func(s site) {
		s.Logf("SEED=%d", seed)
		random, lease := rand.New(rand.NewPCG(seed, 0)), s.etcd.Lease()
		d, address := s.start(""), first
		// The owners believe in the address on which they first registered.
		believed, notes := map[string]string{}, map[string]int{}
		write := func(name string) clientv3.Op {
			notes[name]++
			return clientv3.OpPut(name, fmt.Sprint(believed[name], " ", notes[name]), lease)
		}

		for step := range steps {
			var ops []clientv3.Op
			for i := range 100 {
				name := fmt.Sprintf("/services/%d/%d", step, i)
				believed[name] = address
				ops = append(ops, write(name))
			}
			s.etcd.Do(ops...)
			s.Eventually(func(t require.TestingT) { require.Len(t, s.keysOf(d), len(believed)) })
			ctx, stopWatching := context.WithTimeout(context.Background(), lab.Patience)
			writes := s.etcd.Client.Watch(ctx, "/services/", clientv3.WithPrefix(), clientv3.WithRev(s.etcd.Revision()+1))
			next := fmt.Sprint("192.0.2.", 21+step%200)

			s.renumber(address, next)
			address = next
			killAfter, owners := random.IntN(100), random.Perm(100)[:40]
			for seen := 0; len(owners) > 0 || seen < killAfter; {
				if seen < killAfter {
					answer := <-writes
					require.NoError(s, ctx.Err())
					seen += len(answer.Events)
				}
				if seen >= killAfter && d.Running() && step%4 != 0 {
					d.Kill()
				}
				if len(owners) == 0 {
					continue
				}
				name := fmt.Sprintf("/services/%d/%d", step, owners[0])
				if owners = owners[1:]; random.IntN(2) == 0 {
					s.etcd.Do(write(name))
				} else {
					s.etcd.Do(clientv3.OpDelete(name))
					delete(believed, name)
				}
			}
			stopWatching()
			if !d.Running() {
				if random.IntN(2) == 0 { // the keys are left on an address that state.json may never have had
					address = fmt.Sprint("192.0.2.", 240+step%2)
					s.renumber(next, address)
				}
				d.Start()
			}

			want := map[string]string{}
			for name := range believed {
				want[name] = fmt.Sprint(address, " ", notes[name])
			}
			s.Eventually(func(t require.TestingT) { require.Equal(t, want, s.etcd.Values("/services/"), "step %d", step) })
			d.WaitHealthy()
			for name := range believed {
				if strings.HasPrefix(name, fmt.Sprintf("/services/%d/", step-1)) {
					s.etcd.Do(clientv3.OpDelete(name))
					delete(believed, name)
				}
			}
		}
	})
}

func TestTheWatchStartsAgainAfterACompactionAndARestart(t *testing.T) {
	run(t, func(s site) {
		s.etcd.Put("/services/gone", first)
		d := s.start("")
		s.etcd.Kill()
		d.WaitStatus(func(t require.TestingT, status lab.Status) { // for a moment it says only that the connection was lost
			require.Contains(t, status.Problem("etcd").Message, "connection refused")
		})

		d.Pause()
		s.etcd.Start()
		s.etcd.Do(clientv3.OpDelete("/services/gone"), clientv3.OpPut("/services/unseen", first))
		revision := s.etcd.Put("/elsewhere", "")
		etcdlab.Must(s.Host, func(ctx context.Context) (*clientv3.CompactResponse, error) {
			return s.etcd.Client.Compact(ctx, revision)
		})
		d.Resume()
		d.WaitHealthy()
		s.etcd.Put("/services/later", first)
		s.waitState(d, "/services/later", lab.Current)
		s.renumber(first, second)

		s.Eventually(func(t require.TestingT) {
			require.Equal(t, map[string]string{"/services/unseen": second, "/services/later": second}, s.etcd.Values("/services/"))
		})
		require.Len(s, s.keysOf(d), 2)
	})
}

func TestALostLeaderIsAProblemUntilThereIsOne(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h)
		member := func(name, port string) []string {
			peer := "http://127.0.0.1:" + port
			return []string{"--name", name, "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
				"--initial-cluster", "a=http://127.0.0.1:2380,b=http://127.0.0.1:2381"}
		}
		other := s.far.Start("etcd-b", s.far.Command(h.Tool("etcd"), append(member("b", "2381"), "--data-dir", s.far.Dir("etcd-b"),
			"--listen-client-urls", "http://127.0.0.1:2379", "--advertise-client-urls", "http://127.0.0.1:2379")...))
		s.etcd.Flags = append(s.etcd.Flags, member("a", "2380")...)
		s.etcd.Start()
		s.etcd.Put("/services/web", first)
		d := s.start("")

		other.Pause()
		d.WaitProblem("etcd")
		s.renumber(first, second)
		other.Resume()

		d.WaitChange(second)
		d.WaitHealthy()
		require.Equal(h, second, s.etcd.Value("/services/web"))
	})
}

func TestNothingMovesUntilItsClaimIsSaved(t *testing.T) {
	run(t, func(s site) {
		s.etcd.Put("/services/web", first)
		d := s.start("")
		require.NoError(s, os.Chmod(d.StateDir, 0o500))

		s.renumber(first, second)

		d.WaitProblem("state")
		s.waitState(d, "/services/web", lab.Pending)
		require.Equal(s, first, s.etcd.Value("/services/web"))
		require.NoError(s, os.Chmod(d.StateDir, 0o700))
		s.etcd.WaitValue("/services/web", second)
	})
}

func TestWithoutTheBlockThereIsNoConnection(t *testing.T) {
	run(t, func(s site) {
		connections := func() int { return strings.Count(s.Root("ss", "-Htn", "state", "established", "dport", "2379"), "\n") }
		d := s.NewDaemon(lab.UseEth0)
		d.Env = []string{"ETCDCTL_ENDPOINTS=" + s.etcd.Endpoint}
		d.Start()
		d.WaitProblem("agent_unreachable")
		require.Zero(s, connections())

		d.Reload(lab.UseEth0 + `etcd { prefixes = ["/services/"] }`)
		d.WaitHealthy()
		require.Equal(s, 1, connections())

		d.Reload(lab.UseEth0 + "consul {}\n" + `etcd { prefixes = ["/services/"] }`)
		d.WaitProblem("agent_unreachable")
		d.Reload(lab.UseEth0)
		s.WaitFor("the connection to be closed", func() bool { return connections() == 0 })
	})
}
