package canremove

import (
	"context"
	"fmt"

	"github.com/readdress/readdress/registrar/etcd"
	"github.com/readdress/readdress/registrar/services"
)

// keys asks etcd itself, since the daemon knows only the keys on its bindings' addresses.
func (in *inspection) keys(ctx context.Context) error {
	if in.Config.Etcd == nil {
		return nil
	}
	uses, err := etcd.Uses(ctx, *in.Config.Etcd, in.Host, in.Address)
	if err != nil {
		return fmt.Errorf("can't tell which keys in etcd name %s: %w", in.Address, err)
	}
	statuses := byID(in.Status.KeyRows())
	_, isBound := in.binding(in.Address)
	for _, use := range uses {
		name := use.Name
		status, isKnown := statuses[name]
		switch {
		case status.State == services.Ignored:
			in.warn(Key, name, fmt.Sprintf("it names %s, and it may be another machine's", in.Address), "if it is this host's, restart its owner")
		case use.IsInName:
			in.block(Key, name, fmt.Sprintf("%s is in its name alone, which readdress never changes", in.Address), "have its owner register it on the new address, and delete this key")
		case isKnown && status.State != services.Current || isBound:
			reason, cure := in.explain(status)
			in.block(Key, name, fmt.Sprintf("%s (%s is in its value)", reason, in.Address), cure)
		default:
			in.block(Key, name, fmt.Sprintf("its value names %s, which readdress does not follow", in.Address), "have its owner register it on the new address, or delete it")
		}
	}
	return nil
}
