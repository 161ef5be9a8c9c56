package db_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// An estate is one store that holds many databases, each under a short name.
type estate struct {
	testing.TB
	ctx   context.Context
	store objstore.Store
	base  db.Options // for every process
}

func newEstate(tb testing.TB) *estate {
	e := &estate{TB: tb, ctx: tb.Context(), store: objstore.NewMemory()}
	e.base = db.Options{
		Stores: objstore.Use(e.store), Logger: slog.New(slog.DiscardHandler),
		MemtableSize: 32 << 10, BlockSize: 256, CacheRAM: 1 << 20, NoUpkeep: true,
	}
	return e
}

// inEstate runs a story in simulated time.
func inEstate(t *testing.T, story func(e *estate)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { story(newEstate(t)) })
}

// inEveryEstate runs a story on a plain database, and on an encrypted one whose WAL is elsewhere.
func inEveryEstate(t *testing.T, story func(e *estate)) {
	t.Run("plain", func(t *testing.T) { inEstate(t, story) })
	t.Run("encrypted with a WAL store", func(t *testing.T) {
		inEstate(t, func(e *estate) {
			e.base.Keyring = &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": bytes.Repeat([]byte{7}, 32)}}
			e.base.WALStore = e.url("log")
			story(e)
		})
	})
}

func (e *estate) url(name string) string { return e.store.Traits().URL + "/" + name }

func (e *estate) source(name, checkpoint string) db.Source {
	return db.Source{URL: e.url(name), Checkpoint: checkpoint}
}

func (e *estate) part(name, start, end string) db.Source {
	return db.Source{URL: e.url(name), Keys: db.Range{Start: []byte(start), End: []byte(end)}}
}

func (e *estate) options() *db.Options { return new(e.base) }

func (e *estate) admin() *db.AdminOptions { return &db.AdminOptions{Options: e.base} }

// keyless returns the options of an operator who has no key.
func (e *estate) keyless() *db.Options {
	return &db.Options{Stores: e.base.Stores, Logger: e.base.Logger}
}

// process returns the options of a process whose way to the store can fail.
func (e *estate) process(seed uint64) (*db.Options, *storetest.Faulty) {
	o, faulty := e.options(), storetest.NewFaulty(e.store, seed)
	o.Stores = objstore.Use(faulty)
	return o, faulty
}

// doomed returns the options of a process that is killed at its nth step, which is
// either side of a request, and a function that says whether it came to that.
func (e *estate) doomed(n int) (*db.Options, func() bool) {
	o, faulty := e.process(0)
	var mu sync.Mutex
	faulty.SetHook(func(context.Context, storetest.Event) error {
		mu.Lock()
		defer mu.Unlock()
		n--
		if n <= 0 {
			faulty.Kill()
			return storetest.ErrKilled
		}
		return nil
	})
	return o, func() bool { return n <= 0 }
}

// atEveryStep repeats a story, killing its process one step later each time.
func atEveryStep(t *testing.T, story func(e *estate, victim *db.Options)) {
	for n, killed := 1, true; killed && !t.Failed(); n++ {
		inEstate(t, func(e *estate) {
			victim, died := e.doomed(n)
			defer func() {
				killed = died()
				if e.Failed() {
					e.Logf("killed at step %d", n)
				}
			}()
			story(e, victim)
		})
	}
}

// once runs act before the first request of faulty that matches.
func (e *estate) once(faulty *storetest.Faulty, op storetest.Op, part string, act func()) {
	var first sync.Once
	acted := false
	e.Cleanup(func() {
		if !acted {
			e.Errorf("there was no %s of %s", op, part)
		}
	})
	faulty.SetHook(func(_ context.Context, event storetest.Event) error {
		mine := false
		if !event.After && event.Op == op && strings.Contains(event.Name, part) {
			first.Do(func() { mine, acted = true, true })
		}
		if mine {
			act()
		}
		return nil
	})
}

func (e *estate) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *estate) fails(err, want error, saying string) {
	e.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), saying) {
		e.Fatalf("got %v, want %q saying %q", err, want, saying)
	}
}

func (e *estate) openWith(name string, o *db.Options) *db.DB {
	e.Helper()
	d, err := db.Open(e.ctx, e.url(name), o)
	e.ok(err)
	e.Cleanup(func() { _ = d.Close(context.WithoutCancel(e.ctx)) })
	return d
}

func (e *estate) open(name string) *db.DB {
	e.Helper()
	return e.openWith(name, e.options())
}

// put writes each "key=value" durably, in a slot of its own.
func (e *estate) put(d *db.DB, rows ...string) {
	e.Helper()
	for _, row := range rows {
		key, value, _ := strings.Cut(row, "=")
		e.ok(d.Put(e.ctx, []byte(key), []byte(value)))
	}
}

// flushed puts rows into a table of their own.
func (e *estate) flushed(d *db.DB, rows ...string) {
	e.Helper()
	e.put(d, rows...)
	e.ok(d.Flush(e.ctx))
}

// load flushes n numbered rows, over several tables, and returns them.
func (e *estate) load(d *db.DB, prefix string, n int) (rows []string) {
	e.Helper()
	var b db.Batch
	for i := range n {
		key, value := fmt.Sprintf("%s%04d", prefix, i), fmt.Sprintf("%x", uint64(i+1)*0x9e3779b97f4a7c15)
		b.Put([]byte(key), []byte(value))
		rows = append(rows, key+"="+value)
	}
	_, err := d.Write(e.ctx, &b, nil)
	e.ok(err)
	e.ok(d.Flush(e.ctx))
	return rows
}

// churn replaces every table of a database, and collects all that can be.
func (e *estate) churn(name string, d *db.DB) {
	e.Helper()
	e.ok(d.Compact(e.ctx, &db.CompactOptions{Full: true}))
	e.ok(d.Close(e.ctx))
	e.collect(name)
}

func (e *estate) collect(name string) gc.Report {
	e.Helper()
	report, err := gc.RunOnce(e.ctx, e.url(name), &gc.Options{Stores: e.base.Stores})
	e.ok(err)
	return report
}

func (e *estate) checkpoint(name, checkpoint string) db.Checkpoint {
	e.Helper()
	c, err := db.CreateCheckpoint(e.ctx, e.url(name), checkpoint, 0, e.keyless())
	e.ok(err)
	return c
}

func (e *estate) checkpoints(name string) (names []string) {
	e.Helper()
	list, err := db.Checkpoints(e.ctx, e.url(name), e.keyless())
	e.ok(err)
	for _, c := range list {
		names = append(names, strings.Replace(c.Name, e.url(""), "", 1))
	}
	return names
}

func (e *estate) describe(name string) db.Info {
	e.Helper()
	info, err := db.Describe(e.ctx, e.url(name), e.options())
	e.ok(err)
	return info
}

func (e *estate) scan(r db.Readable) (rows []string) {
	e.Helper()
	for row, err := range r.Scan(e.ctx, db.Range{}, nil) {
		e.ok(err)
		rows = append(rows, string(row.Key)+"="+string(row.Value))
	}
	return rows
}

// read returns the rows of a database, or of a checkpoint if the name is "database@checkpoint".
func (e *estate) read(name string) ([]string, error) {
	e.Helper()
	var r *db.Reader
	var err error
	if name, checkpoint, at := strings.Cut(name, "@"); at {
		r, err = db.OpenCheckpoint(e.ctx, e.url(name), checkpoint, e.options())
	} else {
		r, err = db.OpenReader(e.ctx, e.url(name), e.options())
	}
	if err != nil {
		return nil, err
	}
	defer func() { e.ok(r.Close(e.ctx)) }()
	return e.scan(r), nil
}

// holds checks that a database or a checkpoint has exactly these rows, and verifies.
func (e *estate) holds(name string, want ...string) {
	e.Helper()
	rows, err := e.read(name)
	e.ok(err)
	e.same(rows, want...)
	if name, checkpoint, at := strings.Cut(name, "@"); at {
		_, err = db.VerifyCheckpoint(e.ctx, e.url(name), checkpoint, e.admin())
	} else {
		_, err = db.Verify(e.ctx, e.url(name), e.admin())
	}
	e.ok(err)
}

func (e *estate) same(got []string, want ...string) {
	e.Helper()
	if !slices.Equal(got, want) {
		e.Fatalf("got %d: %.400s\nwant %d: %.400s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

// objects returns the full names of those below a database's name that contain part.
func (e *estate) objects(name, part string) (names []string) {
	e.Helper()
	page, err := e.store.List(e.ctx, name+"/", "")
	e.ok(err)
	for _, attrs := range page.Objects {
		if strings.Contains(attrs.Name, part) {
			names = append(names, attrs.Name)
		}
	}
	return names
}

// flip damages an object, or mends it again.
func (e *estate) flip(name string) {
	e.Helper()
	object, err := e.store.Get(e.ctx, name, "")
	e.ok(err)
	object.Data[len(object.Data)/3] ^= 1
	_, err = e.store.Put(e.ctx, name, object.Data, objstore.Condition{})
	e.ok(err)
}

// A busyWriter sets the rows a and z to 1, 2, 3 and so on, while it flushes, compacts
// and collects.
type busyWriter struct {
	*estate
	mu      sync.Mutex
	durable int
	stop    func()
}

func (e *estate) busyWriter(name string) *busyWriter {
	o, faulty := e.process(1)
	faulty.SetFaults(storetest.Faults{Delay: 4 * time.Millisecond})
	d, w, done := e.openWith(name, o), &busyWriter{estate: e}, make(chan struct{})
	e.flushed(d, "a=0", "z=0")
	var running sync.WaitGroup
	running.Go(func() {
		for i := 1; ; i++ {
			select {
			case <-done:
				return
			case <-time.After(10 * time.Millisecond):
			}
			var b db.Batch
			b.Put([]byte("a"), fmt.Append(nil, i))
			b.Put([]byte("z"), fmt.Append(nil, i))
			_, err := d.Write(e.ctx, &b, nil)
			w.mu.Lock()
			w.durable = i
			w.mu.Unlock()
			if err == nil && i%4 == 0 {
				err = d.Flush(e.ctx)
			}
			if err == nil && i%12 == 0 {
				err = d.Compact(e.ctx, &db.CompactOptions{Full: true})
			}
			if err == nil && i%6 == 0 {
				_, err = gc.RunOnce(e.ctx, e.url(name), &gc.Options{Stores: e.base.Stores})
			}
			if err != nil {
				e.Errorf("the writer was disturbed: %v", err)
				return
			}
		}
	})
	w.stop = func() {
		close(done)
		running.Wait()
	}
	return w
}

// captures checks that take makes, under the given name, a whole moment of the writer's
// database that is no older than the call.
func (w *busyWriter) captures(name string, take func() error) (rows []string) {
	w.Helper()
	w.mu.Lock()
	owed := w.durable
	w.mu.Unlock()
	w.ok(take())
	rows, err := w.read(name)
	w.ok(err)
	var a, z int
	if _, err := fmt.Sscanf(strings.Join(rows, " "), "a=%d z=%d", &a, &z); err != nil || a != z || a < owed {
		w.Fatalf("%s holds %v, but write %d was durable", name, rows, owed)
	}
	return rows
}

// flaky returns the options of a process that is slow, and meets every passing fault.
func (e *estate) flaky(seed uint64) *db.Options {
	o, faulty := e.process(seed)
	faulty.SetFaults(storetest.Faults{
		Delay: 10 * time.Millisecond, Unavailable: 0.03, Conflict: 0.03, LostReply: 0.15, CutBody: 0.03,
		Late: 0.05, LateBy: 500 * time.Millisecond, PageSize: 5,
	})
	e.Cleanup(faulty.Wait)
	return o
}
