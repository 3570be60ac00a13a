package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
)

// A registration is the one body that the proxy holds in memory. Others stream, and have no limit here.
const (
	// MaxRegistration is the largest one, in bytes.
	MaxRegistration = 1 << 20
	// Only largeAtOnce may be larger than smallRegistration at a time. So callers that
	// stall in a body hold little memory, and keep no ordinary registration waiting.
	smallRegistration, largeAtOnce = 32 << 10, 16
)

var (
	errCrowded = fmt.Errorf("%d registrations of more than %d KiB are under way; try again", largeAtOnce, smallRegistration>>10)
	errStalled = errors.New("the registration was not sent in time")
)

// readBody reads a registration. Release must be called once that is no longer needed, after an error too.
func (h *handler) readBody(req *http.Request) (body []byte, release func(), err error) {
	defer func() {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = errStalled
		}
	}()
	release = func() {}
	switch {
	case req.Body == nil:
		return nil, release, nil
	case req.ContentLength > MaxRegistration:
		return nil, release, &http.MaxBytesError{Limit: MaxRegistration}
	}
	limited := http.MaxBytesReader(nil, req.Body, MaxRegistration)
	if body, err = io.ReadAll(io.LimitReader(limited, smallRegistration+1)); err != nil || len(body) <= smallRegistration {
		return body, release, err
	}
	select {
	case h.large <- struct{}{}:
		body, err = io.ReadAll(io.MultiReader(bytes.NewReader(body), limited))
		return body, func() { <-h.large }, err
	default:
		return nil, release, errCrowded
	}
}

func withBody(req *http.Request, body []byte) *http.Request {
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	req.Body, req.ContentLength, req.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	return req
}
