// Command readdress keeps a host's Consul services on its current address.
package main

import (
	"os"

	"github.com/readdress/readdress/cmd/internal/cli"
)

// version is set by the linker.
var version string

func main() {
	os.Exit(cli.Main(version))
}
