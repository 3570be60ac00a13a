package endpoint

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/readdress/readdress/config"
)

func socketPath(address string) (string, bool) { return strings.CutPrefix(address, "unix://") }

func (e *Endpoint) listen(spec config.Listener) (net.Listener, error) {
	for _, file := range e.passed {
		// This is a copy of the socket, so closing it leaves the port open.
		if listener, err := net.FileListener(file); err == nil {
			if isAt(listener.Addr(), spec.Address) {
				return listener, nil
			}
			listener.Close()
		}
	}
	if path, ok := socketPath(spec.Address); ok {
		return listenUnix(path, spec.SocketMode)
	}
	return net.Listen("tcp", spec.Address)
}

// Unused returns the addresses of the passed sockets that e does not serve. Their callers wait for ever.
func (e *Endpoint) Unused() (addresses []string) {
	for _, file := range e.passed {
		if listener, err := net.FileListener(file); err == nil {
			if !isAt(listener.Addr(), e.Serving().Address) {
				addresses = append(addresses, listener.Addr().String())
			}
			listener.Close()
		}
	}
	return addresses
}

func isAt(addr net.Addr, address string) bool {
	if path, ok := socketPath(address); ok {
		return addr.Network() == "unix" && addr.String() == path
	}
	have, isTCP := addr.(*net.TCPAddr)
	want, err := net.ResolveTCPAddr("tcp", address)
	if !isTCP || err != nil || have.Port != want.Port {
		return false
	}
	return have.IP.Equal(want.IP) || have.IP.IsUnspecified() && (want.IP == nil || want.IP.IsUnspecified())
}

func listenUnix(path string, mode fs.FileMode) (net.Listener, error) {
	if isStale(path) {
		_ = os.Remove(path) // if it stays, Listen says so
	}
	// Linux gives the file the socket's mode less the umask, so it is never more open than asked.
	restricted := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		controlErr := conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), uint32(mode)) })
		return errors.Join(controlErr, err)
	}}
	listener, err := restricted.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, mode); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// isStale reports a socket that a killed process left behind.
func isStale(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// loadTLS returns nil for a spec without TLS.
func loadTLS(spec config.Listener) (*tls.Config, error) {
	if spec.CertFile == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(spec.CertFile, spec.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cert_file %s and its key_file: %w", spec.CertFile, err)
	}
	security := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	if spec.CAFile == "" {
		return security, nil
	}
	authorities, err := os.ReadFile(spec.CAFile)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	security.ClientAuth, security.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !security.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("ca_file: %s holds no PEM certificate", spec.CAFile)
	}
	return security, nil
}
