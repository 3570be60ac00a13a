package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/readdress/readdress/registrar/internal/definition"
	"github.com/readdress/readdress/registrar/services/internal/plan"
)

const (
	// writeTimeout bounds how long a write keeps others from its service.
	writeTimeout = 30 * time.Second

	replaceFlag = "replace-existing-checks"
)

// register sends a registration on with its addresses moved. One that we can't parse, or of another namespace, keeps its body.
func (x exchange) register(parse func([]byte) (definition.Request, error)) roundTrip {
	return func(req *http.Request) (resp *http.Response, err error) {
		body, release, err := x.readBody(req)
		defer release()
		if err != nil {
			return nil, err
		}
		request, parseErr := parse(body)
		if parseErr != nil { // the agent has the better answer
			takeReplaceFlag(req)
			return x.agent.Shared.RoundTrip(withBody(req, body))
		}
		reg := plan.Registration{Service: request.Definition(token(req))}
		if !x.isOurNamespace(reg.Namespace()) {
			return x.agent.Shared.RoundTrip(withBody(req, body))
		}
		reg.ReplacesChecks = takeReplaceFlag(req) && reg.Body != nil

		lockErr := x.registerLocked(req.Context(), reg, caller(req), func(placement definition.Placement, barriers ...definition.Check) bool {
			for _, barrier := range barriers {
				request = request.WithCheck(barrier)
			}
			if len(placement)+len(barriers) > 0 {
				if body, err = request.Moved(placement); err != nil {
					return false
				}
			}
			resp, err = x.send(withBody(req, body)) //nolint:bodyclose // ReverseProxy closes it
			if !isOK(resp) {
				return false
			}
			if reg.ReplacesChecks {
				if dropErr := x.dropOtherChecks(req.Context(), reg.Service); dropErr != nil {
					resp, err = nil, dropErr // so that the owner sends it again
				}
			}
			return true
		})
		return resp, cmp.Or(lockErr, err)
	}
}

// deregister sends a removal on. DeregisterLocked is deregisterService or deregisterCheck.
func (x exchange) deregister(deregisterLocked func(ctx context.Context, id string, send func() bool) error, id string) roundTrip {
	return func(req *http.Request) (resp *http.Response, err error) {
		lockErr := deregisterLocked(req.Context(), id, func() bool {
			resp, err = x.send(req) //nolint:bodyclose // ReverseProxy closes it
			return isOK(resp)
		})
		return resp, cmp.Or(lockErr, err)
	}
}

// keepCheck answers an owner that takes maintenance or a barrier for a stray check of its own. `consul maint` uses another route.
func (x exchange) keepCheck(req *http.Request) (*http.Response, error) {
	x.Log.Debug("check kept from a caller that does not own it", zap.String("path", req.URL.Path))
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}

// send sees a write through even if its caller hangs up, since we must know how it ended.
func (x exchange) send(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(req.Context()), writeTimeout)
	defer cancel()
	resp, err := x.agent.Shared.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if _, err := buffered(resp); err != nil {
		return nil, err
	}
	return resp, nil
}

func isOK(resp *http.Response) bool { return resp != nil && resp.StatusCode == http.StatusOK }

// dropOtherChecks does what replace-existing-checks would have, except to maintenance and barriers.
func (x exchange) dropOtherChecks(ctx context.Context, s definition.Service) (err error) {
	ctx = context.WithoutCancel(ctx)
	for i, part := range s.Parts() {
		var defaults []string
		if i > 0 && len(part.Checks) == 0 {
			defaults = definition.DefaultSidecarChecks(part.ID)
		}
		owner := x.agent.As(part.Token)
		listed, listErr := owner.ChecksOf(ctx, part.ID)
		err = errors.Join(err, listErr)
		for id, c := range listed {
			if _, sent := part.Check(id); !sent && c.ServiceID == part.ID && definition.IsDefined(id) && !slices.Contains(defaults, id) {
				err = errors.Join(err, owner.DeregisterCheck(ctx, id))
			}
		}
	}
	return err
}

// takeReplaceFlag removes replace-existing-checks, with which the agent would end a maintenance, and reports whether it was on.
func takeReplaceFlag(req *http.Request) bool {
	query := req.URL.Query()
	if !query.Has(replaceFlag) {
		return false
	}
	value := query.Get(replaceFlag)
	query.Del(replaceFlag)
	req.URL.RawQuery = query.Encode()
	return value == "" || value == "true"
}

// token finds the caller's token where the agent looks for it, in the same order.
func token(req *http.Request) string {
	var bearer string
	if scheme, rest, _ := strings.Cut(req.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		bearer = strings.TrimSpace(rest)
	}
	return cmp.Or(req.URL.Query().Get("token"), req.Header.Get("X-Consul-Token"), bearer)
}
