package deadconn

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar"
)

// Code is that of the warning that dead connections would stay open.
const Code = "dead_connections"

const harm = "when its address changes, a Nomad client waits on its dead connection, and after about 20 s its allocations are stopped and replaced"

// Missed is for a host that does not close dead connections. It warns if that has a Nomad client.
func Missed(services []registrar.Service) []registrar.Problem {
	isNomadClients := func(s registrar.Service) bool {
		return strings.HasPrefix(s.ID, "_nomad-") && !strings.HasPrefix(s.ID, "_nomad-server-")
	}
	if !slices.ContainsFunc(services, isNomadClients) {
		return nil
	}
	return []registrar.Problem{{
		Code: Code, Message: "nothing would save Nomad's allocations: " + harm, Cure: "set close_dead_connections = true, and " + cureCapability,
	}}
}

const cureCapability = "install the drop-in /usr/share/readdress/net-admin.conf, as its first lines say"

// Unable warns if this process can't close a connection.
var Unable = sync.OnceValue(func() []registrar.Problem {
	warning := registrar.Problem{Code: Code, Message: "close_dead_connections has no effect, since "}
	switch err := netwatch.CanClose(); {
	case err == nil:
		return nil
	case errors.Is(err, unix.EPERM):
		warning.Message, warning.Cure = warning.Message+"readdress lacks CAP_NET_ADMIN; "+harm, cureCapability
	default:
		warning.Message += "the kernel does not close sockets (" + err.Error() + "); " + harm
		warning.Cure = "use a kernel that is built with CONFIG_INET_DIAG_DESTROY, or restart Nomad from an on_change hook"
	}
	return []registrar.Problem{warning}
})
