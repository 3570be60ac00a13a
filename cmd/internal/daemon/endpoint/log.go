package endpoint

import (
	"log"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

// A serverLog tells the operator of a server's troubles. Callers can cause them at will, so it is rationed.
type serverLog struct {
	log              *zap.Logger
	panics, troubles *rate.Limiter
}

func newServerLog(log *zap.Logger) *serverLog {
	const burst = 5
	return &serverLog{log, rate.NewLimiter(rate.Every(10*time.Second), burst), rate.NewLimiter(rate.Every(10*time.Second), burst)}
}

func (l *serverLog) warn(reason string) {
	if l.troubles.Allow() {
		l.log.Warn("a connection failed", zap.String("reason", reason))
	}
}

// forHTTP is an http.Server's ErrorLog, which gets panics, and errors of accepts and handshakes.
func (l *serverLog) forHTTP() *log.Logger { return log.New(l, "", 0) }

func (l *serverLog) Write(line []byte) (int, error) {
	reason := strings.TrimSpace(strings.TrimPrefix(string(line), "http: "))
	if !strings.HasPrefix(reason, "panic ") {
		l.warn(reason)
	} else if l.panics.Allow() {
		l.log.Error("a request caused a panic", zap.String("reason", reason))
	}
	return len(line), nil
}
