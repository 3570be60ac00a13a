package nomadlab

import (
	"os"
	"slices"
	"strings"
	"text/template"

	"github.com/stretchr/testify/require"
)

// A Job is one HTTP server under raw_exec, with a Consul service of the same
// name that has an HTTP and a TCP check.
type Job struct {
	Name string
	// Tag is the service's one tag. Changing it updates the job in place.
	Tag string
	// BindNomadIP makes the task listen on NOMAD_IP alone, not on every address.
	BindNomadIP bool
	// Bind is another address to listen on alone, as that of a container.
	Bind string
	// Port is a static port, or 0 for a dynamic one.
	Port int
	// Provider is "nomad" for a service that is not in Consul.
	Provider string
	// Touchy gives the HTTP check the usual interval, and has the task restarted when that is critical once.
	Touchy bool
	// Stubborn has a task that fails started again every second, for ever.
	Stubborn bool
	// Watch names a service whose addresses a template keeps in a file: see [Agent.Rendered].
	Watch string
	// RestartsOnWatch has the task restarted when those change.
	RestartsOnWatch bool
	// Stamped gives the task a template with the time in it, so that each restart of Nomad restarts it.
	Stamped bool
}

var jobTemplate = template.Must(template.New("job").Delims("[[", "]]").Parse(`
job "[[.Name]]" {
  update {
    min_healthy_time = "1s"
  }

  group "app" {
    network {
      port "http" { [[with .Port]]static = [[.]][[end]] }
    }

    [[if .Stubborn]]
    restart {
      attempts = 600
      interval = "10m"
      delay    = "1s"
      mode     = "delay"
    }
    [[end]]

    service {
      name = "[[.Name]]"
      port = "http"
      [[with .Provider]]provider = "[[.]]"[[end]]
      tags = [ [[with .Tag]]"[[.]]"[[end]] ]

      check {
        type     = "http"
        path     = "/health"
        interval = "[[if .Touchy]]10s[[else]]1s[[end]]"
        timeout  = "5s"
        [[if .Touchy]]
        check_restart {
          limit = 1
          grace = "12s"
        }
        [[end]]
      }
      check {
        type     = "tcp"
        interval = "1s"
        timeout  = "5s"
      }
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "[[.Command]]"
      }
      env {
        [[.ListenVariable]] = "[[if .BindNomadIP]]${NOMAD_IP_http}[[end]][[.Bind]]:${NOMAD_PORT_http}"
      }
      [[if .Stamped]]
      template {
        data        = "{{timestamp}}"
        destination = "local/stamp"
        splay       = "0s"
      }
      [[end]]
      [[with .Watch]]
      template {
        data        = "{{range service \"[[.]]\"}}{{.Address}}{{end}}"
        destination = "local/watched"
        change_mode = "[[if $.RestartsOnWatch]]restart[[else]]noop[[end]]"
        wait {
          min = "100ms"
          max = "1s"
        }
      }
      [[end]]
    }
  }
}
`))

// Submit is `nomad job run -detach`.
func (a *Agent) Submit(job Job) {
	a.host.Helper()
	self, err := os.Executable()
	require.NoError(a.host, err)
	var hcl strings.Builder
	require.NoError(a.host, jobTemplate.Execute(&hcl, struct {
		Job
		Command, ListenVariable string
	}{job, a.host.Expose(self), envListen}))
	a.cli("job", "run", "-detach", a.host.WriteFile(job.Name+".nomad.hcl", hcl.String()))
}

// Run submits new jobs, and waits until their deployments succeed. That takes
// passing checks.
func (a *Agent) Run(jobs ...Job) {
	a.host.Helper()
	for _, job := range jobs {
		a.Submit(job)
	}
	for _, job := range jobs {
		a.host.Eventually(func(t require.TestingT) {
			var deployment struct{ Status string }
			a.get("/v1/job/"+job.Name+"/deployment", &deployment)
			require.Equal(t, "successful", deployment.Status, "the deployment of %s, with %+v", job.Name, a.allocations(job.Name))
		})
	}
}

// Type runs a command line that begins with "nomad", and must succeed.
func (a *Agent) Type(command string) {
	a.host.Helper()
	args, isNomads := strings.CutPrefix(command, "nomad ")
	require.True(a.host, isNomads, command)
	a.cli(strings.Fields(args)...)
}

// StopJob is `nomad job stop -detach`.
func (a *Agent) StopJob(job string) {
	a.host.Helper()
	a.cli("job", "stop", "-detach", job)
}

// An Allocation is a job's place on the client. Two are equal as long as its
// task has not been started again.
type Allocation struct {
	ID        string
	StartedAt string
	Restarts  int
}

type allocationStub struct {
	ID, ClientStatus, DesiredStatus string

	TaskStates map[string]struct {
		StartedAt string
		Restarts  int
		Events    []struct{ DisplayMessage string }
	}
}

func (a *Agent) allocations(job string) (all []allocationStub) {
	a.host.Helper()
	a.get("/v1/job/"+job+"/allocations", &all)
	return all
}

// Allocation waits until the job has one running allocation, and returns it.
func (a *Agent) Allocation(job string) (found Allocation) {
	a.host.Helper()
	a.host.Eventually(func(t require.TestingT) {
		running := slices.DeleteFunc(a.allocations(job), func(s allocationStub) bool {
			return s.ClientStatus != "running" || s.DesiredStatus != "run"
		})
		require.Len(t, running, 1, "running allocations of %s", job)
		task := running[0].TaskStates["server"]
		found = Allocation{ID: running[0].ID, StartedAt: task.StartedAt, Restarts: task.Restarts}
	})
	return found
}

// Replace is `nomad alloc stop`. It waits until the job runs in a new allocation.
func (a *Agent) Replace(job string) {
	a.host.Helper()
	old := a.Allocation(job).ID
	a.cli("alloc", "stop", "-detach", old)
	a.host.WaitFor("a new allocation of "+job, func() bool { return a.Allocation(job).ID != old })
}

// Rendered returns what the template of a job with [Job.Watch] has written.
func (a *Agent) Rendered(job string) string {
	a.host.Helper()
	return a.host.ReadFile(a.host.Path("nomad", "data", "alloc", a.Allocation(job).ID, "server", "local", "watched"))
}
