package config

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/etcd"
)

func (c *Config) setEtcd(n node) (any, error) {
	e := &etcd.Settings{}
	c.Etcd = e
	_, err := schema{
		"endpoints":     into(&e.Endpoints, listOf(node.etcdEndpoint)),
		"prefixes":      into(&e.Prefixes, listOf(node.nonEmpty)),
		"ca_file":       into(&e.CAFile, node.path),
		"cert_file":     into(&e.CertFile, node.path),
		"key_file":      into(&e.KeyFile, node.path),
		"username":      into(&e.Username, node.text),
		"password_file": into(&e.PasswordFile, node.path),
	}.read(n)
	if err := cmp.Or(err, n.needs("cert_file", "key_file"), n.needs("key_file", "cert_file")); err != nil {
		return nil, err
	}
	if len(e.Prefixes) == 0 {
		return nil, n.child("prefixes").errorf(`must say where the registrations are, as in ["/services/"]`)
	}
	// The client would go by the first endpoint, and could send the password in the clear.
	hasScheme := func(scheme string) bool {
		return slices.ContainsFunc(e.Endpoints, func(endpoint string) bool { return strings.HasPrefix(endpoint, scheme) })
	}
	if hasScheme("http://") && (hasScheme("https://") || e.CAFile+e.CertFile != "") {
		return nil, n.child("endpoints").errorf("has an http:// beside settings for TLS; write https:// for each")
	}

	prefixes := slices.Sorted(slices.Values(e.Prefixes))
	e.Prefixes = nil
	for _, prefix := range prefixes {
		if e.PrefixOf(prefix) == "" {
			e.Prefixes = append(e.Prefixes, prefix)
		}
	}
	return nil, nil
}

// etcdEndpoint does not quote a wrong one, which may hold a password.
func (n node) etcdEndpoint() (string, error) {
	endpoint, err := n.text()
	if err != nil || strings.HasPrefix(endpoint, "unix://") {
		return endpoint, err
	}
	endpoint = strings.TrimSuffix(endpoint, "/")
	hostPort := strings.TrimPrefix(strings.TrimPrefix(endpoint, "http://"), "https://")
	if u, err := url.Parse("//" + hostPort); err != nil || u.Host != hostPort || u.Hostname() == "" || !isPort(u.Port()) || strings.Contains(hostPort, ",") {
		return "", n.errorf(`each must be one "host:port", "http://host:port", "https://host:port" or "unix:///path"`)
	}
	return endpoint, nil
}
