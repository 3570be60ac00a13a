package services

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichAddressesLeadToTheProxy(t *testing.T) {
	for _, c := range []struct {
		address, listen string
		leads           bool
	}{
		{"https://localhost:8550/", "127.0.0.1:8550", true},
		{"127.0.0.1:8550", "0.0.0.0:8550", true},
		{"[::1]:8550", ":8550", true},
		{"unix:///run/readdress/consul.sock", "unix:///run/readdress/consul.sock", true},
		{"127.0.0.1:8500", "127.0.0.1:8550", false},
		{"203.0.113.99:8550", "0.0.0.0:8550", false},
		{"", "", false},
	} {
		assert.Equal(t, c.leads, LeadsToProxy(c.address, c.listen), "%+v", c)
	}
}
