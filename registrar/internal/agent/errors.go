package agent

import (
	"errors"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"
)

var errAddress = errors.New("the address of Consul must be HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix:///PATH")

// Status returns the HTTP status that the agent refused with, or 0 if it gave no answer.
func Status(err error) int {
	status, _ := errors.AsType[api.StatusError](err)
	return status.Code
}

// IsDenied reports that the token is unknown or lacks a permission.
func IsDenied(err error) bool { return Status(err) == http.StatusForbidden }

// IsUnavailable reports a failure that is no fault of the request, and that the next one would meet too.
func IsUnavailable(err error) bool {
	switch Status(err) {
	case 0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return err != nil
	}
	return false
}

// maxAnswer bounds how much of a refusal is repeated in logs and status.
const maxAnswer = 500

// redact takes the token out of a refusal that quotes it.
func redact(err error, token string) error {
	status, ok := errors.AsType[api.StatusError](err)
	if !ok {
		return err
	}
	if token != "" {
		status.Body = strings.ReplaceAll(status.Body, token, "<token>")
	}
	status.Body = strings.ToValidUTF8(status.Body[:min(len(status.Body), maxAnswer)], "")
	return status
}
