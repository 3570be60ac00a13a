package definition_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/registrar/internal/definition"
)

func checkOf(target string) definition.Service {
	return definition.Check{ID: "c", Body: definition.Body{"HTTP": target}}.Alone()
}

func moveCheck(target, host string) definition.Field {
	return checkOf(target).Moved(definition.Placement{"Check[c].HTTP": host}).Fields()[0]
}

var targets = []struct {
	target, host string
	port         uint16
	onIPv6       string
}{
	{"192.0.2.10:80", "192.0.2.10", 80, "[::2]:80"},
	{"192.0.2.10:9090/pkg.Service", "192.0.2.10", 9090, "[::2]:9090/pkg.Service"},
	{"[2001:DB8::10]:53", "2001:DB8::10", 53, "[::2]:53"},
	{"http://192.0.2.10", "192.0.2.10", 80, "http://[::2]"},
	{"HTTPS://192.0.2.10/a%2fb", "192.0.2.10", 443, "HTTPS://[::2]/a%2fb"},
	{"http://192.0.2.10?to=x@192.0.2.11:1", "192.0.2.10", 80, "http://[::2]?to=x@192.0.2.11:1"},
	{"http://192.0.2.10:pw@example.com:81/", "example.com", 81, "http://192.0.2.10:pw@[::2]:81/"},
	{"example.com:80/?next=http://192.0.2.10", "example.com", 80, "[::2]:80/?next=http://192.0.2.10"},
	{"192.0.2.10:99999", "192.0.2.10", 0, "[::2]:99999"},
}

func TestTheHostOfATarget(t *testing.T) {
	for _, c := range targets {
		field := checkOf(c.target).Fields()[0]
		require.Equal(t, c.host, field.Host, c.target)
		require.Equal(t, c.port, field.Port, c.target)
		require.Equal(t, c.onIPv6, moveCheck(c.target, "::2").Value)
	}
}

func TestTheHostOfATaggedAddress(t *testing.T) {
	for value, want := range map[string]struct {
		port   uint16
		onIPv6 string
	}{
		"192.0.2.10":                         {81, "::2"},
		"2001:db8::10":                       {81, "::2"},
		"[2001:db8::10]":                     {81, "[::2]"},
		"192.0.2.10:9000":                    {9000, "[::2]:9000"},
		"grpc://192.0.2.10:9000?isSecure=no": {9000, "grpc://[::2]:9000?isSecure=no"},
		"http://[2001:db8::10]/api":          {81, "http://[::2]/api"},
	} {
		s := parse(t, `{"Name": "web", "TaggedAddresses": {"t": {"Port": 81, "Address": "`+value+`"}}}`).Definition("")
		field := s.Fields()[1]
		require.True(t, field.Addr.IsValid(), value)
		require.Equal(t, want.port, field.Port, value)
		require.Equal(t, want.onIPv6, s.Moved(definition.Placement{field.Path: "::2"}).Fields()[1].Value)
	}
}

// The agent reads a target with net/url, which makes that the oracle.
func FuzzCheckTarget(f *testing.F) {
	for _, c := range targets {
		f.Add(c.target)
	}
	f.Add("[::]0")
	f.Fuzz(func(t *testing.T, target string) {
		fields := checkOf(target).Fields()
		if len(fields) == 0 || !fields[0].Addr.IsValid() {
			return
		}
		for _, host := range []string{"198.51.100.7", "2001:db8::7"} {
			moved := moveCheck(target, host)
			require.Equal(t, host, moved.Host)
			require.Equal(t, fields[0].Port, moved.Port)

			before, err := url.Parse(target)
			if err != nil || before.Host == "" || !strings.HasPrefix(before.Scheme, "http") || definition.ParseAddr(before.Hostname()) != fields[0].Addr {
				continue
			}
			after, err := url.Parse(moved.Value)
			require.NoError(t, err)
			require.Equal(t, []string{host, before.Port()}, []string{after.Hostname(), after.Port()})
			after.Host = before.Host
			require.Equal(t, before, after)
		}
	})
}

func TestWhichChecksNeedACertificateForTheirHost(t *testing.T) {
	for check, needs := range map[string]bool{
		`"HTTP": "HTTPS://10.0.0.1/"`:                          true,
		`"HTTP": "http://10.0.0.1/"`:                           false,
		`"HTTP": "https://10.0.0.1/", "tls_skip_verify": true`: false,
		`"HTTP": "https://10.0.0.1/", "TLSServerName": "web"`:  false,
		`"GRPC": "10.0.0.1:80", "GRPCUseTLS": true`:            true,
		`"GRPC": "10.0.0.1:80"`:                                false,
		`"TCP": "10.0.0.1:80", "TCPUseTLS": true`:              true,
		`"H2PING": "10.0.0.1:80"`:                              true,
		`"H2PING": "10.0.0.1:80", "H2PingUseTLS": false`:       false,
	} {
		request, err := definition.ParseServiceRequest([]byte(`{"Name": "web", "Check": {` + check + `}}`))
		require.NoError(t, err)
		require.Equal(t, needs, request.Definition("").Fields()[1].NeedsCertificate, check)
	}
}
