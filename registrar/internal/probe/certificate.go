package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"time"

	"github.com/readdress/readdress/registrar/services/follow"
)

// handshakeTimeout is ample for a busy workload on this host.
const handshakeTimeout = 2 * time.Second

// shown is the certificate that a port has shown. It is nil if the port showed none.
type shown struct {
	*x509.Certificate
	// isCutShort says that there was no time to find out.
	isCutShort bool
}

func (s shown) names(addr netip.Addr) bool {
	return s.Certificate != nil && s.VerifyHostname(addr.String()) == nil
}

// LosesCertificate implements follow.Probe.
func (p *Probe) LosesCertificate(old, next netip.AddrPort) follow.Answer {
	before, after := p.certificate(old), p.certificate(next)
	if before.isCutShort || after.isCutShort {
		return follow.Unknown
	}
	if after.Certificate == nil { // as in a plan, before the host has the address or the forward
		after = before
	}
	return follow.YesIf(before.names(old.Addr()) && !after.names(next.Addr()))
}

// handshake sends the workload no request.
func (p *Probe) handshake(ctx context.Context, at netip.AddrPort) (s shown) {
	if _, isDropped := p.dropped.Load(at); isDropped || !p.Usable(at.Addr()) {
		return s
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: handshakeTimeout}, Config: &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // only the names are read; whom to trust is for the check to say
		// This runs before a workload that wants a client's certificate ends the handshake.
		VerifyConnection: func(state tls.ConnectionState) error {
			s.Certificate = state.PeerCertificates[0]
			return nil
		},
	}}
	if conn, err := dialer.DialContext(ctx, "tcp", at.String()); err == nil {
		_ = conn.Close()
	}
	s.isCutShort = s.Certificate == nil && ctx.Err() != nil
	return s
}
