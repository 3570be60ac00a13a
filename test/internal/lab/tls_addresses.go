package lab

import (
	"crypto/x509"
	"net"
	"strings"
)

// IssueFor returns a server's certificate that names these addresses and nothing else.
func (ca *CA) IssueFor(addresses ...string) Cert {
	ca.host.Helper()
	template := &x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	return ca.sign(strings.Join(addresses, "+"), template)
}
