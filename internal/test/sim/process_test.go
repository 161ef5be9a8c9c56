package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// A process has its own way to the store, its own clock and its own fate.
type process struct {
	*world
	name   string
	dice   dice // of its main goroutine
	link   *harness.Link
	stores objstore.Opener
	skew   atomic.Int64 // how far its clock is ahead, in nanoseconds

	lease, staleness time.Duration

	alive context.Context // ends when it crashes
	die   context.CancelFunc

	readOnly atomic.Bool // its credentials refuse writes
	writer   atomic.Bool // it has tried to become the writer
	unpinned atomic.Bool // somebody has taken a pin of its away, or it has read without one
	exited   atomic.Bool

	fate struct {
		sync.Mutex
		dice
		thaw     time.Time // it is frozen until then
		troubled time.Time // its last request in the storm
	}
}

func (w *world) spawn(d dice, role string) *process {
	time.Sleep(time.Until(time.Unix(0, w.gate.Load())))
	p := &process{world: w, dice: d, lease: pick(d, 3*time.Second, 10*time.Second, longestLease)}
	p.alive, p.die = context.WithCancel(context.Background())
	p.fate.dice = d.fork()
	p.link = w.NewLink(watched{w.Store, p}, d.Uint64())
	p.link.On(p.meet)
	p.stores, p.staleness = p.openStore, pick(d, time.Second, 5*time.Second, 30*time.Second)
	if w.skewed {
		p.setClock(d)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p.name = fmt.Sprint(role, len(w.processes))
	w.processes = append(w.processes, p)
	p.applyFaults()
	return p
}

// setClock makes the process's clock wrong by a new amount.
func (p *process) setClock(d dice) {
	skew := d.upTo(pick(d, 2*time.Second, 20*time.Second, 3*time.Hour)) * pick[time.Duration](d, -1, 1)
	p.skew.Store(int64(skew))
}

var calmWeather = storetest.Faults{Latency: time.Millisecond}

// applyFaults gives the process the world's weather. The caller holds world.mu.
func (p *process) applyFaults() {
	faults := p.faults
	faults.Outage, faults.Full, faults.Link = p.spell == outage, p.spell == noRoom, p.network
	if p.storming.Err() != nil {
		faults = calmWeather
	}
	p.link.SetFaults(faults)
}

func (p *process) now() time.Time { return time.Now().Add(time.Duration(p.skew.Load())) }

func (p *process) notef(format string, args ...any) { p.note(p.name, format, args...) }

func (p *process) dead() bool { return p.alive.Err() != nil }

// exit says that the process has closed all that it opened.
func (p *process) exit() {
	p.notef("exits")
	p.exited.Store(true)
}

// crash cuts the process off. What it has already sent may still land.
func (p *process) crash() {
	p.notef("CRASHES")
	p.die()
}

// meet decides what befalls the process at a request.
func (p *process) meet(ctx context.Context, e storetest.Event) error {
	if p.exited.Load() {
		p.failf("%s is still at work after closing: %s %s", p.name, e.Op, e.Name)
	}
	writing := e.Op == storetest.Put || e.Op == storetest.Delete
	if writing && p.readOnly.Load() {
		return objstore.ErrDenied
	}
	if !p.dead() && p.storming.Err() == nil {
		p.fate.Lock()
		draw, length := p.fate.Float64(), p.fate.upTo(longestFreeze)
		p.fate.troubled = time.Now()
		p.fate.Unlock()
		if !writing {
			draw *= 6
		}
		switch {
		case draw < p.crashes || p.trap != nil && p.trap(e):
			p.crash()
		case draw < p.crashes+p.freezes:
			p.freeze(length)
		case draw < p.crashes+p.freezes+p.stalls:
			if !sleep(ctx, length/8) {
				return ctx.Err()
			}
		}
	}
	if p.dead() {
		return storetest.ErrKilled
	}
	return nil
}

// freeze stops the process's requests, and its clients between their calls.
func (p *process) freeze(length time.Duration) {
	p.fate.Lock()
	defer p.fate.Unlock()
	if until := time.Now().Add(length); !p.exited.Load() && until.After(p.fate.thaw) {
		p.notef("FREEZES for %v", length)
		p.fate.thaw = until
		p.link.Freeze()
		time.AfterFunc(length, func() {
			p.fate.Lock()
			defer p.fate.Unlock()
			if p.fate.thaw.Equal(until) {
				p.link.Thaw()
			}
		})
	}
}

// frozenFor returns how long the process stays frozen, which is not positive if it is not.
func (p *process) frozenFor() time.Duration {
	p.fate.Lock()
	defer p.fate.Unlock()
	return time.Until(p.fate.thaw)
}

// pause waits for d, and then for as long as the process is frozen.
func (p *process) pause(ctx context.Context, d time.Duration) (whole bool) {
	for sleep(ctx, d) {
		if d = p.frozenFor(); d <= 0 {
			return true
		}
	}
	return false
}

// lifetime returns a context that ends after d, at a crash, or when the faults stop.
func (p *process) lifetime(d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(p.alive, d)
	unhook := context.AfterFunc(p.storming, cancel)
	return ctx, func() {
		unhook()
		cancel()
	}
}

// outlast waits until no fault can touch the process any more, if the faults have
// stopped, and reports whether it is there to see that.
func (p *process) outlast() bool {
	return p.storming.Err() != nil && p.pause(p.alive, 0) && p.pause(p.alive, longestLate+2*longestPoll)
}

// call runs one call of the API, and reports whether it succeeded. While faults go
// on it may be cut short, or fail with one of the permitted errors. A freeze that
// began in the storm is such a fault until it ends.
func (p *process) call(timeout time.Duration, what string, f func(context.Context) error, permitted ...error) bool {
	if p.storming.Err() == nil || p.frozenFor() > 0 {
		permitted = append(slices.Clip(permitted), db.ErrUnavailable, context.DeadlineExceeded, errUnproven)
	} else {
		timeout = 10 * time.Minute
	}
	ctx, cancel := context.WithTimeout(p.alive, timeout)
	defer cancel()
	if p.appends && p.draw() > 0.3 {
		ctx = undated{ctx}
	}
	settling := p.settling()
	err := f(ctx)
	if err == nil {
		return true
	}
	p.notef("%s: %v", what, err)
	if p.unpinned.Load() || p.readOnly.Load() {
		permitted = append(slices.Clip(permitted), db.ErrExpired)
	}
	// A read shares the check of its handle's freshness with any read that came before it.
	if settling && strings.Contains(err.Error(), "MaxStaleness") {
		permitted = append(slices.Clip(permitted), db.ErrUnavailable)
	}
	excused := p.dead() || isAny(err, permitted...)
	if !excused || errors.Is(err, db.ErrCorrupt) {
		p.failf("%s: %s: %v", p.name, what, err)
	}
	return false
}

// settling reports whether a request that met a fault may still be under way.
func (p *process) settling() bool {
	p.fate.Lock()
	defer p.fate.Unlock()
	return time.Since(p.fate.troubled) < longestLate || time.Since(p.fate.thaw) < longestLate
}

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// patient is the timeout of a call that is not meant to be cut short.
const patient = time.Minute

// timeout returns a limit that now and then cuts a call short.
func (s *scenario) timeout(d dice) time.Duration {
	if d.Float64() < s.haste {
		return d.upTo(pick(d, 20*time.Millisecond, 2*time.Second))
	}
	return patient
}

func (p *process) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(logWriter{p}, nil))
}

// A logWriter takes the failures of background work, none of which may be damage
// in the store.
type logWriter struct{ *process }

func (l logWriter) Write(line []byte) (int, error) {
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), "msg=")
	l.notef("logs %s", text)
	if strings.Contains(text, "reading without a pin") {
		l.unpinned.Store(true)
	}
	// A Destroy on a full store may find that its own write has landed after all.
	destroyed := strings.Contains(text, "cannot make room") && strings.Contains(text, "it was destroyed")
	if destroyed || strings.Contains(text, "the disk cache has a fault") {
		return len(line), nil
	} else if strings.Contains(text, "corrupt") || strings.Contains(text, "invalid") && !isStray(text) {
		l.failf("%s logs %s", l.name, text)
	}
	return len(line), nil
}
