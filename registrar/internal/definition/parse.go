package definition

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

// A Request is the body of a call to service/register or check/register, in
// the shape and spelling that its owner gave it.
type Request struct {
	tree    object
	isCheck bool
}

// ParseServiceRequest reads the body of a call to service/register.
func ParseServiceRequest(raw []byte) (Request, error) { return parseRequest(raw, false) }

// ParseCheckRequest reads the body of a call to check/register.
func ParseCheckRequest(raw []byte) (Request, error) { return parseRequest(raw, true) }

func parseRequest(raw []byte, isCheck bool) (Request, error) {
	tree, err := decode(raw)
	if err != nil {
		return Request{}, err
	}
	r := Request{tree, isCheck}
	if get[string](tree, "Name") == "" {
		return Request{}, errors.New("no name")
	}
	for _, part := range r.view().Parts() {
		read := []object{part.Body, get[object](part.Body, "Connect"), get[object](part.Body, "Proxy")}
		for _, entry := range get[object](part.Body, "TaggedAddresses") {
			read = append(read, objects(entry)...)
		}
		for _, c := range part.Checks {
			read = append(read, c.Body)
		}
		for _, o := range read {
			err = errors.Join(err, unambiguous(o))
		}
	}
	return r, err
}

// Definition returns what the request registers when it is sent with token.
func (r Request) Definition(token string) Service {
	s := Request{deepCopy(r.tree), r.isCheck}.view()
	if s.Sidecar != nil {
		s.Sidecar.Token = get[string](s.Sidecar.Body, "Token")
	}
	return s.detached().WithToken(token)
}

// Moved returns the request's JSON with the given fields on other addresses.
func (r Request) Moved(to Placement) ([]byte, error) {
	r.tree = deepCopy(r.tree)
	r.view().move(to)
	return json.Marshal(r.tree)
}

// WithCheck returns a request to register a service with one more check.
func (r Request) WithCheck(c Check) Request {
	r.tree = deepCopy(r.tree)
	var list []any
	for _, own := range r.view().Checks {
		set(own.Body, "CheckID", own.ID) // the agent's choice of an ID depends on how many there are
		list = append(list, object(own.Body))
	}
	added := deepCopy[object](c.Body)
	added["CheckID"] = c.ID
	remove(r.tree, "Check")
	set(r.tree, "Checks", append(list, added))
	return r
}

// view returns a Service whose bodies are the request's own objects.
func (r Request) view() Service {
	if r.isCheck {
		id := cmp.Or(get[string](r.tree, "ID"), get[string](r.tree, "Name"))
		return Check{ID: id, ServiceID: get[string](r.tree, "ServiceID"), Body: r.tree}.Alone()
	}
	s := viewService(r.tree, cmp.Or(get[string](r.tree, "ID"), get[string](r.tree, "Name")))
	if sidecar := get[object](get[object](r.tree, "Connect"), "SidecarService"); sidecar != nil {
		s.Sidecar = new(viewService(sidecar, s.ID+SidecarSuffix))
	}
	return s
}

func viewService(body object, id string) Service {
	bodies := objects(get[any](body, "Checks"))
	if single := get[object](body, "Check"); !isBlank(single) {
		bodies = append([]object{single}, bodies...)
	}
	s := Service{ID: id, Body: body}
	for i, b := range bodies {
		checkID := "service:" + id
		if len(bodies) > 1 {
			checkID = fmt.Sprintf("service:%s:%d", id, i+1)
		}
		s.Checks = append(s.Checks, Check{ID: cmp.Or(get[string](b, "CheckID"), checkID), ServiceID: id, Body: b})
	}
	return s
}

// detached strips from the bodies of a view what the Service holds beside them.
func (s Service) detached() Service {
	for _, part := range s.Parts() {
		remove(part.Body, "ID", "Token", "Check", "Checks")
		remove(get[object](part.Body, "Connect"), "SidecarService")
		for _, c := range part.Checks {
			remove(c.Body, "ID", "CheckID", "ServiceID", "Token")
		}
	}
	return s
}

// FromAgent converts a service as the agent stores or lists it. It takes body over.
func FromAgent(body Body, token string) Service {
	s := Service{ID: get[string](body, "ID"), Token: token, Body: body}
	rename(body, "Service", "Name")
	// These are the agent's own bookkeeping, and no part of a registration.
	for _, key := range []string{"ID", "CreateIndex", "ModifyIndex", "ContentHash", "Datacenter"} {
		delete(body, key)
	}
	// The agent lists the default one of named ports as Port too, and refuses a registration with both.
	if integer(body, "Port") == defaultPort(body) {
		remove(body, "Port")
	}
	prune(body)
	return s
}

// CheckFromAgent converts the two halves in which the agent stores a check. It takes chkType over.
func CheckFromAgent(health, chkType Body, token string) Check {
	c := Check{ID: get[string](health, "CheckID"), ServiceID: get[string](health, "ServiceID"), Token: token, Body: chkType}
	useTLS, hasUseTLS := chkType["H2PingUseTLS"]
	// The agent derives the Proxy fields from an exposing sidecar, each time anew.
	remove(chkType, "CheckID", "ProxyHTTP", "ProxyGRPC")
	chkType["Name"] = get[string](health, "Name")
	prune(chkType)
	if hasUseTLS && chkType["H2PING"] != nil {
		chkType["H2PingUseTLS"] = useTLS // left out, it would mean true
	}
	return c
}
