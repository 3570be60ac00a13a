package config

import (
	"math"
	"math/bits"

	"github.com/readdress/readdress/registrar/services"
)

func (c *Config) setForward(n node) (any, error) {
	forward := &services.Forwarding{}
	c.Registrar.Forward = forward
	return schema{
		"exclude":      into(&forward.Exclude, listOf(node.nonEmpty)),
		"allow_public": into(&forward.AllowPublic, node.boolean),
		"mark":         into(&forward.Mark, node.markBit),
		"route_table":  into(&forward.RouteTable, node.routeTable),
	}.read(n)
}

// wholeUpTo reads a whole number from 1 to most.
func (n node) wholeUpTo(most float64) (_ uint32, ok bool) {
	value, err := n.amount()
	return uint32(value), err == nil && value >= 1 && value <= most && value == math.Trunc(value)
}

func (n node) markBit() (uint32, error) {
	mark, ok := n.wholeUpTo(math.MaxUint32)
	if !ok || bits.OnesCount32(mark) != 1 {
		return 0, n.errorf("must be a number with one of its 32 bits set, such as 4096")
	}
	return mark, nil
}

func (n node) routeTable() (int, error) {
	table, ok := n.wholeUpTo(math.MaxInt32)
	if isKernels := table >= 252 && table <= 255; !ok || isKernels {
		return 0, n.errorf("must be a whole number from 1 to %d, and not 252 to 255, which are the kernel's own tables", math.MaxInt32)
	}
	return int(table), nil
}
