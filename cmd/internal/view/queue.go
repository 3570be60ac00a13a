package view

import (
	"errors"
	"io"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// maxQueued is how many bytes of the log may wait for their reader. Further lines are dropped.
	maxQueued = 1 << 20
	// syncPatience is how long the last lines may delay the end of the program.
	syncPatience = 500 * time.Millisecond
)

// A lineQueue keeps a reader of the log that has stalled from stalling the daemon. Each Write is one line.
type lineQueue struct {
	out io.Writer
	log *zap.Logger

	mu      sync.Mutex // guards the rest
	lines   [][]byte
	size    int
	dropped int
	// emptied is closed by the goroutine that writes to out, at its end. It is nil while none runs.
	emptied chan struct{}
}

// reportingTo names the log that writes to q, which is where q tells of dropped lines.
func (q *lineQueue) reportingTo(log *zap.Logger) *zap.Logger {
	q.log = log
	return log
}

func (q *lineQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size >= maxQueued {
		q.dropped++
		return len(line), nil
	}
	q.lines, q.size = append(q.lines, append([]byte(nil), line...)), q.size+len(line)
	if q.emptied == nil {
		q.emptied = make(chan struct{})
		go q.empty()
	}
	return len(line), nil
}

func (q *lineQueue) empty() {
	for lines, dropped := q.take(); len(lines) > 0; lines, dropped = q.take() {
		if dropped > 0 {
			q.log.Error("log lines were dropped, since standard error was not read", zap.Int("lines", dropped))
		}
		for _, line := range lines {
			_, _ = q.out.Write(line) // there is nowhere to say so
		}
	}
}

// take returns all that waits. If that is nothing, its caller must end.
func (q *lineQueue) take() (lines [][]byte, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, dropped = q.lines, q.dropped
	if q.lines, q.size, q.dropped = nil, 0, 0; len(lines) == 0 {
		close(q.emptied)
		q.emptied = nil
	}
	return lines, dropped
}

// Sync waits a moment for all lines to be written.
func (q *lineQueue) Sync() error {
	q.mu.Lock()
	emptied := q.emptied
	q.mu.Unlock()
	if emptied == nil {
		return nil
	}
	select {
	case <-emptied:
		return nil
	case <-time.After(syncPatience):
		return errors.New("the log is not being read")
	}
}
