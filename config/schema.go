package config

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// A rule checks all that was written under one key, and returns its value as JSON would hold it.
type rule func(given []node) (any, error)

// A schema has a rule for each key of a block.
type schema map[string]rule

// once is the rule for a setting that read checks, and that may be given only once.
func once[T any](read func(node) (T, error)) rule {
	return func(given []node) (any, error) {
		if len(given) > 1 {
			return nil, given[1].errorf("already set at %s", given[0].at)
		}
		return read(given[0])
	}
}

// into is like once, and stores the setting.
func into[T any](target *T, read func(node) (T, error)) rule {
	return once(func(n node) (_ T, err error) {
		*target, err = read(n)
		return *target, err
	})
}

// ignored checks a key that Consul accepts in a file, and neither uses nor takes through its API.
func ignored(r rule) rule {
	return func(given []node) (any, error) {
		_, err := r(given)
		return nil, err
	}
}

// blocks unpacks the ways to write blocks: repeated, or as a list of objects.
func blocks(given []node) (found []node, err error) {
	for _, n := range given {
		items, isList := n.value.(list)
		if !isList {
			items = list{n}
		}
		for _, item := range items {
			if _, isObject := item.value.(object); !isObject {
				return nil, item.mismatch("a block")
			}
		}
		found = append(found, items...)
	}
	return found, nil
}

// merged is the rule for a block that read checks. Several make one, so each file may set some of its keys.
func merged[T any](read func(node) (T, error)) rule {
	return func(given []node) (any, error) {
		parts, err := blocks(given)
		if err != nil || len(parts) == 0 {
			return nil, err
		}
		var members object
		for _, part := range parts {
			members = append(members, part.value.(object)...)
		}
		whole := parts[0]
		whole.value = members
		return read(whole)
	}
}

// repeated is the rule for a block that may come any number of times.
func repeated[T any](read func(node) (T, error)) rule {
	return func(given []node) (any, error) {
		parts, err := blocks(given)
		if err != nil {
			return nil, err
		}
		return readAll(parts, read)
	}
}

func readAll[T any](nodes []node, read func(node) (T, error)) ([]T, error) {
	values, errs := make([]T, len(nodes)), make([]error, len(nodes))
	for i, n := range nodes {
		values[i], errs[i] = read(n)
	}
	return values, errors.Join(errs...)
}

// mapOf is the rule for a block whose keys are the user's own.
func mapOf(each rule) rule {
	return merged(func(n node) (map[string]any, error) {
		return readMembers(n, func(key string) (string, rule) { return key, each })
	})
}

// block is the rule for a block with the keys of s.
func block(s schema) rule { return merged(s.read) }

// aliases are the other names that Consul takes for keys of a check.
var aliases = map[string]string{
	"deregistercriticalserviceafter": "deregister_critical_service_after", "dockercontainerid": "docker_container_id",
	"scriptargs": "args", "serviceid": "service_id", "tlsskipverify": "tls_skip_verify",
}

// read takes the keys of s in any case, as Consul does.
func (s schema) read(n node) (map[string]any, error) {
	return readMembers(n, func(written string) (string, rule) {
		key := strings.ToLower(written)
		if key = cmp.Or(aliases[key], key); s[key] != nil {
			return key, s[key]
		}
		return written, func(given []node) (any, error) { return nil, given[0].errorf("unknown key%s", s.suggest(written)) }
	})
}

// readMembers applies each key's rule. Lookup also gives the one spelling of a key that has several.
func readMembers(n node, lookup func(written string) (key string, _ rule)) (map[string]any, error) {
	var keys []string
	given := map[string][]node{}
	for _, m := range n.value.(object) {
		if m.value == nil {
			continue
		}
		key, _ := lookup(m.key)
		if given[key] == nil {
			keys = append(keys, key)
		}
		given[key] = append(given[key], m)
	}
	values := map[string]any{}
	var errs []error
	for _, key := range keys {
		_, read := lookup(key)
		if value, err := read(given[key]); err != nil {
			errs = append(errs, err)
		} else if value != nil {
			values[key] = value
		}
	}
	return values, errors.Join(errs...)
}

// suggest names the key of s that an unknown one was probably meant to be, or else all of them.
func (s schema) suggest(key string) string {
	fold := func(k string) string { return strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(k)) }
	key = fold(key[:min(len(key), 64)])
	known := slices.Sorted(maps.Keys(s))
	distance := func(k string) int { return levenshtein.Distance(key, fold(k), nil) }
	switch best := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) }); distance(best) {
	case 0:
		return "; the words of a key have underscores between them: write " + best
	case 1, 2:
		return "; did you mean " + best + "?"
	default:
		return "; the keys here are " + strings.Join(known, ", ")
	}
}
