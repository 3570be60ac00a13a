// Package operate tests readdress as an operator and systemd meet it: notices,
// sockets, metrics, hooks, what the commands print, and the manual's examples.
package operate

import (
	"net"

	"github.com/hashicorp/consul/api"
)

const (
	onEth0 = `client_interface = "eth0"` + "\n"
	onEth1 = `client_interface = "eth1"` + "\n"
)

// service returns a registration on port 8080, with an HTTP check.
func service(name, address string) *api.AgentServiceRegistration {
	return &api.AgentServiceRegistration{
		Name: name, Address: address, Port: 8080,
		Check: &api.AgentServiceCheck{HTTP: "http://" + net.JoinHostPort(address, "8080") + "/health", Interval: "10s"},
	}
}
