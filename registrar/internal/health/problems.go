package health

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/internal/consul"
	"github.com/readdress/readdress/registrar/internal/follow"
	"github.com/readdress/readdress/registrar/internal/plan"
)

// The codes of the problems and warnings that stand between rounds too. The registrar exports them.
const (
	AgentAddressGone = "agent_address_gone"
	AgentUnreachable = "agent_unreachable"
	NoAddress        = "no_address"
	StateUnsaved     = "state"
	Unwatched        = "unwatched"
)

// Patience is how long a call may go unanswered before the agent is said to hang.
const Patience = 1500 * time.Millisecond

// Outage returns why the agent can't be worked with now, if that is so.
func (s State) Outage(client *consul.Client) error {
	if waited := client.Waiting(); waited > Patience {
		return hangError(waited)
	}
	return cmp.Or(s.readErr, s.writeErr)
}

// A hangError is a call that is still waiting for its answer.
type hangError time.Duration

func (h hangError) Error() string {
	return fmt.Sprintf("no answer for %s", time.Duration(h).Round(100*time.Millisecond))
}

// Unreachable puts an outage into words.
func Unreachable(client *consul.Client, err error) error {
	if consul.Status(err) != 0 {
		return fmt.Errorf("the Consul agent at %s turns requests away: %w", client.Address, err)
	}
	return fmt.Errorf("the Consul agent at %s does not answer: %w", client.Address, err)
}

// Problems is most urgent first.
func (s State) Problems(client *consul.Client, host follow.Host, saveErr error) (list []plan.Problem) {
	add := func(code, cure, format string, args ...any) {
		list = append(list, plan.Problem{Code: code, Message: fmt.Sprintf(format, args...), Cure: cure})
	}
	if gone := s.AgentAddressGone(host); gone.IsValid() {
		add(AgentAddressGone, "restart Consul, with a bind_addr and advertise_addr that find the new address; with `agent {}` in its config, readdress does that for an address of a binding",
			"the Consul agent's own address, %s, is gone from this host, so the cluster drops this node whatever is registered", gone)
	}
	if err := s.Outage(client); consul.IsDenied(err) {
		add(plan.ACL, "put a valid token in consul.token_file, and reload", "Consul refuses readdress's token: %v", err)
	} else if err != nil {
		add(AgentUnreachable, outageCure(err)+"; readdress keeps trying", "%v", Unreachable(client, err))
	}
	for _, b := range host.Bindings {
		if len(b.Addresses()) == 0 {
			add(NoAddress, "bring the interface up, or select another; registrations stay as they are, and `readdress resolve` shows the candidates",
				"%s has no usable address: %s", plan.Label(b), b.Reason)
		}
	}
	if saveErr != nil {
		add(StateUnsaved, "make state_dir writable, with room to spare; readdress keeps trying", "the state can't be saved, so nothing is moved: %v", saveErr)
	}
	if s.readErr == nil {
		list = append(list, s.Diagnosis.Problems...)
	}
	return list
}

func outageCure(err error) string {
	switch {
	case errors.As(err, new(hangError)) || consul.IsHang(err):
		return "the agent is running but hangs, as one does that has lost its address or its servers: read its log, and restart it if that lasts"
	case consul.Status(err) == http.StatusTooManyRequests:
		return "raise the limits in Consul's configuration, or lower consul.max_writes_per_second"
	case consul.Status(err) >= http.StatusInternalServerError:
		return "read the agent's log, and that of any proxy at consul.address"
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		return "raise readdress's limit on open files"
	default:
		return "start Consul, or correct consul.address and its TLS settings"
	}
}

// Warnings is harm that a change would bring.
func (s State) Warnings() []plan.Problem {
	if s.eventsErr == nil {
		return s.Diagnosis.Warnings
	}
	return append(slices.Clip(s.Diagnosis.Warnings), plan.Problem{
		Code:    Unwatched,
		Message: fmt.Sprintf("Consul's data_dir could not be watched during the last move (%v), so a service that its owner removed at that moment may have been brought back", s.eventsErr),
		Cure:    "raise the sysctls fs.inotify.max_user_instances and max_user_watches, and give readdress read access to the data_dir; this ends with the next move",
	})
}

// AgentAddressGone returns the agent's own address if that has left the host.
func (s State) AgentAddressGone(host follow.Host) netip.Addr {
	own := []netip.Addr{s.Info.Bind}
	if holder, _ := host.Holder(s.Info.Address); holder != "" || s.Info.Address == s.wasLocal {
		own = append(own, s.Info.Address)
	}
	for _, addr := range own {
		// A static: selector names an address that need not be on the host.
		isStatic := slices.ContainsFunc(host.Bindings, func(b binder.Binding) bool { return b.IPv4 == addr || b.IPv6 == addr })
		if !host.Network.Has(addr) && addr.IsGlobalUnicast() && !isStatic {
			return addr
		}
	}
	return netip.Addr{}
}
