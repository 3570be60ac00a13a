package health

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/readdress/readdress/binder"
	"github.com/readdress/readdress/registrar/consul"
	"github.com/readdress/readdress/registrar/problem"
	"github.com/readdress/readdress/registrar/services/internal/plan"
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

// Problems returns all that is wrong with the agent, the bindings and the services.
func (s State) Problems(client *consul.Client, bindings []binder.Binding) (list []problem.Problem) {
	if err := s.Outage(client); consul.IsDenied(err) {
		list = append(list, problem.TokenRefused.With(err))
	} else if err != nil {
		list = append(list, outageKind(err).With(Unreachable(client, err)))
	}
	for _, b := range bindings {
		if len(b.Addresses()) == 0 {
			list = append(list, problem.NoAddress.With(plan.Label(b), b.Reason))
		}
	}
	if s.eventsErr != nil {
		list = append(list, problem.MoveUnwatched.With(s.eventsErr))
	}
	if s.readErr != nil {
		return append(list, problem.Unchecked(s.Diagnosis.Problems)...)
	}
	return append(list, s.Diagnosis.Problems...)
}

func outageKind(err error) problem.Kind {
	switch {
	case errors.As(err, new(hangError)) || consul.IsHang(err):
		return problem.AgentHangs
	case consul.Status(err) == http.StatusTooManyRequests:
		return problem.AgentThrottles
	case consul.Status(err) >= http.StatusInternalServerError:
		return problem.AgentFails
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		return problem.OutOfFiles
	default:
		return problem.AgentDown
	}
}
