// Package systemd tells the service manager how the daemon is doing. Without one it does nothing.
package systemd

import (
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
)

// Sockets returns the listening sockets that systemd passed.
func Sockets() []*os.File { return activation.Files(true) }

// A Notifier sends notices in order. Its methods never block: a notice is dropped if systemd has stopped reading.
type Notifier struct {
	// Watchdog ticks when Alive is due. It is nil without a watchdog.
	Watchdog <-chan time.Time

	notices chan string   // nil without systemd
	sent    chan struct{} // closed after the last notice
}

// NewNotifier returns a Notifier that must be closed.
func NewNotifier(log *zap.Logger) *Notifier {
	n := &Notifier{}
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return n
	}
	if interval, _ := daemon.SdWatchdogEnabled(true); interval > 0 { // it is 0 on an error too
		n.Watchdog = time.Tick(interval / 3)
	}
	n.notices, n.sent = make(chan string, 64), make(chan struct{})
	go func() {
		defer close(n.sent)
		for notice := range n.notices {
			if _, err := daemon.SdNotify(false, notice); err != nil {
				log.Warn("systemd not notified", zap.Error(err))
			}
		}
	}()
	return n
}

// Listening reports whether anybody reads the notices.
func (n *Notifier) Listening() bool { return n.notices != nil }

func (n *Notifier) send(notice string) {
	select {
	case n.notices <- notice:
	default:
	}
}

// Ready says that a start or a reload is over.
func (n *Notifier) Ready() { n.send(daemon.SdNotifyReady) }

// Reloading says that a reload has begun.
func (n *Notifier) Reloading() {
	n.send(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
}

// Alive feeds the watchdog.
func (n *Notifier) Alive() { n.send(daemon.SdNotifyWatchdog) }

// Status sets what `systemctl status` shows. line must have no line break.
func (n *Notifier) Status(line string) { n.send("STATUS=" + line) }

// Stopping says that the daemon is on its way out.
func (n *Notifier) Stopping() { n.send(daemon.SdNotifyStopping) }

// Close waits briefly for the notices to be sent. No other method may be called after it.
func (n *Notifier) Close() {
	if !n.Listening() {
		return
	}
	close(n.notices)
	select {
	case <-n.sent:
	case <-time.After(time.Second):
	}
}
