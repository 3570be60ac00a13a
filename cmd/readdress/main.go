// Command readdress keeps a host's Consul services on its current address.
package main

import (
	"os"
	"runtime"

	"github.com/readdress/readdress/cmd/internal/cli"
)

// version is set by the linker.
var version string

func main() {
	runtime.MemProfileRate = 0 // nothing reads a heap profile, and its tables would stay resident
	os.Exit(cli.Main(version))
}
