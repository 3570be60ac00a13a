package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// The workload is this program again, as a web server that answers with its pid.
const (
	workloadCommand = "workload"
	workloadPort    = 8080
)

func startWorkload(h *lab.Host) *lab.Process {
	self, err := os.Executable()
	require.NoError(h, err)
	return h.Start("workload", h.Command(h.Expose(self), workloadCommand))
}

func serveWorkload() {
	log.Fatal(http.ListenAndServe(fmt.Sprint(":", workloadPort), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, workloadAnswer(os.Getpid()))
	})))
}

func workloadAnswer(pid int) string { return fmt.Sprint("pid ", pid) }

func healthURL(address string) string {
	return "http://" + net.JoinHostPort(address, strconv.Itoa(workloadPort)) + "/health"
}
