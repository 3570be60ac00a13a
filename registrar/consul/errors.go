package consul

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"
)

var errAddress = errors.New("the address of Consul must be HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix:///PATH")

var errToken = errors.New("the token has a line break or another control character in it")

// errLeaving keeps writes from an agent that has said goodbye. The servers have dropped its checks, and it does
// not know, so it would send them a service without its maintenance, and clients would take that for healthy.
var errLeaving = errors.New("it is shutting down")

// Status returns the HTTP status that the agent refused with, or 0 if it gave no answer.
func Status(err error) int {
	status, _ := errors.AsType[api.StatusError](err)
	return status.Code
}

// IsDenied reports that the token is malformed, unknown, or lacks a permission.
func IsDenied(err error) bool { return Status(err) == http.StatusForbidden || errors.Is(err, errToken) }

// IsUnavailable reports a failure that is no fault of the request, and that the next one would meet too.
func IsUnavailable(err error) bool {
	switch Status(err) {
	case 0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return err != nil && !errors.Is(err, errToken) && !errors.Is(err, ErrOvertaken)
	}
	return false
}

// IsHang reports that the agent took a connection, and gave no answer in time.
func IsHang(err error) bool {
	op, isOp := errors.AsType[*net.OpError](err)
	return errors.Is(err, context.DeadlineExceeded) && (!isOp || op.Op != "dial")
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
