package config

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/readdress/readdress/config/secret"
)

// Etcd says how to reach etcd, and where the registrations are in it.
type Etcd struct {
	Endpoints []string
	// Prefixes is sorted, and none lies within another.
	Prefixes                  []string
	CAFile, CertFile, KeyFile string
	Username, PasswordFile    string
}

// PrefixOf returns the prefix that a key is under, or "".
func (e Etcd) PrefixOf(key string) string {
	if at := slices.IndexFunc(e.Prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }); at >= 0 {
		return e.Prefixes[at]
	}
	return ""
}

// WithEnvironment fills what the block leaves out from etcdctl's variables, and with its defaults.
func (e Etcd) WithEnvironment() Etcd {
	if len(e.Endpoints) == 0 {
		e.Endpoints = strings.Split(cmp.Or(os.Getenv("ETCDCTL_ENDPOINTS"), "127.0.0.1:2379"), ",")
	}
	user, _, _ := strings.Cut(os.Getenv("ETCDCTL_USER"), ":")
	e.Username, e.CAFile = cmp.Or(e.Username, user), cmp.Or(e.CAFile, os.Getenv("ETCDCTL_CACERT"))
	e.CertFile, e.KeyFile = cmp.Or(e.CertFile, os.Getenv("ETCDCTL_CERT")), cmp.Or(e.KeyFile, os.Getenv("ETCDCTL_KEY"))
	return e
}

// Password reads PasswordFile, or else etcdctl's variables.
func (e Etcd) Password() (string, error) {
	if e.PasswordFile != "" {
		return secret.ReadPassword(e.PasswordFile)
	}
	_, password, _ := strings.Cut(os.Getenv("ETCDCTL_USER"), ":")
	if password = cmp.Or(os.Getenv("ETCDCTL_PASSWORD"), password); e.Username != "" && password == "" {
		return "", fmt.Errorf("the user %s has no password", e.Username)
	}
	return password, nil
}

func (c *Config) setEtcd(n node) (any, error) {
	e := &Etcd{}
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
