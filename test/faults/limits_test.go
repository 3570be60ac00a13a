package faults

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

const (
	memoryCap = 256 << 20
	huge      = 4 * memoryCap
)

// startCapped starts a daemon that the kernel denies more than memoryCap. It is
// built afresh, for the race detector alone would need more.
func (s *site) startCapped() {
	build := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-o", s.Readdress(), "./cmd/readdress")
	build.Dir, build.Env = lab.Repository(), append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(s, err, "%s", output)
	s.daemon.Start()
	require.NoError(s, unix.Prlimit(s.daemon.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap, Max: memoryCap}, nil))
}

// writeHuge makes a file that takes no room, but can't be read whole under the cap.
func (s *site) writeHuge(path string) string {
	require.NoError(s, os.Truncate(s.WriteFile(path, ""), huge))
	return path
}

func TestInputPastEachLimitIsRefusedUnderAMemoryCap(t *testing.T) {
	lab.Run(t, func(h *lab.Host) {
		s := newSite(h, 1)
		s.daemon.ConfigPath = h.Dir("readdress.d")
		h.WriteFile("readdress.d/main.hcl", config(fmt.Sprintf("config_dirs = [%q]", h.Dir("services.d"))))
		s.startCapped()

		s.refusesConfigsPastTheLimits()
		s.refusesAHugeRegistration()
		s.refusesConsulConfigPastTheLimits()
		s.movesOnceAHugeStoredFileIsWhole()
		h.Logf("at most %.0f MB were resident", float64(s.daemon.PeakResident())/1e6)
	})
}

func (s *site) refusesConfigsPastTheLimits() {
	files := func(n int, extension, content string) func(string) {
		return func(stem string) {
			for i := range n {
				s.WriteFile(fmt.Sprint(stem, i, extension), strings.ReplaceAll(content, "FILE", fmt.Sprint(i)))
			}
		}
	}
	var services strings.Builder
	for i := range 2501 {
		fmt.Fprintf(&services, "service { name = \"web-FILE-%d\" }\n", i)
	}
	for _, c := range []struct {
		refusal string
		write   func(stem string)
	}{
		{"larger than 1 MiB", func(stem string) { s.writeHuge(stem + ".hcl") }},
		{"larger than 4 MiB in all", files(5, ".hcl", "#"+strings.Repeat("x", 1<<20-2))},
		{"more than 2000 files", files(2000, ".hcl", "")},
		{"more than 32 levels", files(1, ".hcl", "follow = "+strings.Repeat("[", 1<<20-10))},
		{"more than 32 levels", files(1, ".hcl", strings.Repeat("a {\n", 1<<18))},
		{"more than 32 levels", files(1, ".json", `{"follow":`+strings.Repeat("[", 1<<20-10))},
		{"more than 5000 services", files(2, ".hcl", services.String())},
		{"1 to 64 selectors", files(1, ".hcl", `network "wan" { interface = [`+strings.Repeat(`"eth1",`, 100_000)+"] }")},
		{"at most 64 digits", files(1, ".hcl", "service { port = "+strings.Repeat("9", 1<<19)+" }")},
	} {
		stem := filepath.Join(s.daemon.ConfigPath, "surplus")
		c.write(stem)
		result := s.daemon.CLI("reload")
		require.Equal(s, 1, result.Exit, c.refusal)
		require.Contains(s, result.Output(), c.refusal)

		written, err := filepath.Glob(stem + "*")
		require.NoError(s, err)
		for _, path := range written {
			require.NoError(s, os.Remove(path))
		}
	}
}

func (s *site) refusesAHugeRegistration() {
	body, err := os.Open(s.writeHuge(s.Path("body")))
	require.NoError(s, err)
	request, err := http.NewRequest(http.MethodPut, "http://"+proxyAddress+"/v1/agent/service/register", io.MultiReader(strings.NewReader(`{"Name": "`), body))
	require.NoError(s, err)
	response, err := s.HTTPClient().Do(request)
	require.NoError(s, err)
	defer response.Body.Close()
	require.Equal(s, http.StatusRequestEntityTooLarge, response.StatusCode)
}

func (s *site) refusesConsulConfigPastTheLimits() {
	refused := func(path, refusal string) {
		require.Contains(s, s.daemon.WaitProblem("config_dirs").Message, refusal)
		require.NoError(s, os.Remove(path))
	}
	refused(s.writeHuge(s.Path("services.d", "huge.json")), "at most 8 MiB")
	refused(s.WriteFile("services.d/deep.hcl", "service = "+strings.Repeat("[", 4<<20)), "more than 64 deep")
}

// movesOnceAHugeStoredFileIsWhole also shows that the daemon has come through.
func (s *site) movesOnceAHugeStoredFileIsWhole() {
	stored, err := filepath.Glob(filepath.Join(s.Consul.DataDir, "services", "*"))
	require.NoError(s, err)
	whole := s.ReadFile(stored[0])
	s.writeHuge(stored[0])
	s.Renumber(first, second)
	s.daemon.WaitState(s.services[0], lab.Failed)
	require.Contains(s, s.daemon.CLI("status").Stdout, "at most 8 MiB")

	s.WriteFile(stored[0], whole)
	s.daemon.Sync(1)
	s.waitWholeOn(second)
}
