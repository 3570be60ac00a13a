// Package renumber tests a planned change of address as an operator meets it:
// the gates that a script relies on, the view of the fleet, and the runbooks.
package renumber

import (
	"net"
	"strconv"

	"github.com/hashicorp/consul/api"
)

const (
	oldNet, oldAddress = "192.0.2.0/24", "192.0.2.10"
	newNet, newAddress = "198.51.100.0/24", "198.51.100.10"

	onEth0 = `client_interface = "eth0"` + "\n"
	onEth1 = `client_interface = "eth1"` + "\n"
)

// service returns a registration with a TCP check on the same address and port.
func service(name, address string, port int) *api.AgentServiceRegistration {
	s := &api.AgentServiceRegistration{Name: name, Address: address, Port: port}
	if address != "" {
		s.Check = &api.AgentServiceCheck{TCP: net.JoinHostPort(address, strconv.Itoa(port)), Interval: "1s"}
	}
	return s
}
