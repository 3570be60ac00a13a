package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
)

// A Cert is a certificate and its key, in memory and as PEM files.
type Cert struct {
	File, KeyFile string
	TLS           tls.Certificate
}

// A CA is a certificate authority.
type CA struct {
	Cert
	host *Host
	dir  string
}

// NewCA creates an authority that nothing trusts yet.
func (h *Host) NewCA(name string) *CA {
	h.Helper()
	ca := &CA{host: h, dir: h.Dir("tls", name)}
	ca.Cert = ca.sign("ca", &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	return ca
}

// Issue returns a certificate for clients and servers alike, valid for name,
// localhost and the loopback addresses.
func (ca *CA) Issue(name string) Cert {
	ca.host.Helper()
	return ca.sign(name, &x509.Certificate{
		DNSNames:    []string{name, "localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

// ClientConfig trusts the authority, and shows the given certificates.
func (ca *CA) ClientConfig(certs ...Cert) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(ca.TLS.Leaf)
	for _, cert := range certs {
		config.Certificates = append(config.Certificates, cert.TLS)
	}
	return config
}

func (ca *CA) sign(name string, template *x509.Certificate) Cert {
	h := ca.host
	h.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(h, err)
	template.Subject = pkix.Name{CommonName: name, Organization: []string{filepath.Base(ca.dir)}}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	issuer, issuerKey := ca.TLS.Leaf, ca.TLS.PrivateKey
	if template.IsCA {
		issuer, issuerKey = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	require.NoError(h, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(h, err)

	write := func(suffix, kind string, der []byte) string {
		return h.WriteFile(filepath.Join(ca.dir, name+suffix), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	cert := Cert{File: write(".pem", "CERTIFICATE", certDER), KeyFile: write("-key.pem", "PRIVATE KEY", keyDER)}
	cert.TLS, err = tls.LoadX509KeyPair(cert.File, cert.KeyFile)
	require.NoError(h, err)
	return cert
}
