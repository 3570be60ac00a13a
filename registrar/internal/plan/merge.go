package plan

import (
	"maps"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/internal/follow"
)

// merged returns what the agent has after a registration: checks and a sidecar that it leaves out stay.
func merged(old *definition.Service, sent definition.Service, k Key, replacesChecks bool) definition.Service {
	switch {
	case k.IsCheck():
		return sent
	case old == nil:
		old = &definition.Service{ID: k.ID()}
	}
	if sent.Body == nil {
		return old.Without(func(c definition.Check) bool { return c.ID == sent.Checks[0].ID }).With(sent.Checks...)
	}
	if sent.Sidecar == nil {
		sent.Sidecar = old.Sidecar
	}
	if replacesChecks {
		return sent
	}
	return sent.With(old.AllChecks()...)
}

// mergedTies keeps the ties of the fields that a registration leaves out.
func mergedTies(old, fresh follow.Ties, sent definition.Service) follow.Ties {
	ties := follow.Ties{}
	maps.Copy(ties, old)
	if sent.Body != nil {
		maps.DeleteFunc(ties, func(path string, _ follow.Tie) bool {
			return !definition.OutlivesRegistration(path, sent.Sidecar != nil)
		})
	}
	for _, f := range sent.Fields() {
		delete(ties, f.Path)
	}
	maps.Copy(ties, fresh)
	return ties
}
