package nomadlab

import (
	"cmp"
	"fmt"

	"github.com/readdress/readdress/test/internal/lab"
)

// commonConfig keeps an agent to itself. The fingerprinters on the denylist
// would call cloud metadata addresses.
const commonConfig = `
disable_update_check = true

client {
  options = {
    "driver.allowlist"     = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
  }
}

consul {
  client_auto_join = false
  server_auto_join = false
}
`

const loopbackConfig = `
bind_addr = "127.0.0.1"

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
`

const serverConfig = `
server {
  enabled          = true
  bootstrap_expect = 1
}
`

// apartConfig leaves the usual HTTP port, and Consul, to the client.
const apartConfig = `
ports {
  http = 4656
}

consul {
  auto_advertise = false
}
`

const farServerConfig = `
addresses { rpc = %[1]q }
advertise { rpc = %[1]q }
`

const clientConfig = `
log_level = "trace"

client {
  enabled           = true
  servers           = [%s]
  network_interface = %q
  cpu_total_compute = 4000
}

consul {
  address = %q
}

plugin "raw_exec" {
  config {
    enabled = true
    %s
  }
}
`

func (c Config) clientConfig() string {
	var rawExec string
	if c.Version == V1_6 {
		rawExec = "no_cgroups = true" // Later versions refuse the setting.
	}
	server := `"127.0.0.1:4647"`
	switch {
	case c.OneBox:
		server = ""
	case c.Cluster != nil:
		server = `"` + cmp.Or(c.ServerName, lab.ServerAddress) + `:4647"`
	}
	return fmt.Sprintf(clientConfig, server, c.Interface, c.Consul, rawExec)
}
