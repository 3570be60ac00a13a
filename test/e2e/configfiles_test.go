package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

var consulFiles = map[string]string{
	"web.hcl": `service {
	  name = "web", address = "192.0.2.10", port = 8080
	  meta { Build_ID = "7" }
	  weights { passing = 5 }
	  check {
	    http     = "http://192.0.2.10:8080/health"
	    header   { X-Probe = ["a"] }
	    interval = "1s"
	    success_before_passing = 2
	  }
	  checks = [{ ttl = "1h", status = "passing" }]
	}`,
	"web.json": `{"services": [{
	  "name": "web", "address": "192.0.2.10", "port": 8080, "meta": {"Build_ID": "7"}, "weights": {"passing": 5},
	  "checks": [
	    {"http": "http://192.0.2.10:8080/health", "header": {"X-Probe": ["a"]}, "interval": "1s"},
	    {"id": "beat", "ttl": "1h", "status": "passing"}
	  ]
	}]}`,
}

// loadFile makes the agent load one of consulFiles, and returns its path.
func (s *site) loadFile(name string) string {
	s.Helper()
	path := s.WriteFile(filepath.Join(s.Consul.ConfigDir, name), consulFiles[name])
	s.Consul.Reload()
	return path
}

func (s *site) withConfigDirs() string {
	return lab.UseEth0 + fmt.Sprintf("consul { config_dirs = [%q] }\nsync_interval = \"200ms\"", s.Consul.ConfigDir)
}

// moveFromFile has readdress move the service of web.hcl, and returns that file's path.
func (s *site) moveFromFile() (d *lab.Daemon, path string) {
	s.Helper()
	path, d = s.loadFile("web.hcl"), s.StartDaemon(s.withConfigDirs())
	s.Renumber(onEth0, fresh)
	s.Consul.WaitAddress("web", fresh)
	return d, path
}

func TestAServiceFromConsulsFilesMovesEachTimeItComesBack(t *testing.T) {
	for name, content := range consulFiles {
		t.Run(name, func(t *testing.T) {
			run(t, func(s *site) {
				workload, path := s.ServeHTTP(":8080"), s.loadFile(name)
				before := s.Consul.Service("web")
				d := s.StartDaemon(s.withConfigDirs())

				for _, event := range []func(){func() { s.Renumber(onEth0, fresh) }, s.Consul.Reload, s.Consul.Reload, s.Consul.Reload, s.Consul.Restart} {
					event()
					s.Consul.WaitAddress("web", fresh)
					require.Equal(s, "a", workload.WaitRequestOn(fresh).Header.Get("X-Probe"))
				}

				after := s.Consul.Service("web")
				require.Equal(s, []any{before.Meta, before.Weights}, []any{after.Meta, after.Weights})
				require.Len(s, s.Consul.Checks(), 2)
				require.Contains(s, d.WaitState("web", lab.Current).Reason, path)
				require.Equal(s, content, s.ReadFile(path))
			})
		})
	}
}

func TestOurCopyGoesWhenConsulsFileIsDeleted(t *testing.T) {
	run(t, func(s *site) {
		d, path := s.moveFromFile()
		d.Kill()

		require.NoError(s, os.Remove(path))
		s.Consul.Reload()
		s.Consul.WaitAddress("web", fresh) // The agent has stored the copy.
		d.Start()

		s.waitEmpty()
	})
}

func TestOurCopyStaysWhileConsulsFileCannotBeRead(t *testing.T) {
	run(t, func(s *site) {
		d, path := s.moveFromFile()

		s.WriteFile(path, "service { half an edit")

		require.Contains(s, d.WaitProblem("config_dirs").Message, path)
		s.requireWritten(d, "web")
	})
}

func TestAServiceFromAFileThatCannotBeReadIsNotMadePermanent(t *testing.T) {
	run(t, func(s *site) {
		s.loadFile("web.json")
		d := s.StartDaemon(lab.UseEth0 + s.wrongConfigDirs())

		s.Renumber(onEth0, fresh)

		require.Contains(s, d.WaitState("web", lab.Failed).Reason, "config_dirs")
		s.requireNoWrite(d)
	})
}

func TestAnEditOfConsulsFileWinsOverOurCopy(t *testing.T) {
	run(t, func(s *site) {
		d, path := s.moveFromFile()

		s.WriteFile(path, `service { name = "web", address = "192.0.2.10", port = 9000 }`)
		s.Consul.Reload()

		s.Eventually(func(t require.TestingT) {
			web := s.Consul.Service("web")
			require.Equal(t, []any{fresh, 9000}, []any{web.Address, web.Port})
			require.Empty(t, s.Consul.Checks())
		})
		d.WaitHealthy()
	})
}

func TestOurCopyGoesEvenIfConsulsFileWasCorrectedFirst(t *testing.T) {
	run(t, func(s *site) {
		d, path := s.moveFromFile()

		s.WriteFile(path, strings.ReplaceAll(consulFiles["web.hcl"], onEth0, fresh))
		s.Consul.Reload()
		d.WaitStatus(func(t require.TestingT, status lab.Status) {
			require.Equal(t, lab.Current, status.Service("web").State)
			require.NotContains(t, status.Service("web").Reason, "stale")
		})
		require.NoError(s, os.Remove(path))
		s.Consul.Reload()

		s.waitEmpty()
	})
}

func TestASidecarAndANodeCheckInConsulsFilesMoveAndGo(t *testing.T) {
	run(t, func(s *site) {
		sshd := s.ServeTCP(":22")
		path := s.WriteFile(filepath.Join(s.Consul.ConfigDir, "host.hcl"), `
			service {
			  name = "web", address = "192.0.2.10", port = 8080
			  connect { sidecar_service {} }
			}
			check { id = "ssh", name = "ssh", tcp = "192.0.2.10:22", interval = "1s" }`)
		s.Consul.Reload()
		port := s.Consul.Service(sidecarID).Port
		d := s.StartDaemon(s.withConfigDirs())

		for _, event := range []func(){func() { s.Renumber(onEth0, fresh) }, s.Consul.Reload} {
			event()
			s.Consul.WaitAddress(sidecarID, fresh)
			sshd.WaitRequestOn(fresh)
			d.WaitHealthy()
		}
		require.Equal(s, port, s.Consul.Service(sidecarID).Port)

		require.NoError(s, os.Remove(path))
		s.Consul.Reload()

		s.waitEmpty()
	}, withConnect)
}

func TestOurCopyGoesThoughItsSidecarWasNeverCopied(t *testing.T) {
	run(t, func(s *site) {
		path := s.WriteFile(filepath.Join(s.Consul.ConfigDir, "web.hcl"),
			webBlock(`check { tcp = "192.0.2.10:8080", interval = "1s" }, connect { sidecar_service {} }`))
		s.Consul.Reload()
		d := s.StartDaemon(s.withConfigDirs())
		s.Renumber(onEth0, fresh)
		s.requireWritten(d, "web")

		require.NoError(s, os.Remove(path))
		s.Consul.Reload()

		s.waitEmpty()
	})
}

func TestAStaleCheckThatCannotBeReadIsReported(t *testing.T) {
	run(t, func(s *site) {
		s.WriteFile(filepath.Join(s.Consul.ConfigDir, "checks.hcl"),
			webBlock(`check { http = "http://192.0.2.10:8080/", interval = "1s" }`)+
				`check { id = "node", name = "node", tcp = "192.0.2.10:22", interval = "1s" }`)
		s.Consul.Reload()
		d := s.StartDaemon(lab.UseEth0 + s.wrongConfigDirs())
		d.WaitHealthy()

		d.Reload(lab.UseEth1 + s.wrongConfigDirs())

		require.Contains(s, d.WaitState("web", lab.Failed).Reason, "config_dirs")
		d.WaitStatus(func(t require.TestingT, status lab.Status) { require.Equal(t, lab.Failed, status.Check("node").State) })
		s.requireNoWrite(d)
	})
}

func TestAFilesServiceOnTheWildcardAddressIsExplained(t *testing.T) {
	run(t, func(s *site) {
		path := s.WriteFile(filepath.Join(s.Consul.ConfigDir, "web.hcl"),
			`service { name = "web", address = "0.0.0.0", port = 8080, check { tcp = "192.0.2.10:8080", interval = "1s" } }`)
		s.Consul.Reload()
		d := s.StartDaemon(s.withConfigDirs())

		s.Renumber(onEth0, fresh)

		require.Regexp(s, "0.0.0.0.*"+path, d.WaitState("web", lab.Failed).Reason)
		s.requireNoWrite(d)
	})
}

func TestAFilesServiceMovesWithTheTokenThatWasSetThroughTheAPI(t *testing.T) {
	run(t, func(s *site) {
		s.loadFile("web.json")
		token, d := s.writerOf("web"), s.StartDaemon(s.withConfigDirs()+"\n"+s.tokenFile(s.Consul.Token(s.leastPolicy())))
		if strings.HasPrefix(d.Status().Agent.Version, "1.7.") { // which has no such token
			s.WriteFile(filepath.Join(s.Consul.DataDir, "acl-tokens.json"), fmt.Sprintf(`{"config_file_service_registration": %q}`, token))
		} else {
			s.put(s.Consul.RootToken, "/v1/agent/token/config_file_service_registration", map[string]any{"Token": token})
		}

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		s.Eventually(func(t require.TestingT) { require.Equal(t, token, s.stored("services")["web"].Token) })
	}, lab.WithACL(), lab.WithConfig(`acl { enable_token_persistence = true }`))
}

// wrongConfigDirs keeps readdress from the folder that it would find.
func (s *site) wrongConfigDirs() string {
	return fmt.Sprintf("consul { config_dirs = [%q] }\n", s.Dir("empty"))
}

func TestConsulsFilesAreFoundWithoutBeingNamed(t *testing.T) {
	run(t, func(s *site) {
		s.loadFile("web.json")
		d := s.StartDaemon(lab.UseEth0)

		s.Renumber(onEth0, fresh)

		s.Consul.WaitAddress("web", fresh)
		require.Equal(s, "file", d.Status().Service("web").Kind)
	})
}
