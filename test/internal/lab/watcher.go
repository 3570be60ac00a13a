package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
)

// A Watcher holds a blocking query for one service, as a load balancer does, and records each answer. On a server it
// sees states of the catalog that are over before any poll.
type Watcher struct {
	host    *Host
	service string
	cancel  context.CancelFunc

	mu      sync.Mutex // guards answers
	answers Answers
}

// An Answer is what the catalog said of a service from one moment on.
type Answer struct {
	At        time.Time
	Instances []Instance
}

// An Instance is one entry of an [Answer].
type Instance struct {
	Node, Address string
	// Critical holds the ID and output of each check that keeps clients from it. With none, it is healthy.
	Critical []string
}

// Answers are in the order of their arrival.
type Answers []Answer

type healthQuery func(service, tag string, passing bool, q *api.QueryOptions) ([]*api.ServiceEntry, *api.QueryMeta, error)

// Watch starts a watcher on the agent, and waits for its first answer.
func (c *Consul) Watch(service string) *Watcher {
	c.host.Helper()
	return c.watch(service, c.API.Health().Service)
}

// WatchSidecars is [Consul.Watch] for the proxies by which the mesh reaches the service.
func (c *Consul) WatchSidecars(service string) *Watcher {
	c.host.Helper()
	return c.watch(service, c.API.Health().Connect)
}

func (c *Consul) watch(service string, query healthQuery) *Watcher {
	c.host.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	c.host.Cleanup(cancel)
	w := &Watcher{host: c.host, service: service, cancel: cancel}
	go func() {
		for options := (&api.QueryOptions{Datacenter: datacenter}).WithContext(ctx); ctx.Err() == nil; {
			entries, meta, err := query(service, "", false, options)
			if err != nil { // A load balancer keeps its last answer meanwhile.
				options.WaitIndex = 0
				time.Sleep(observeEvery)
				continue
			}
			options.WaitIndex = meta.LastIndex
			w.record(entries)
		}
	}()
	c.host.WaitFor("an answer for "+service, func() bool { return len(w.Answers()) > 0 })
	return w
}

func (w *Watcher) record(entries []*api.ServiceEntry) {
	answer := Answer{At: time.Now()}
	for _, entry := range entries {
		instance := Instance{Node: entry.Node.Node, Address: addressOf(entry)}
		for _, check := range entry.Checks {
			if check.Status == api.HealthCritical {
				instance.Critical = append(instance.Critical, fmt.Sprintf("%s %.100q", check.CheckID, check.Output))
			}
		}
		answer.Instances = append(answer.Instances, instance)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.answers) == 0 || w.answers.Last().describe() != answer.describe() {
		w.answers = append(w.answers, answer)
	}
}

// Answers returns each answer that differed from the one before, since the last [Watcher.Reset].
func (w *Watcher) Answers() Answers {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.answers)
}

// Reset forgets all but the present answer.
func (w *Watcher) Reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answers = Answers{w.answers.Last()}
}

// Close ends the query.
func (w *Watcher) Close() { w.cancel() }

// WaitHealthy waits until the healthy instances are on exactly these addresses, which may be none.
func (w *Watcher) WaitHealthy(addresses ...string) {
	w.host.Helper()
	w.host.EventuallyWithin(refusal+Patience, func(t require.TestingT) {
		answers := w.Answers()
		require.ElementsMatch(t, addresses, answers.Last().Healthy(), "the answers for %s:%s", w.service, answers)
	})
}

// RequireNever fails if an answer since the last [Watcher.Reset] matches, and shows them all.
func (w *Watcher) RequireNever(what string, matches func(Answer) bool) {
	w.host.Helper()
	if answers := w.Answers(); answers.Any(matches) {
		require.FailNow(w.host, w.service+" was "+what, "%s", answers)
	}
}

// Healthy returns the addresses that a client would be sent to, each once.
func (a Answer) Healthy() (addresses []string) {
	for _, instance := range a.Instances {
		if len(instance.Critical) == 0 && !slices.Contains(addresses, instance.Address) {
			addresses = append(addresses, instance.Address)
		}
	}
	return addresses
}

// IsEmpty reports that a client would be sent nowhere.
func (a Answer) IsEmpty() bool { return len(a.Healthy()) == 0 }

// IsServed reports that a client would be sent somewhere.
func (a Answer) IsServed() bool { return !a.IsEmpty() }

// HasNode reports an instance on the node, healthy or not.
func (a Answer) HasNode(node string) bool {
	return slices.ContainsFunc(a.Instances, func(instance Instance) bool { return instance.Node == node })
}

func (a Answer) describe() string { return fmt.Sprint(a.Instances) }

// Last returns the present answer.
func (as Answers) Last() Answer { return as[len(as)-1] }

// Any reports whether an answer matches.
func (as Answers) Any(matches func(Answer) bool) bool { return slices.ContainsFunc(as, matches) }

// Lasted adds up for how long the answer has matched, from a moment until now.
func (as Answers) Lasted(since time.Time, matches func(Answer) bool) (total time.Duration) {
	until := time.Now()
	for _, answer := range slices.Backward(as) {
		if matches(answer) {
			total += max(0, min(until.Sub(answer.At), until.Sub(since)))
		}
		until = answer.At
	}
	return total
}

func (as Answers) String() string {
	var text strings.Builder
	for _, answer := range as {
		fmt.Fprintf(&text, "\n%s  %s", answer.At.UTC().Format("15:04:05.000"), answer.describe())
	}
	return text.String()
}
