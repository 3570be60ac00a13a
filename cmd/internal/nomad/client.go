package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/readdress/readdress/config"
	"github.com/readdress/readdress/config/secret"
)

// A client makes GET requests to one Nomad agent.
type client struct {
	api *api.Client
	// address is for messages.
	address string
}

func newClient(settings config.Nomad) (client, error) {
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
	return client{library, address.String()}, nil
}

var errDenied = errors.New("Nomad refuses the token") //nolint:staticcheck // Nomad is a name.

func (c client) get(ctx context.Context, path, namespace string, answer any) error {
	_, err := c.api.Raw().Query(path, answer, (&api.QueryOptions{Namespace: namespace}).WithContext(ctx))
	refusal, _ := errors.AsType[api.UnexpectedResponseError](err)
	failure, isSilent := errors.AsType[*url.Error](err)
	switch {
	case err == nil:
		return nil
	case isSilent:
		return fmt.Errorf("the Nomad agent at %s does not answer: %w", c.address, failure.Err)
	case refusal.StatusCode() == http.StatusForbidden:
		return fmt.Errorf("%w (%.200s); set nomad.token_file to one with agent:read, node:read, and read-job in every namespace", errDenied, refusal.Body())
	default:
		return fmt.Errorf("reading %s from the Nomad agent at %s: %w", path, c.address, err)
	}
}
