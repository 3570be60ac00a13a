package admin

import (
	"io"
	"net"
	"net/netip"

	"github.com/hashicorp/memberlist"

	"github.com/readdress/readdress/registrar/consul/stored"
)

// A Member is where gossip may have a node.
type Member struct {
	Node string         `json:"node"`
	At   netip.AddrPort `json:"at"`
}

// ping joins nothing. A member answers only a ping that has its own name, and is encrypted with one of its keys.
func (a *agent) ping(from netip.Addr, member Member) (answers bool, err error) {
	var keys [][]byte
	err = a.asUser(func() error {
		own := a.settings(new(stored.ConfigDirs).ReadWithout(a.places, a.addressFile))
		keys = stored.ReadKeyring(own["data_dir"].Value)
		return nil
	})
	config := memberlist.DefaultLANConfig()
	config.Name, config.LogOutput = "readdress", io.Discard
	config.BindAddr, config.BindPort = from.String(), 0
	if len(keys) > 0 {
		config.Keyring, err = memberlist.NewKeyring(keys, keys[0])
	}
	if err != nil {
		return false, err
	}
	list, err := memberlist.Create(config)
	if err != nil {
		return false, err
	}
	_, silence := list.Ping(member.Node, net.UDPAddrFromAddrPort(member.At))
	return silence == nil, list.Shutdown()
}
