package definition

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// An object is JSON of Consul's that we know only in part. Keys keep their
// spelling, and are looked up as Consul does: in any case, or in snake_case.
type object = map[string]any

// decode reads the first JSON value, as Consul does, and keeps numbers exact.
func decode(raw []byte) (object, error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	var o object
	if err := decoder.Decode(&o); err != nil {
		return nil, err
	}
	if o == nil {
		return nil, errors.New("not a JSON object")
	}
	return o, nil
}

// fold goes through upper case because encoding/json takes "ſ" for "s".
func fold(key string) string {
	return strings.ToLower(strings.ToUpper(strings.ReplaceAll(key, "_", "")))
}

func sameKey(a, b string) bool {
	if strings.Contains(a, "_") {
		return fold(a) == fold(b)
	}
	return strings.EqualFold(a, b)
}

// spelling returns name as o spells it, or as given if o lacks it.
func spelling(o object, name string) string {
	if _, ok := o[name]; ok {
		return name
	}
	for key := range o {
		if sameKey(key, name) {
			return key
		}
	}
	return name
}

// get returns the zero T for a key that is missing or holds something else.
func get[T any](o object, name string) T {
	value, _ := o[spelling(o, name)].(T)
	return value
}

func set(o object, name string, value any) { o[spelling(o, name)] = value }

func remove(o object, names ...string) {
	for _, name := range names {
		delete(o, spelling(o, name))
	}
}

func rename(o object, from, to string) {
	if value, ok := o[spelling(o, from)]; ok {
		remove(o, from)
		o[to] = value
	}
}

func integer(o object, name string) int64 {
	n, _ := get[json.Number](o, name).Int64()
	return n
}

// unambiguous refuses an object that spells one key twice. Which of the two
// Consul takes depends on their order, and a map does not keep that.
func unambiguous(o object) error {
	seen := make(map[string]bool, len(o))
	for key := range o {
		if seen[fold(key)] {
			return fmt.Errorf("key %q is given twice", key)
		}
		seen[fold(key)] = true
	}
	return nil
}

func deepCopy[T any](value T) T {
	var copied any = value
	switch v := copied.(type) {
	case object:
		c := make(object, len(v))
		for key, item := range v {
			c[key] = deepCopy(item)
		}
		copied = c
	case []any:
		c := make([]any, len(v))
		for i, item := range v {
			c[i] = deepCopy(item)
		}
		copied = c
	case nil:
		return value
	}
	return copied.(T)
}

// isOpaque reports the keys whose content is the user's, where no key is Consul's and a zero means something.
func isOpaque(key string) bool {
	return slices.ContainsFunc([]string{"Meta", "Header", "Config", "Arguments", "TaggedAddresses", "Weights"},
		func(name string) bool { return sameKey(key, name) })
}

// prune drops the fields that hold their zero value. An agent stores more
// fields than it accepts, and refuses a registration that names one of them.
func prune(o object) {
	for key, value := range o {
		if !isOpaque(key) {
			for _, child := range objects(value) {
				prune(child)
			}
		}
		if isZero(value) {
			delete(o, key)
		}
	}
}

// objects returns value if it is an object, or the objects in it if it is a list.
func objects(value any) []object {
	var found []object
	switch v := value.(type) {
	case object:
		found = append(found, v)
	case []any:
		for _, item := range v {
			if o, ok := item.(object); ok {
				found = append(found, o)
			}
		}
	}
	return found
}

func isZero(value any) bool {
	switch v := value.(type) {
	case object:
		return len(v) == 0
	case []any:
		return len(v) == 0
	default:
		return v == nil || v == "" || v == false || v == json.Number("0")
	}
}

// isBlank reports an object that holds nothing but zero values.
func isBlank(o object) bool {
	for _, value := range o {
		if !isZero(value) {
			return false
		}
	}
	return true
}
