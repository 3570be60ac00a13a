package definition

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
)

// FromConfig converts a service in the spelling of Consul's configuration files, given as JSON.
func FromConfig(raw []byte) (Service, error) {
	tree, err := decodeConfig(raw)
	if err != nil {
		return Service{}, err
	}
	r := Request{tree: tree}
	for _, part := range r.view().Parts() {
		completeWeights(get[object](part.Body, "Weights"))
		for _, c := range part.Checks {
			rename(c.Body, "ID", "CheckID")
		}
	}
	return r.Definition(get[string](tree, "Token")), nil
}

// completeWeights spells out a weight that a file leaves out. There it is 1, and to the API 0.
func completeWeights(weights object) {
	for _, key := range []string{"Passing", "Warning"} {
		if weights != nil && get[any](weights, key) == nil {
			set(weights, key, json.Number("1"))
		}
	}
}

// CheckFromConfig converts a top-level check of Consul's configuration files, given as JSON.
func CheckFromConfig(raw []byte) (Check, error) {
	tree, err := decodeConfig(raw)
	if err != nil {
		return Check{}, err
	}
	return Request{tree, true}.Definition(get[string](tree, "Token")).Checks[0], nil
}

func decodeConfig(raw []byte) (object, error) {
	tree, err := decode(raw)
	if err != nil {
		return nil, err
	}
	tree = respell(tree)
	if cmp.Or(get[string](tree, "Name"), get[string](tree, "ID")) == "" {
		return nil, errors.New("a definition has no name")
	}
	return tree, nil
}

// listKeys hold lists of objects. Under any other key, a list is HCL's way to write one object.
var listKeys = []string{"checks", "upstreams", "paths", "ports", "envoyextensions"}

// respell turns snake_case keys into those of the API, which ignores case but
// takes underscores in only some of them.
func respell(in object) object {
	out := make(object, len(in))
	for key, value := range in {
		key = fold(key)
		children := objects(value)
		switch {
		case len(children) == 0:
			out[key] = value
		case isOpaque(key):
			out[key] = flatten(value)
		case slices.Contains(listKeys, key):
			out[key] = respellAll(children)
		default:
			out[key] = respell(merge(children))
		}
	}
	// Consul numbers a file's checks in this order.
	if check := objects(get[any](in, "Check")); len(check) > 0 {
		delete(out, "check")
		out["checks"] = respellAll(slices.Concat(objects(get[any](in, "Checks")), check))
	}
	return out
}

func respellAll(in []object) []any {
	out := make([]any, len(in))
	for i, o := range in {
		out[i] = respell(o)
	}
	return out
}

// flatten undoes HCL's lists of one object at every depth, and keeps the keys as they are.
func flatten(value any) any {
	children := objects(value)
	if len(children) == 0 {
		return value
	}
	flat := merge(children)
	for key, child := range flat {
		if list, ok := child.([]any); !ok || len(list) == 1 {
			flat[key] = flatten(child)
		}
	}
	return flat
}

func merge(all []object) object {
	merged := object{}
	for _, o := range all {
		maps.Copy(merged, o)
	}
	return merged
}

// Expanded returns s with r applied to every string value.
func (s Service) Expanded(r *strings.Replacer) Service {
	s = s.clone()
	for _, part := range s.Parts() {
		expand(object(part.Body), r)
		for _, c := range part.Checks {
			expand(object(c.Body), r)
		}
	}
	return s
}

func expand(value any, r *strings.Replacer) any {
	switch v := value.(type) {
	case string:
		return r.Replace(v)
	case object:
		for key, item := range v {
			v[key] = expand(item, r)
		}
	case []any:
		for i, item := range v {
			v[i] = expand(item, r)
		}
	}
	return value
}

// WithDefaultAddress gives s an address if it has neither one nor a socket path.
func (s Service) WithDefaultAddress(address string) Service {
	if s.InheritsAddress() {
		s = s.clone()
		set(s.Body, "Address", address)
	}
	return s
}
