package services

import (
	"cmp"
	"net/netip"

	"github.com/readdress/readdress/registrar/internal/forward"
	"github.com/readdress/readdress/registrar/internal/nft"
	"github.com/readdress/readdress/registrar/services/internal/store"
)

// Forwarding has a service moved that would be Held, and the kernel pass its ports on. It takes CAP_NET_ADMIN.
type Forwarding struct {
	// Exclude is as in Follow.
	Exclude []string
	// AllowPublic lets a port be forwarded from a public address to a workload that was on a private one.
	AllowPublic bool
	// Mark is one bit of the packet mark, and RouteTable the number of a routing table, that
	// nothing else on the host uses. They are 0x1000 and 7323 if left out.
	Mark       uint32
	RouteTable int
}

const (
	// defaultMark is below the bits of CNI's portmap, kube-proxy, Tailscale and Calico, and is not in wg-quick's mark.
	defaultMark       = 0x1000
	defaultRouteTable = 7323
)

func (f *Forwarding) settings() forward.Settings {
	if f == nil {
		return forward.Settings{}
	}
	ours := nft.Settings{Mark: cmp.Or(f.Mark, defaultMark), Table: cmp.Or(f.RouteTable, defaultRouteTable)}
	return forward.Settings{Enabled: true, AllowPublic: f.AllowPublic, Kernel: ours}
}

// ForwardedPorts returns the TCP ports of an address whose connections may come through a forward,
// and then work although the address has left the host. It does not block.
func (r *Registrar) ForwardedPorts(addr netip.Addr) []uint16 { return r.forwarder.PortsOn(addr) }

// RemoveForwards takes all that Forwarding has made out of the kernel, and reports whether there was
// anything. A Registrar that is running puts its forwards back.
func RemoveForwards() (removed bool, err error) {
	if err = nft.Check(); err == nil {
		return nft.Apply(nft.Settings{}, nil)
	}
	if _, found := nft.InForce(); !found {
		err = nil // as on a host without nftables, where nothing was ever made
	}
	return false, err
}

func rememberedForwards(remembered *store.Store) map[string]forward.Memory {
	memories := map[string]forward.Memory{}
	for k, m := range remembered.All() {
		if !m.Record.Forwarding.IsZero() {
			memories[string(k)] = m.Record.Forwarding
		}
	}
	return memories
}
