package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/readdress/readdress/netwatch"
	"github.com/readdress/readdress/registrar/secret"
)

// Settings says how to reach this host's Nomad agent. Where Nomad has a NOMAD_* variable for an empty field, that is used.
type Settings struct {
	Address                                  string
	Token, TokenFile                         string
	CAFile, CertFile, KeyFile, TLSServerName string
}

// A client calls one Nomad agent.
type client struct {
	api *api.Client
	// address is for messages. host is its IP address, if it has one.
	address string
	host    netip.Addr
}

func newClient(settings Settings) (client, error) {
	conf := api.DefaultConfig()
	tls := conf.TLSConfig
	tls.CACert, tls.TLSServerName = cmp.Or(settings.CAFile, tls.CACert), cmp.Or(settings.TLSServerName, tls.TLSServerName)
	tls.ClientCert, tls.ClientKey = cmp.Or(settings.CertFile, tls.ClientCert), cmp.Or(settings.KeyFile, tls.ClientKey)
	conf.Address = cmp.Or(settings.Address, os.Getenv("NOMAD_ADDR"), "127.0.0.1:4646")
	switch {
	case strings.Contains(conf.Address, "://"):
	case tls.CACert+tls.CAPath+tls.ClientCert != "":
		conf.Address = "https://" + conf.Address
	default:
		conf.Address = "http://" + conf.Address
	}
	address, err := url.Parse(conf.Address)
	if err != nil {
		return client{}, errors.New("NOMAD_ADDR must be HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix:///PATH")
	}
	address.User, address.RawQuery = nil, ""
	if at := listener(address.Host); at.IsValid() {
		tls.TLSServerName = cmp.Or(tls.TLSServerName, address.Hostname())
		conf.Address, address.Host = strings.Replace(conf.Address, address.Host, at.String(), 1), at.String()
	}

	conf.SecretID = cmp.Or(settings.Token, conf.SecretID)
	if settings.TokenFile != "" {
		if conf.SecretID, err = secret.ReadToken(settings.TokenFile); err != nil {
			return client{}, fmt.Errorf("nomad.token_file: %w", err)
		}
	}
	library, err := api.NewClient(conf)
	if err != nil {
		return client{}, fmt.Errorf("TLS files for Nomad: %w", err)
	}
	return client{library, address.String(), parseAddr(address.Hostname())}, nil
}

// listener returns where to call an agent that is bound to another address of this host than the one that was
// configured, as it is after its move. Otherwise it is zero.
func listener(configured string) (at netip.AddrPort) {
	want, err := netip.ParseAddrPort(configured)
	if err != nil {
		return at
	}
	listeners, _ := netwatch.ListenersOn(netwatch.TCP, want.Port()) // in doubt, the configured address is called
	for _, l := range listeners {
		switch addr := l.Addr.Addr(); {
		case l.Accepts(want.Addr(), l.Link) && netwatch.IsLocal(want.Addr()):
			return netip.AddrPort{}
		case addr.IsUnspecified():
			at = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), want.Port())
		case netwatch.IsLocal(addr):
			at = l.Addr
		}
	}
	return at
}

// ErrDenied marks the error of a call whose token is unknown, or lacks a permission.
var ErrDenied = errors.New("Nomad refuses the token") //nolint:staticcheck // Nomad is a name.

// IsDenied reports that the token is unknown, or lacks a permission.
func IsDenied(err error) bool { return errors.Is(err, ErrDenied) }

func (c client) get(ctx context.Context, path, namespace string, answer any) error {
	_, err := c.api.Raw().Query(path, answer, (&api.QueryOptions{Namespace: namespace}).WithContext(ctx))
	return c.explain(path, err)
}

func (c client) explain(path string, err error) error {
	refusal, _ := errors.AsType[api.UnexpectedResponseError](err)
	failure, isSilent := errors.AsType[*url.Error](err)
	switch {
	case err == nil:
		return nil
	case isSilent:
		return fmt.Errorf("the Nomad agent at %s does not answer: %w", c.address, failure.Err)
	case refusal.StatusCode() == http.StatusForbidden:
		return fmt.Errorf("%w (%.200s); set nomad.token_file to one with agent:read, node:read, and read-job in every namespace", ErrDenied, refusal.Body())
	default:
		return fmt.Errorf("reading %s from the Nomad agent at %s: %w", path, c.address, err)
	}
}
