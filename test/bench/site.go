package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/readdress/readdress/test/internal/lab"
)

const firstPort = 20000

// A site is a host with an agent whose data_dir is on disk, and listeners for
// its services.
type site struct {
	*lab.Site
	size    int // how many services it has
	address netip.Addr
	logged  int // the Raft index before the present move
	client  *http.Client
	// The agent stores each service and check that it is sent, so its files
	// count writes without anything standing in their way.
	services, checks *folder
	processes        []*lab.Process
}

func (b *bench) newSite(size int) *site {
	h := b.nextHost()
	s := &site{size: size, address: netip.MustParseAddr("10.0.0.1"), client: h.HTTPClient()}
	s.Site = h.NewSite(s.prefix(), lab.WithDataDirOnDisk(), lab.WithConfig(`limits { http_max_conns_per_client = 4000 }`))
	s.processes = append(s.processes, s.Consul.Process)
	stored := func(name string) *folder {
		return watch(h, h.DiskDir(filepath.Join(filepath.Base(s.Consul.DataDir), name)))
	}
	s.services, s.checks = stored("services"), stored("checks")
	for i := range size {
		h.Cleanup(h.ServeTCP(fmt.Sprintf("0.0.0.0:%d", firstPort+i)).Close)
	}
	return s
}

func (s *site) prefix() string { return netip.PrefixFrom(s.address, 16).String() }

func (s *site) close() {
	for _, p := range s.processes {
		p.Kill()
	}
}

// definitions returns the site's services on its present address. Their checks
// almost never run, or one site's would disturb the next one's measurement.
func (s *site) definitions() [][]byte {
	bodies := make([][]byte, s.size)
	for i := range bodies {
		endpoint := netip.AddrPortFrom(s.address, uint16(firstPort+i))
		var err error
		bodies[i], err = json.Marshal(map[string]any{
			"name":    fmt.Sprintf("web-%d", i),
			"address": s.address,
			"port":    endpoint.Port(),
			"tags":    []string{"http", "v1"},
			"meta":    map[string]string{"team": "shop"},
			"check":   map[string]string{"http": fmt.Sprintf("http://%s/health", endpoint), "interval": "1000h", "status": api.HealthPassing},
		})
		require.NoError(s, err)
	}
	return bodies
}

// register sends ready-made registrations, so many at once.
func (s *site) register(to string, bodies [][]byte, atOnce int) {
	var senders errgroup.Group
	senders.SetLimit(atOnce)
	for _, body := range bodies {
		senders.Go(func() error { return s.call(http.MethodPut, to, "/v1/agent/service/register", body) })
	}
	require.NoError(s, senders.Wait())
}

func (s *site) call(method, to, path string, body []byte) error {
	request, err := http.NewRequest(method, "http://"+to+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s: %s", method, request.URL, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// awaitCatalog returns once the catalog has every service on the present address.
func (s *site) awaitCatalog() {
	options := &api.QueryOptions{WaitTime: time.Second, Filter: fmt.Sprintf("Address != %q and Service != consul", s.address)}
	for start := time.Now(); ; {
		stale, meta, err := s.Consul.API.Catalog().Node(s.Name, options)
		require.NoError(s, err)
		if len(stale.Services) == 0 {
			return
		}
		require.Less(s, time.Since(start), lab.Patience, "%d services have not moved", len(stale.Services))
		options.WaitIndex = meta.LastIndex
		// A long listing after each write would slow down what is being timed.
		time.Sleep(time.Duration(len(stale.Services)-1) * 200 * time.Microsecond)
	}
}

func (s *site) raftIndex() int {
	var self struct {
		Stats struct {
			Raft struct {
				Index int `json:"last_log_index,string"`
			}
		}
	}
	_, err := s.Consul.API.Raw().Query("/v1/agent/self", &self, nil)
	require.NoError(s, err)
	return self.Stats.Raft.Index
}

// settle waits until the site's processes have nothing left to do.
func (s *site) settle() {
	used := func() (total time.Duration) {
		for _, p := range s.processes {
			total += p.CPU()
		}
		return total
	}
	s.WaitFor(s.Name+" to be idle", func() bool {
		before := used()
		time.Sleep(30 * time.Millisecond)
		return used()-before < time.Millisecond
	})
}
