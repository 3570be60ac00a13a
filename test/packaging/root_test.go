package packaging

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/readdress/readdress/test/internal/lab"
)

// This plays systemd's part. "make test-systemd" leaves that to systemd, and has an agent restarted too.
func TestWithTheShippedConfigTheRootPartClosesDeadConnections(t *testing.T) {
	deb := release(t).deb()
	onMachine(t, func(m machine) {
		link, far := m.AddLink("eth0", "192.0.2.10/24").Plug("lan"), m.NewHost("far")
		far.AddLink("eth0", "192.0.2.2/24").Plug("lan")
		far.ServeHTTP(":8080")
		m.sh(dpkg + "--install " + deb)
		require.Contains(m, m.settings("readdress.service", "Wants"), "readdress-agent.socket")

		socket := m.settings("readdress-agent.socket", "ListenStream")[0]
		capabilities := strings.Join(m.settings("readdress-agent@.service", "CapabilityBoundingSet"), " ")
		command := "setpriv --no-new-privs --bounding-set " + only(capabilities) + " " + m.settings("readdress-agent@.service", "ExecStart")[0]
		root := m.Start("root part", m.asRoot("sh", "-c", "exec systemd-socket-activate --accept --inetd --listen "+socket+" "+command))
		root.WaitReady(func() bool { return m.try("chgrp readdress "+socket+"; chmod 0660 "+socket).Exit == 0 })
		m.start(m.installedService("/usr"))
		conn, err := m.Dial(context.Background(), "tcp", "192.0.2.2:8080")
		require.NoError(m, err)
		require.NoError(m, conn.SetDeadline(time.Now().Add(lab.Patience)))

		link.Renumber("192.0.2.10/24", "192.0.2.20/24")

		_, err = conn.Read(make([]byte, 1))
		require.ErrorIs(m, err, syscall.ECONNABORTED)
	})
}
