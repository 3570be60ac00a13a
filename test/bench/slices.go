package main

import "time"

// A machine's speed can drift by a fifth from one long move to the next. So long moves run side by
// side: each site's processes are frozen except for a slice at a time, and only its slices count.
const slice = 100 * time.Millisecond

// A runner is a contender whose move can be cut into slices.
type runner interface {
	home() *site
	// prepare returns what starts the move, and what completes its sample afterwards.
	prepare() (start func(), complete func(*sample))
}

func (s *site) home() *site { return s }

// moveAlone is a runner's move with the machine to itself.
func moveAlone(r runner) sample {
	start, complete := r.prepare()
	s, began := r.home(), time.Now()
	start()
	stored, shown := s.awaitMove()
	return s.sampleOf(stored.Sub(began), shown.Sub(began), complete)
}

// A lane is one runner's part in a move by slices.
type lane struct {
	*site
	start         func()
	complete      func(*sample)
	slices        [][2]time.Time
	stored, shown time.Time
	done          chan struct{}
}

// raceInSlices is race for moves that take seconds.
func raceInSlices(rounds int, runners ...runner) []series {
	results := make([]series, len(runners))
	for range rounds {
		lanes := make([]*lane, len(runners))
		for i, r := range runners {
			lanes[i] = &lane{site: r.home(), done: make(chan struct{})}
			lanes[i].start, lanes[i].complete = r.prepare()
		}
		for _, l := range lanes {
			l.freeze()
		}
		for isOver := false; !isOver; {
			isOver = true
			for _, l := range lanes {
				isOver = l.runSlice() && isOver
			}
		}
		for i, l := range lanes {
			l.thaw()
			results[i] = append(results[i], l.sampleOf(l.ranUntil(l.stored), l.ranUntil(l.shown), l.complete))
		}
	}
	return results
}

func (l *lane) runSlice() (isDone bool) {
	select {
	case <-l.done:
		return true
	default:
	}
	l.thaw()
	began := time.Now()
	if len(l.slices) == 0 {
		l.start()
		go func() {
			defer close(l.done)
			l.stored, l.shown = l.awaitMove()
		}()
	}
	time.Sleep(slice)
	l.freeze()
	l.slices = append(l.slices, [2]time.Time{began, time.Now()})
	return false
}

// ranUntil adds up the slices before a moment.
func (l *lane) ranUntil(t time.Time) (ran time.Duration) {
	for _, s := range l.slices {
		ran += max(0, min(s[1].Sub(s[0]), t.Sub(s[0])))
	}
	return ran
}

func (s *site) freeze() {
	for _, p := range s.processes {
		p.Pause()
	}
}

func (s *site) thaw() {
	for _, p := range s.processes {
		p.Resume()
	}
}
