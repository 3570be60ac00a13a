package plan

import (
	"fmt"
	"path"
	"strings"

	"github.com/readdress/readdress/registrar/internal/definition"
)

// plainGlob leaves path.Match only * and ?, and lets those match a slash.
var plainGlob = strings.NewReplacer(`\`, `\\`, `[`, `\[`, "/", "\x00")

// excludes says why the operator wants service left alone, if that is so.
func (s Settings) excludes(k Key, service definition.Service) string {
	if strings.EqualFold(service.Meta("readdress"), "ignore") {
		return `its meta has readdress = "ignore"`
	}
	if pattern, found := firstMatch(s.Exclude, k.ID(), service.Name()); found {
		return fmt.Sprintf("follow.exclude has %q", pattern)
	}
	return ""
}

// firstMatch returns the first of patterns that matches one of names.
func firstMatch(patterns []string, names ...string) (string, bool) {
	for _, pattern := range patterns {
		for _, name := range names {
			if matches, _ := path.Match(plainGlob.Replace(pattern), strings.ReplaceAll(name, "/", "\x00")); matches && name != "" {
				return pattern, true
			}
		}
	}
	return "", false
}
