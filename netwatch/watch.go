package netwatch

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Watch yields the host's network, and then each change to it, until ctx ends.
// It does not poll. A slow consumer misses states in between, never the last.
//
// After an error, such as an overflow of the event socket, Watch subscribes
// again and reads everything afresh. The next Snapshot says that this worked.
func Watch(ctx context.Context, opts Options) iter.Seq2[Snapshot, error] {
	return func(yield func(Snapshot, error) bool) {
		var last Snapshot
		for {
			began := time.Now()
			err := follow(ctx, opts, func(snap Snapshot) bool {
				if snap.equal(last) {
					return true
				}
				last = snap
				return yield(snap, nil)
			})
			if err == nil || !yield(Snapshot{}, err) {
				return
			}
			last = Snapshot{}
			select {
			case <-ctx.Done():
				return
			case <-time.After(stormWindow - time.Since(began)):
			}
		}
	}
}

// follow serves one subscription. It returns nil when it was asked to stop.
func follow(ctx context.Context, opts Options, emit func(Snapshot) bool) error {
	groups := []uint{unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR}
	if opts.Routes {
		groups = append(groups, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_NEXTHOP)
	}
	// Subscribe before the first read, so that no change falls between the two.
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, groups...)
	if err != nil {
		return fmt.Errorf("subscribing to netlink: %w", err)
	}
	changes := newChangeSet()
	broken := make(chan error, 1)
	var receiver sync.WaitGroup
	receiver.Go(func() { broken <- receive(socket, changes) })
	defer receiver.Wait()
	defer socket.Close()

	r := reader{opts: opts}
	if err := r.read([]int{everyLink}); err != nil || !emit(r.snap) {
		return err
	}
	var calmed <-chan time.Time
	for {
		var expired <-chan time.Time
		if !r.routesDue.IsZero() {
			expired = time.After(time.Until(r.routesDue))
		}
		select {
		case <-ctx.Done():
			return nil
		case err := <-broken:
			return fmt.Errorf("receiving netlink events: %w", err)
		case <-changes.added:
		case <-calmed:
		case now := <-expired:
			r.routesDue = time.Time{}
			changes.add(loopbackIndex, now)
		}
		due, wait := changes.take(time.Now())
		if wait > 0 {
			calmed = time.After(wait)
		}
		if len(due) == 0 {
			continue
		}
		if err := r.read(due); err != nil || !emit(r.snap) {
			return err
		}
	}
}

// receive notes which link each event is about. What the event says is not
// used: the link is read again, which is right in whatever order events come.
func receive(socket *nl.NetlinkSocket, changes *changeSet) error {
	for {
		messages, _, err := socket.Receive()
		if errors.Is(err, unix.EINVAL) { // the library cut the event off at 64 KiB
			changes.add(everyLink, time.Now())
		} else if err != nil {
			return err
		}
		for _, m := range messages {
			if index, ok := linkOf(m); ok {
				changes.add(index, time.Now())
			}
		}
	}
}

// loopbackIndex stands in for a route's link: a change of it has the routes read again.
const loopbackIndex = 1

// linkOf returns the index of the link that an event is about. Of routes, only default ones count.
func linkOf(m syscall.NetlinkMessage) (index int, ok bool) {
	switch m.Header.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		return int(nl.DeserializeIfInfomsg(m.Data).Index), true
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		return int(nl.DeserializeIfAddrmsg(m.Data).Index), true
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		return loopbackIndex, nl.DeserializeRtMsg(m.Data).Dst_len == 0
	case unix.RTM_NEWNEXTHOP, unix.RTM_DELNEXTHOP: // its routes go with it, unannounced
		return loopbackIndex, true
	}
	return 0, false
}
