package definition

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
)

// A Call is one write to the agent.
type Call struct {
	Path, Token string
	Body        Body
}

// Calls returns the writes that register s with the checks for which send is
// true. A check that is left out is untouched, and so keeps its TTL deadline.
//
// That is one write, unless a check has a token of its own: registering it
// with its service would replace that token.
func (s Service) Calls(withSidecar bool, send func(Check) bool) []Call {
	var calls []Call
	inline, separate := s.sort(send)
	if s.Body != nil {
		body := s.registration(inline)
		body["ID"] = s.ID
		if withSidecar && s.Sidecar != nil {
			sidecar, more := s.Sidecar.asSidecar(send)
			connect := object{"SidecarService": sidecar}
			maps.Copy(connect, get[object](body, "Connect"))
			set(body, "Connect", connect)
			separate = append(separate, more...)
		}
		calls = append(calls, Call{"/v1/agent/service/register", s.Token, body})
	}
	for _, c := range separate {
		body := maps.Clone(c.Body)
		body["ID"] = c.ID
		if c.ServiceID != "" {
			body["ServiceID"] = c.ServiceID
		}
		set(body, "Name", cmp.Or(get[string](body, "Name"), c.ID))
		calls = append(calls, Call{"/v1/agent/check/register", c.Token, body})
	}
	return calls
}

// WithStatusOfLoneChecks gives an initial status to each check that Calls would send on its own.
func (s Service) WithStatusOfLoneChecks(status func(checkID string) string) Service {
	s.Checks = slices.Clone(s.Checks)
	for i, c := range s.Checks {
		if !s.carries(c) && status(c.ID) != "" {
			s.Checks[i] = c.WithStatus(status(c.ID))
		}
	}
	if s.Sidecar != nil {
		s.Sidecar = new(s.Sidecar.WithStatusOfLoneChecks(status))
	}
	return s
}

func (s Service) carries(c Check) bool { return s.Body != nil && c.Token == s.Token }

func (s Service) sort(send func(Check) bool) (inline, separate []Check) {
	for _, c := range s.Checks {
		switch {
		case !send(c):
		case s.carries(c):
			inline = append(inline, c)
		default:
			separate = append(separate, c)
		}
	}
	return inline, separate
}

func (s Service) registration(checks []Check) object {
	body := object{}
	maps.Copy(body, s.Body)
	var list []any
	for _, c := range checks {
		check := maps.Clone(c.Body)
		check["CheckID"] = c.ID
		list = append(list, check)
	}
	if list != nil {
		body["Checks"] = list
	}
	return body
}

func (s Service) asSidecar(send func(Check) bool) (body object, separate []Check) {
	inline, separate := s.sort(send)
	if len(inline) == 0 && len(s.Checks) > 0 {
		// Sent with no check, a sidecar would get the agent's two default ones.
		harm := func(c Check) (n int) {
			for _, bad := range []bool{c.IsTTL(), c.IsScript(), c.Token != s.Token} {
				if n *= 2; bad {
					n++
				}
			}
			return n
		}
		filler := slices.MinFunc(s.Checks, func(a, b Check) int { return cmp.Compare(harm(a), harm(b)) })
		inline = []Check{filler}
		if filler.Token != s.Token && !send(filler) {
			separate = append(separate, filler) // to give it its token back
		}
	}
	body = s.registration(inline)
	if s.Token != "" {
		body["Token"] = s.Token
	}
	return body, separate
}

// DefaultSidecarChecks returns the IDs of the checks that the agent gives a sidecar that is sent with none.
func DefaultSidecarChecks(sidecarID string) []string {
	return []string{"service:" + sidecarID + ":1", "service:" + sidecarID + ":2"}
}

// DefaultListeningCheck returns the first of a sidecar's default checks, as Consul 1.21 makes it.
func DefaultListeningCheck(sidecar Service) Check {
	target := net.JoinHostPort(sidecar.Address(), strconv.FormatInt(integer(sidecar.Body, "Port"), 10))
	return Check{
		ID: DefaultSidecarChecks(sidecar.ID)[0], ServiceID: sidecar.ID, Token: sidecar.Token,
		Body: Body{"Name": "Connect Sidecar Listening", "TCP": target, "Interval": "10s"},
	}
}

// ForCatalog returns a service that the agent has listed, in the form that the catalog takes.
func (s Service) ForCatalog() Body {
	body := maps.Clone(s.Body)
	rename(body, "Name", "Service")
	body["ID"] = s.ID
	return body
}
