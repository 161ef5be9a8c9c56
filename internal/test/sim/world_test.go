package sim

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// A world is one store, the processes that share it, and all that they have seen.
type world struct {
	restores atomic.Int32 // that have begun

	*harness.World
	scenario
	history
	dice  dice
	url   string
	disk  string   // the folder of the disk caches
	names []string // every key of the model, in order

	memory  objstore.Store    // beneath all wrappers
	network *storetest.Link   // nil unless bandwidth is limited
	capped  *storetest.Capped // nil unless the disk is small
	folder  *folder           // nil unless the store appends

	storming context.Context // ends when the faults stop
	calm     context.CancelFunc
	actors   sync.WaitGroup
	gate     atomic.Int64 // no process starts before this time, in Unix nanoseconds
	// trap, if set, is shown every request, and returns true to crash its process.
	trap func(storetest.Event) bool

	mu        sync.Mutex
	processes []*process
	spell     spell
	pins      map[string]lease
	diary     []entry
	failures  []string
}

// An entry is a line of the trace, which is formatted only after a failure.
type entry struct {
	at     time.Time
	who    string
	format string
	args   []any
}

func newWorld(t *testing.T, s scenario) *world {
	w := &world{scenario: s, dice: newDice(s.seed), names: keyNames(s.keys), pins: map[string]lease{}}
	w.World = harness.NewWorld(t, objstore.NewMemory())
	w.memory = w.Store
	if s.smallDisk {
		w.capped = storetest.WithCapacity(w.Store, ampleDisk)
		w.Store = w.capped
	}
	if s.appends {
		w.folder = newFolder(w.Store)
		w.Store = w.folder
	} else if s.rewriteGap > 0 {
		w.Store = storetest.WithRewriteGap(w.Store, s.rewriteGap)
	}
	if s.bandwidth > 0 {
		w.network = storetest.NewLink(s.bandwidth)
	}
	w.url = w.URLOf("db")
	w.storming, w.calm = context.WithCancel(context.Background())
	return w
}

func sleep(ctx context.Context, d time.Duration) (whole bool) { return kv.Sleep(ctx, d, nil) == nil }

func (w *world) everyone() []*process {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.processes)
}

// A spell is a state of the store that every process meets.
type spell string

const (
	noSpell spell = ""
	outage  spell = "out"
	noRoom  spell = "full"
)

func (w *world) setSpell(s spell) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spell = s
	for _, p := range w.processes {
		p.applyFaults()
	}
}

func (w *world) endure(s spell, length time.Duration) {
	w.note("store", "is %s for %v", s, length)
	w.setSpell(s)
	time.Sleep(length)
	w.setSpell(noSpell)
}

const ampleDisk = 1 << 30

// resizeDisk leaves the store so many more bytes, as other programs on its disk might.
func (w *world) resizeDisk(free int64) {
	w.note("store", "has %d bytes free", free)
	w.capped.SetCapacity(w.capped.Used() + free)
}

// stepClocks sets the clocks of about half the processes.
func (w *world) stepClocks() {
	for _, p := range w.everyone() {
		if !p.exited.Load() && w.dice.oneIn(2) {
			p.setClock(w.dice)
			p.notef("has its clock set to %v", p.now())
		}
	}
}

// hibernate freezes every process for hours. They wake one by one, so the first
// finds that all the others' leases have ended.
func (w *world) hibernate(length time.Duration) time.Duration {
	for _, p := range w.everyone() {
		p.freeze(length + w.dice.upTo(longestFreeze))
	}
	w.gate.Store(time.Now().Add(length).UnixNano())
	time.Sleep(length)
	return length
}

// rest stops the faults, and waits for every actor and every late write.
func (w *world) rest() {
	w.note("store", "is healthy from now on")
	w.record(func() { w.calmed = w.tick() })
	if w.smallDisk {
		w.resizeDisk(ampleDisk)
	}
	w.calm()
	w.setSpell(noSpell)
	w.actors.Wait()
	for _, p := range w.everyone() {
		p.link.Wait()
	}
}

func (w *world) note(who, format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.diary = append(w.diary, entry{time.Now(), who, format, args})
}

func (w *world) failf(format string, args ...any) {
	w.note("FAILURE", format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

func (w *world) failed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.failures) > 0
}

const clockFormat = "01-02 15:04:05.000000" // as in a Faulty's trace

// report fails the test if the world has failed, and saves the trace.
func (w *world) report(t *testing.T) {
	if !w.failed() {
		return
	}
	t.Errorf("seed %d: %s\nin %+v", w.seed, strings.Join(w.failures[:min(len(w.failures), 3)], "\nand: "), w.scenario)
	trace := w.trace()
	end := slices.IndexFunc(trace, func(line string) bool { return strings.Contains(line, " FAILURE ") })
	if end >= 0 {
		t.Logf("before that:\n%s", strings.Join(trace[max(end-20, 0):end], ""))
	}
	file, err := os.CreateTemp("", fmt.Sprintf("slatekv-seed-%d-*.trace", w.seed))
	if err != nil {
		t.Log(strings.Join(trace, ""))
		return
	}
	defer file.Close()
	_, err = file.WriteString(strings.Join(trace, ""))
	t.Logf("the whole trace is in %s (write error: %v)", file.Name(), err)
}

// trace merges the actors' calls with their requests.
func (w *world) trace() (lines []string) {
	n := len(clockFormat)
	for _, p := range w.everyone() {
		for line := range strings.Lines(p.link.Trace()) {
			lines = append(lines, line[:n]+"   "+p.name+line[n:])
		}
	}
	for _, e := range w.diary {
		lines = append(lines, fmt.Sprintln(e.at.UTC().Format(clockFormat), e.who, fmt.Sprintf(e.format, e.args...)))
	}
	for i := range lines {
		lines[i] = strings.ReplaceAll(lines[i], w.URLOf(""), "")
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(a[:n], b[:n]) })
	return lines
}
