package simulation

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/readdress/readdress/registrar/agents/addressfile"
	"github.com/readdress/readdress/registrar/agents/admin"
	"github.com/readdress/readdress/registrar/agents/launch"
	"github.com/readdress/readdress/registrar/internal/nft"
)

// A mishap is how a start goes wrong.
type mishap string

const (
	none   mishap = ""
	isSlow mishap = "takes 100 s"
	fails  mishap = "fails"
	hangs  mishap = "hangs"
)

// usualReadTime is when a start reads its files for the second time.
const usualReadTime = 300 * time.Millisecond

// A process is one start of an agent.
type process struct {
	pid       int
	startedAt time.Time
	mishap    mishap
	// An agent reads its files twice. It calls from the address of the first reading, and binds that of the second.
	source, address netip.Addr
	file            addressfile.Placement
	// socket is 0 until it listens.
	socket uint32

	// The rest is Consul's.
	isDeaf, isLeaving, hasLeft, hasJoinedItself bool
	// server is where it knows the servers, and is zero until it has joined.
	server    netip.Addr
	electedAt time.Time
}

// A program is what a supervisor runs.
type program interface {
	// configured returns the address that its own files give.
	configured() netip.Addr
	// listen is called when a process has read its files. It reports false if that must be tried again.
	listen(*process) bool
	// stopping is called before readdress has a process ended.
	stopping(p *process, grace time.Duration)
}

// A supervisor is systemd with HashiCorp's unit, or else a restart command. It also plays readdress's root part.
type supervisor struct {
	w       *world
	name    launch.Program
	program program

	process *process
	// file is the address file, or nil.
	file *addressfile.Placement
	// mishaps are for the next starts.
	mishaps []mishap
	unit    launch.UnitState
	// failedStarts counts towards systemd's limit.
	failedStarts int
	// isIntended and surveyed are the root part's record.
	isIntended bool
	surveyed   *process

	// isStoppedByOperator lasts until the operator starts it again. restarts counts readdress's.
	isStoppedByOperator bool
	restarts            int
	// isOperators says that the operator has last stopped or started it, or a boot has.
	isOperators bool
	// hasNoSupervisor makes surveys fail to find the unit, and ignoresFile is as if a flag had the address.
	hasNoSupervisor, ignoresFile bool
	// isWrapped makes a restart command take a second, and then its process, which is not seen until it listens.
	isWrapped bool
}

// read returns the address that the agent's files give now.
func (s *supervisor) read() netip.Addr {
	configured := s.program.configured()
	switch {
	case s.file == nil, s.ignoresFile:
	case s.name == launch.Consul && !s.w.usesTemplate: // an address that is spelled out stays, unless it is replaced
		return cmp.Or(s.file.Replace[configured], configured)
	default:
		for _, addrs := range s.file.Wanted {
			return addrs[0]
		}
	}
	return configured
}

func (s *supervisor) start() {
	w := s.w
	p := &process{pid: w.nextID(), startedAt: time.Now()}
	if len(s.mishaps) > 0 {
		p.mishap, s.mishaps = s.mishaps[0], s.mishaps[1:]
	}
	s.process, s.unit = p, launch.Up
	readTime := usualReadTime
	if s.isWrapped {
		readTime = time.Second
	}
	if p.mishap == isSlow {
		readTime = 100 * time.Second
	}
	s.meanwhile(p, 50*time.Millisecond, func() { p.source = s.read() })
	s.meanwhile(p, readTime, func() {
		if p.address = s.read(); s.file != nil {
			p.file = *s.file
		}
		s.bind(p)
	})
}

// meanwhile does something later, unless the process has ended by then.
func (s *supervisor) meanwhile(p *process, d time.Duration, change func()) {
	s.w.after(d, func() {
		if s.process == p {
			change()
		}
	})
}

func (s *supervisor) bind(p *process) {
	switch {
	case p.mishap == hangs:
	case p.mishap == fails, !p.address.IsValid(), !s.w.has(p.address) && s.name == launch.Consul && !s.w.autoEncrypt:
		s.exit()
	case !s.program.listen(p):
		s.meanwhile(p, 5*time.Second, func() { s.bind(p) })
	case !s.w.has(p.address) && s.name == launch.Consul:
		s.exit()
	default:
		p.socket, s.failedStarts = uint32(s.w.nextID()), 0
		s.w.tell("%s listens on %s", s.name.Title(), p.address)
	}
}

// exit is for a process that fails. systemd starts it again, but only so many times.
func (s *supervisor) exit() {
	s.w.tell("%s exits", s.name.Title())
	s.process = nil
	if s.failedStarts++; s.w.hasCommand || s.failedStarts >= 5 {
		s.unit = launch.FailedAtStart
		return
	}
	s.w.after(100*time.Millisecond, func() {
		if s.process == nil && s.unit == launch.Up {
			s.start()
		}
	})
}

func (s *supervisor) end() { s.process, s.unit = nil, launch.Stopped }

func (s *supervisor) life() (life launch.Life) {
	if s.process != nil && (!s.isWrapped || s.process.socket != 0) {
		life.PID, life.HasListened = s.process.pid, s.process == s.surveyed
	}
	if !s.w.hasCommand && (s.process == nil || s.process.socket == 0 || s.process.isDeaf) {
		life.Unit = s.unit
	}
	return life
}

func (s *supervisor) intend() {
	s.isIntended = s.isIntended || s.process != nil || !s.w.hasCommand && s.unit != launch.Stopped
}

// restart is readdress's.
func (s *supervisor) restart(grace time.Duration) {
	s.w.judgeRestart(s)
	s.restarts, s.isOperators = s.restarts+1, false
	s.stop(grace)
	s.failedStarts = 0
	s.start()
}

func (s *supervisor) stop(grace time.Duration) {
	if s.process != nil {
		s.program.stopping(s.process, grace)
	}
	s.end()
}

func (s *supervisor) survey(r admin.Request) (survey admin.Survey, _ error) {
	if err := r.Placement.Check(s.w.snapshot()); err != nil {
		return survey, err
	}
	isNeeded := false
	for _, addrs := range r.Placement.Wanted {
		isNeeded = isNeeded || addrs[0] != s.program.configured()
	}
	if r.Action == admin.Prepare || r.Action == admin.Keep && (s.file != nil || isNeeded) {
		file := r.Placement
		if !isNeeded { // the agent's own files give the right address
			file.Wanted = nil
		}
		old := cmp.Or(s.file, &addressfile.Placement{})
		before := s.read()
		survey.Wrote = s.file == nil || !slices.Equal(old.Join, file.Join) || old.ElectsAtOnce != file.ElectsAtOnce
		s.file = &file
		survey.Wrote = survey.Wrote || s.read() != before
		s.w.judge.writes++
	}
	if r.Action == admin.Prepare {
		s.intend()
	}
	survey.AddressFile, survey.HasFile, survey.CanRestart = "zz-readdress.json", s.file != nil, !s.w.hasCommand && !s.hasNoSupervisor
	return survey, nil
}

func (s *supervisor) serve(r admin.Request) (answer admin.Answer, err error) {
	if p := s.process; p != nil && p.socket != 0 && !p.isDeaf && p != s.surveyed && r.Action != admin.Look && r.Action != admin.Watch {
		s.surveyed, s.isIntended = p, false
	}
	switch r.Action {
	case admin.Look, admin.Keep, admin.Prepare:
		answer.Survey, err = s.survey(r)
	case admin.Restart:
		if s.intend(); !s.isIntended {
			return admin.Answer{StaysStopped: true}, errors.New("it is stopped, and stays so")
		}
		s.restart(r.Grace)
	case admin.Stop, admin.Kill:
		if !s.isIntended {
			return answer, errors.New("no move of the agent has been prepared")
		}
		if r.Action == admin.Stop || s.process == s.surveyed {
			s.stop(0)
		}
	case admin.Reload:
		s.w.reloadNomad()
	default:
	}
	answer.Life = s.life()
	return answer, err
}

func (s system) supervisorOf(name launch.Program) *supervisor {
	if name == launch.Nomad {
		return s.nomad.supervisor
	}
	return s.consul
}

func (s system) Do(ctx context.Context, _ admin.Admin, r admin.Request) (answer admin.Answer, _ error) {
	if r.Action == admin.Ping {
		_ = wait(ctx, 500*time.Millisecond) // memberlist's timeout
	}
	err := s.call(ctx, string(r.Action), func() (err error) {
		switch {
		case r.Action == admin.Ping:
			answer.IsAlive = s.isRouted(r.From) && r.Member.At.Addr() == s.cluster.original
		case r.Action == admin.BeginGoodbye && (s.lacksNetAdmin || !s.has(r.Goodbye.From) || s.has(r.Goodbye.Lost)):
			err = errors.New("no goodbye can leave from there")
		case r.Action == admin.BeginGoodbye:
			if p := s.consul.process; p != nil && p.isLeaving && s.isCut(p.source) && len(r.Goodbye.Cut) == 0 && s.local.maintenance != "" {
				s.fail("an agent that is leaving may call the servers again")
			}
			if s.goodbye == nil || s.goodbye.Closed == 0 {
				s.closedAt = time.Now()
			}
			s.goodbye, s.steeredAt = &r.Goodbye, time.Now()
		case r.Action == admin.DropShadow:
			cmp.Or(s.goodbye, new(nft.Goodbye)).Lost = netip.Addr{}
		case r.Action == admin.EndGoodbye:
			s.goodbye = nil
		case r.Program != "":
			answer, err = s.supervisorOf(r.Program).serve(r)
		}
		return err
	})
	return answer, err
}

// RunCommand takes the program's name for the command.
func (s system) RunCommand(ctx context.Context, command []string, _ string, _ func() bool) error {
	supervisor := s.supervisorOf(launch.Program(command[0]))
	if supervisor.isWrapped {
		_ = wait(ctx, time.Second)
	}
	return s.call(ctx, "command", func() error {
		supervisor.restart(admin.UnitsOwnTime)
		return nil
	})
}

func (system) FindCommand([]string) error { return nil }

func (system) WatchFiles(func()) (follow func([]string), stop func()) {
	return func([]string) {}, func() {}
}
