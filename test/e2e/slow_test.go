package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

func TestPortsThatAFirewallDropsHoldUpNoOtherMove(t *testing.T) {
	run(t, func(s *site) {
		nft := func(commands string) string {
			cmd := s.Command(s.Tool("nft"), commands)
			cmd.SysProcAttr = nil
			result := s.Exec(cmd)
			require.Zero(s, result.Exit, result.Output())
			return result.Stdout
		}
		const held = 20 // the ports of one service, which are tried in turn
		db := &api.AgentServiceRegistration{Name: "db", Address: onEth0, Port: 9000}
		for i := range held {
			db.Checks = append(db.Checks, &api.AgentServiceCheck{TCP: fmt.Sprint(onEth0, ":", 9000+i), Interval: "1000h"})
		}
		s.ServeTCP(fmt.Sprint(onEth0, ":", 9000+held-1))
		s.ServeHTTP(":8080")
		s.Consul.Register(db, service("web", onEth0))
		nft(`add table ip wall; add chain ip wall in { type filter hook input priority 0; }
			add rule ip wall in ip daddr ` + onEth1 + ` tcp dport 9000-9999 counter drop`)
		d := s.StartDaemon(lab.UseEth0)
		arrived, counted := make(chan struct{}), make(chan struct{})
		hold := sync.OnceFunc(func() { close(arrived); <-counted })
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.Method == http.MethodPut {
				hold()
			}
			agent.ServeHTTP(w, r)
		})

		d.SIGHUP(lab.UseEth1)

		<-arrived
		tried, err := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(nft("list table ip wall"))[1])
		close(counted)
		require.NoError(s, err)
		require.Less(s, tried, held/2, "ports that were waited for before the first write")
		d.WaitState("db", lab.Held)
		s.requireWritten(d, "web")
	})
}

func TestPinsOfServicesThatAreGoneCostAMoveNoCall(t *testing.T) {
	run(t, func(s *site) {
		const pinned = 50
		for i := range pinned {
			s.Consul.Register(service(fmt.Sprint("gone-", i), onEth1))
		}
		s.Consul.Register(service("web", onEth0))
		token := lab.EventsOnly + s.tokenFile(s.Consul.Token(s.leastPolicy()))
		d := s.StartDaemon(lab.UseEth0 + token)
		d.Reload(lab.UseEth1 + token)
		d.Reload(lab.UseEth0 + token)
		for i := range pinned {
			require.NoError(s, s.Consul.API.Agent().ServiceDeregister(fmt.Sprint("gone-", i)))
		}
		d.Sync(1)
		s.WaitFor("only the pins to be left", func() bool { return strings.Count(d.Records(), "gone_since") == pinned })
		s.Front.Reset()

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		d.Sync(1)
		require.False(s, slices.ContainsFunc(s.Front.Requests(), func(r lab.Request) bool { return strings.Contains(r.Path, "gone-") }))
	}, lab.WithACL())
}

func TestATemplateThatWouldNotEndHoldsNothingUp(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		d := s.StartDaemon(lab.UseEth0)

		d.SIGHUP(lab.UseEth0 + `network "other" { interface = "{{ range 999999999999 }}{{ end }}" }`)
		d.WaitLogged("config reloaded", 1)
		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		require.Contains(s, d.WaitProblem("no_address").Message, "the template was stopped")
		require.Zero(s, d.Stop())
	})
}

func TestAStandardErrorThatNobodyReadsHoldsNothingUp(t *testing.T) {
	run(t, func(s *site) {
		s.Consul.Register(service("web", onEth0))
		pipe := s.Path("stderr")
		require.NoError(s, syscall.Mkfifo(pipe, 0o666))
		require.NoError(s, os.Chmod(pipe, 0o666))
		fd, err := syscall.Open(pipe, syscall.O_RDWR|syscall.O_NONBLOCK, 0)
		for require.NoError(s, err); err == nil; { // until it is full
			_, err = syscall.Write(fd, make([]byte, 4096))
		}
		d := s.NewDaemon(lab.UseEth0)
		cmd := d.Command("run", "--config", d.ConfigPath)
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `exec "$@" 2>"$0"`, pipe}, cmd.Args...)
		d.Process = s.Start("readdress", cmd)
		d.WaitReady(func() bool { return d.CLI("status").Exit == 0 })

		d.Reload(lab.UseEth1)

		s.Consul.WaitAddress("web", onEth1)
		require.Zero(s, d.Stop())
	})
}

func TestAStreamOfNewServicesStarvesNeitherHooksNorReload(t *testing.T) {
	run(t, func(s *site) {
		hook := fmt.Sprintf("on_change { command = [\"/bin/touch\", %q] }\n", s.Path("hook-ran"))
		d := s.StartDaemon(lab.UseEth0 + hook)
		// Every round finds one more service on the old address.
		s.Front.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
			if r.URL.Path == "/v1/agent/services" {
				_ = s.Consul.API.Agent().ServiceRegister(service(fmt.Sprint("web-", len(s.Front.Requests())), onEth0))
			}
			agent.ServeHTTP(w, r)
		})

		d.Reload(lab.UseEth1 + hook)

		s.WaitFor("the hook", func() bool { _, err := os.Stat(s.Path("hook-ran")); return err == nil })
		moved := len(s.written())
		s.WaitFor("the stream to go on", func() bool { return len(s.written()) > moved+1 })
	})
}
