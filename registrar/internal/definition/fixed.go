package definition

import (
	"encoding/json"
	"slices"
)

// FixedTexts returns, by path, the parts of s in which an address has an effect, but which a move never rewrites:
// a script's arguments, and where a proxy listens and connects.
func (s Service) FixedTexts() map[string]string {
	texts := map[string]string{}
	add := func(path string, value any) {
		if !isZero(value) {
			text, _ := json.Marshal(value) // it was decoded from JSON
			texts[path] = string(text)
		}
	}
	for i, part := range s.Parts() {
		prefix := []string{"", sidecarPrefix}[i]
		for _, c := range part.Checks {
			add(prefix+"Check["+c.ID+"].Args", slices.Concat(get[[]any](c.Body, "ScriptArgs"), get[[]any](c.Body, "Args")))
		}
		proxy := get[object](part.Body, "Proxy")
		for key, value := range get[object](proxy, "Config") {
			add(prefix+"Proxy.Config["+key+"]", value)
		}
		for _, upstream := range objects(get[any](proxy, "Upstreams")) {
			name := get[string](upstream, "DestinationName") + ":" + get[json.Number](upstream, "LocalBindPort").String()
			add(prefix+"Proxy.Upstreams["+name+"].LocalBindAddress", get[any](upstream, "LocalBindAddress"))
		}
	}
	return texts
}
