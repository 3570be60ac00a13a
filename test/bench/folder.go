package main

import (
	"bytes"
	"encoding/binary"
	"os"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/readdress/readdress/test/internal/lab"
)

// A folder tells when files are renamed into it, which is how both Consul and
// readdress finish storing one.
type folder struct {
	host   *lab.Host
	stores chan time.Time
}

func watch(h *lab.Host, dir string) *folder {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	require.NoError(h, err)
	events := os.NewFile(uintptr(fd), "inotify")
	h.Cleanup(func() { _ = events.Close() })
	_, err = unix.InotifyAddWatch(fd, dir, unix.IN_MOVED_TO)
	require.NoError(h, err)

	f := &folder{host: h, stores: make(chan time.Time, 1<<14)}
	go func() {
		buffer := make([]byte, 1<<16)
		for n, err := events.Read(buffer); err == nil; n, err = events.Read(buffer) {
			var event unix.InotifyEvent
			for batch := bytes.NewBuffer(buffer[:n]); binary.Read(batch, binary.NativeEndian, &event) == nil; batch.Next(int(event.Len)) {
				f.stores <- time.Now()
			}
		}
	}()
	return f
}

// await waits for n files, and returns when the last was stored.
func (f *folder) await(n int) (last time.Time) {
	for i := range n {
		select {
		case last = <-f.stores:
		case <-time.After(lab.Patience):
			require.FailNow(f.host, "gave up waiting for files", "%d of %d were stored", i, n)
		}
	}
	return last
}

// drain returns when each file that nobody has waited for was stored.
func (f *folder) drain() (times []time.Time) {
	for len(f.stores) > 0 {
		times = append(times, <-f.stores)
	}
	return times
}
