package etcd

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/readdress/readdress/registrar/secret"
)

// Settings says how to reach etcd, and where the registrations are in it.
type Settings struct {
	Endpoints []string
	// Prefixes is sorted, and none lies within another.
	Prefixes                  []string
	CAFile, CertFile, KeyFile string
	Username, PasswordFile    string
}

// PrefixOf returns the prefix that a key is under, or "".
func (e Settings) PrefixOf(key string) string {
	if at := slices.IndexFunc(e.Prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }); at >= 0 {
		return e.Prefixes[at]
	}
	return ""
}

// WithEnvironment fills what the block leaves out from etcdctl's variables, and with its defaults.
func (e Settings) WithEnvironment() Settings {
	if len(e.Endpoints) == 0 {
		e.Endpoints = strings.Split(cmp.Or(os.Getenv("ETCDCTL_ENDPOINTS"), "127.0.0.1:2379"), ",")
	}
	user, _, _ := strings.Cut(os.Getenv("ETCDCTL_USER"), ":")
	e.Username, e.CAFile = cmp.Or(e.Username, user), cmp.Or(e.CAFile, os.Getenv("ETCDCTL_CACERT"))
	e.CertFile, e.KeyFile = cmp.Or(e.CertFile, os.Getenv("ETCDCTL_CERT")), cmp.Or(e.KeyFile, os.Getenv("ETCDCTL_KEY"))
	return e
}

// Password reads PasswordFile, or else etcdctl's variables.
func (e Settings) Password() (string, error) {
	if e.PasswordFile != "" {
		return secret.ReadPassword(e.PasswordFile)
	}
	_, password, _ := strings.Cut(os.Getenv("ETCDCTL_USER"), ":")
	if password = cmp.Or(os.Getenv("ETCDCTL_PASSWORD"), password); e.Username != "" && password == "" {
		return "", fmt.Errorf("the user %s has no password", e.Username)
	}
	return password, nil
}
