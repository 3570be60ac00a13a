package netwatch_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/readdress/readdress/netwatch"
)

func TestOnlyWholeAddressesAreFoundInText(t *testing.T) {
	next := map[netip.Addr]netip.Addr{
		netip.MustParseAddr("10.0.0.1"):    netip.MustParseAddr("10.2.0.7"),
		netip.MustParseAddr("2001:db8::1"): netip.MustParseAddr("fd00::7"),
	}
	move := func(addr netip.Addr) netip.Addr {
		if to, moves := next[addr]; moves {
			return to
		}
		return addr
	}
	for text, want := range map[string]string{
		`curl -sf http://10.0.0.1:8082/`:           `curl -sf http://10.2.0.7:8082/`,
		`{"a":"10.0.0.1","b":"10.0.0.10"}`:         `{"a":"10.2.0.7","b":"10.0.0.10"}`,
		`[2001:DB8:0::1]:80 [2001:0db8::10]:80`:    `[fd00::7]:80 [2001:0db8::10]:80`,
		`node:2001:db8::1: refused`:                `node:fd00::7: refused`,
		`8080:80:10.0.0.1`:                         `8080:80:10.2.0.7`,
		`::ffff:10.0.0.1, and 10.0.0.1.`:           `::ffff:10.2.0.7, and 10.2.0.7.`,
		`db:5432:10.0.0.1 db:5432:10.0.0.10`:       `db:5432:10.2.0.7 db:5432:10.0.0.10`,
		`110.0.0.1 10.0.0.1.5 2001:db8::1:5 12:30`: `110.0.0.1 10.0.0.1.5 2001:db8::1:5 12:30`,
	} {
		assert.Equal(t, want, netwatch.ReplaceAddresses(text, move))
		var mentioned bool
		for addr := range next {
			mentioned = mentioned || netwatch.Mentions(text, addr)
		}
		assert.Equal(t, text != want, mentioned, text)
	}
}

func TestThePortsOfAnAddressAreFoundInText(t *testing.T) {
	for text, want := range map[string][]uint16{
		`10.0.0.1:80,110.0.0.1:81,10.0.0.10:82,http://10.0.0.1:83/`: {80, 83},
		`{"host": "10.0.0.1", "Port": "53"}`:                        {53},
		`{"addr": "10.0.0.1:80", "port": 53}`:                       {80},
		`10.0.0.1:65536 {"port": 65536}`:                            nil,
	} {
		assert.Equal(t, want, netwatch.PortsOf(text, netip.MustParseAddr("10.0.0.1")), text)
	}
	assert.Equal(t, []uint16{80}, netwatch.PortsOf("[2001:DB8:0::1]:80", netip.MustParseAddr("2001:db8::1")))
}
