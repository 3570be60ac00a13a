package definition

import (
	"cmp"
	"strconv"
	"strings"
)

// A span is where in a field its host is. Replacing only that keeps the rest
// byte for byte, which a round trip through net/url would not.
type span struct {
	start, end int
	bracketed  bool // brackets stand around start:end
	needs      bool // an IPv6 host must be bracketed here
	port       uint16
}

// bareHost is for a field that is only a host.
func bareHost(value string, port uint16) span {
	if strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") {
		return span{start: 1, end: len(value) - 1, bracketed: true, needs: true, port: port}
	}
	return span{end: len(value), port: port}
}

// taggedHost is for a tagged address. Consul takes any text there, and some frameworks write a URL or host:port.
func taggedHost(value string, port uint16) span {
	if ParseAddr(value).IsValid() || !strings.ContainsAny(value, ":/") {
		return bareHost(value, port)
	}
	return targetHost(value, port)
}

// targetHost is for [scheme://][user@]host[:port][/rest]. Where that has no port, the given one comes before the scheme's.
func targetHost(target string, defaultPort uint16) span {
	s := span{needs: true, port: defaultPort}
	if scheme, _, ok := strings.Cut(target, "://"); ok && !strings.ContainsAny(scheme, ":/?#") {
		s.start = len(scheme) + len("://")
		if strings.EqualFold(scheme, "https") {
			s.port = cmp.Or(defaultPort, 443)
		} else {
			s.port = cmp.Or(defaultPort, 80)
		}
	}
	authority := target[s.start:]
	if end := strings.IndexAny(authority, "/?#"); end >= 0 {
		authority = authority[:end]
	}
	userinfo := strings.LastIndex(authority, "@") + 1
	s.start, authority = s.start+userinfo, authority[userinfo:]

	host, port, _ := strings.Cut(authority, ":")
	if inner, rest, closed := strings.Cut(authority, "]"); closed && strings.HasPrefix(inner, "[") && (rest == "" || rest[0] == ':') {
		host, port = inner[1:], strings.TrimPrefix(rest, ":")
		s.start, s.bracketed = s.start+1, true
	}
	s.end = s.start + len(host)
	if n, err := strconv.ParseUint(port, 10, 16); err == nil {
		s.port = uint16(n)
	}
	return s
}

func (s span) replace(value, host string) string {
	if s.bracketed {
		s.start, s.end = s.start-1, s.end+1
	}
	if s.needs && strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return value[:s.start] + host + value[s.end:]
}
