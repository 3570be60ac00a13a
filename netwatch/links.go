package netwatch

import (
	"errors"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// skipStatistics is RTEXT_FILTER_SKIP_STATS. Asking with any filter also makes
// the kernel size a dump's buffer for its largest link.
const skipStatistics = 1 << 3

// queryLinks returns one link, or all for index 0, without their addresses.
// netlink.LinkList would ask for each SR-IOV function too, and fails as a whole
// if one link's message is over 64 KiB.
func queryLinks(index int) ([]Link, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	flags := unix.NLM_F_ACK
	if index == 0 {
		flags = unix.NLM_F_DUMP
	}
	req, filter := nl.NewNetlinkRequest(unix.RTM_GETLINK, flags), nl.NewIfInfomsg(unix.AF_UNSPEC)
	filter.Index = int32(index)
	req.AddData(filter)
	req.AddData(nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStatistics)))
	if err := socket.Send(req); err != nil {
		return nil, err
	}

	var links []Link
	for {
		messages, err := receiveWhole(socket.GetFd())
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if m.Header.Flags&unix.NLM_F_DUMP_INTR != 0 {
				return nil, netlink.ErrDumpInterrupted
			}
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				if code := int32(nl.NativeEndian().Uint32(m.Data)); code != 0 {
					return nil, unix.Errno(-code)
				}
				return links, nil
			}
			link, err := parseLink(m.Data)
			if err != nil {
				return nil, err
			}
			links = append(links, link)
		}
	}
}

// receiveWhole reads the next part of an answer, however large. It never has to
// wait, since the kernel makes each part when the one before is read.
func receiveWhole(fd int) ([]syscall.NetlinkMessage, error) {
	size, _, err := unix.Recvfrom(fd, nil, unix.MSG_PEEK|unix.MSG_TRUNC)
	if err != nil {
		return nil, err
	}
	part := make([]byte, size)
	if _, _, err := unix.Recvfrom(fd, part, 0); err != nil {
		return nil, err
	}
	return syscall.ParseNetlinkMessage(part)
}

func parseLink(message []byte) (Link, error) {
	header := nl.DeserializeIfInfomsg(message)
	link := Link{Index: int(header.Index), Up: header.Flags&unix.IFF_UP != 0, Carrier: header.Flags&unix.IFF_LOWER_UP != 0}
	attrs, err := attributes(message[header.Len():])
	if err != nil {
		return Link{}, err
	}
	link.Name, link.Master = unix.ByteSliceToString(attrs[unix.IFLA_IFNAME]), int(number(attrs[unix.IFLA_MASTER]))
	// The operational state trails the carrier by up to a second, and tun
	// and WireGuard never set it. It only tells of a link that awaits 802.1X.
	if state := attrs[unix.IFLA_OPERSTATE]; len(state) > 0 && state[0] == netlink.OperDormant {
		link.Carrier = false
	}
	info, infoErr := attributes(attrs[unix.IFLA_LINKINFO])
	link.Kind = unix.ByteSliceToString(info[unix.IFLA_INFO_KIND])
	if unix.ByteSliceToString(info[unix.IFLA_INFO_SLAVE_KIND]) == "vrf" {
		link.VRF = link.Master
	}
	properties, err := nl.ParseRouteAttr(attrs[unix.IFLA_PROP_LIST])
	for _, property := range properties {
		if property.Attr.Type == unix.IFLA_ALT_IFNAME {
			link.AltNames = append(link.AltNames, unix.ByteSliceToString(property.Value))
		}
	}
	return link, errors.Join(infoErr, err)
}

// attributes returns the attributes of a message by type.
func attributes(payload []byte) (map[uint16][]byte, error) {
	list, err := nl.ParseRouteAttr(payload)
	byType := make(map[uint16][]byte, len(list))
	for _, attr := range list {
		byType[attr.Attr.Type&nl.NLA_TYPE_MASK] = attr.Value
	}
	return byType, err
}

// number reads a 32-bit attribute. One that is missing is 0.
func number(value []byte) uint32 {
	if len(value) < 4 {
		return 0
	}
	return nl.NativeEndian().Uint32(value)
}
