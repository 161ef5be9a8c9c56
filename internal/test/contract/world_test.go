package contract

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// roundTrip is the latency of a request to S3.
const roundTrip = 25 * time.Millisecond

var (
	quiet       = slog.New(slog.DiscardHandler)
	errDeadline = context.DeadlineExceeded
)

// A world is a test and the place where its database lies.
type world struct {
	*testing.T
	ctx    context.Context
	bucket objstore.Store
	url    string
	seed   uint64 // of the faults of new processes
}

// story runs a test in simulated time. It fails if a goroutine outlives the test.
func story(t *testing.T, tell func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { tell(newWorld(t, objstore.NewMemory())) })
}

// variants tells one story for each case.
func variants[T any](t *testing.T, cases map[string]T, tell func(w *world, c T)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(t, func(w *world) { tell(w, c) })
		})
	}
}

func newWorld(t *testing.T, bucket objstore.Store) *world {
	// Polling never lets simulated time deadlock, so a hang must end by a deadline.
	ctx, cancel := context.WithTimeout(t.Context(), 48*time.Hour)
	t.Cleanup(cancel)
	return &world{T: t, ctx: ctx, bucket: bucket, url: bucket.Traits().URL}
}

// elsewhere returns a world with a bucket of its own.
func (w *world) elsewhere() *world { return newWorld(w.T, objstore.NewMemory()) }

// within returns a context that ends after d.
func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.ctx, d)
	w.Cleanup(cancel)
	return ctx
}

// pass lets time go by, and then all work that is due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// start runs f in the background, and returns a function that waits for its result.
func start(f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return sync.OnceValue(func() error { return <-done })
}

// together runs n copies of f at once, and joins their errors.
func together(n int, f func(i int) error) error {
	errs := make([]error, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { errs[i] = f(i) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// scaled returns n, or a tenth of it in a short run.
func scaled(n int) int {
	if testing.Short() {
		return max(n/10, 1)
	}
	return n
}

// lengthy skips a test in a short run.
func lengthy(t *testing.T) {
	if testing.Short() {
		t.Skip("too long for a short run")
	}
}

// A process is a program's options and its own link to the bucket. What it opens
// is closed when the test ends.
type process struct {
	db.Options
	w    *world
	link *storetest.Faulty

	mu    sync.Mutex
	hooks []storetest.Hook
}

func (w *world) process(o db.Options) *process {
	p := &process{Options: o, w: w, link: storetest.NewFaulty(w.bucket, w.seed)}
	p.Stores, p.Logger = objstore.Use(p.link), quiet
	p.link.SetHook(func(ctx context.Context, e storetest.Event) error {
		for i := 0; i < len(p.installed()); i++ { // a parked request also meets later hooks
			if err := p.installed()[i](ctx, e); err != nil {
				return err
			}
		}
		return nil
	})
	return p
}

func (p *process) installed() []storetest.Hook {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hooks
}

// slowed gives every request a latency.
func (p *process) slowed(latency time.Duration) *process {
	p.link.SetFaults(storetest.Faults{Latency: latency})
	return p
}

// on adds a hook to those that see each request.
func (p *process) on(hook storetest.Hook) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hooks = append(p.hooks, hook)
}

// atExit frees a handle when the test ends, as the end of its process would.
func (p *process) atExit(closer func(context.Context) error) {
	p.w.Cleanup(func() {
		p.link.Kill()
		_ = closer(p.w.ctx)
	})
}

// A writer is an open database and the process that it runs in.
type writer struct {
	*db.DB
	*process
}

func (p *process) tryOpen() (*writer, error) {
	d, err := db.Open(p.w.ctx, p.w.url, &p.Options)
	if err != nil {
		return nil, err
	}
	p.atExit(d.Close)
	return &writer{d, p}, nil
}

func (p *process) open() *writer {
	p.w.Helper()
	d, err := p.tryOpen()
	p.w.ok(err)
	return d
}

// open starts a writer in a process of its own.
func (w *world) open(o db.Options) *writer {
	w.Helper()
	return w.process(o).open()
}

// kill stops the process, which never reaches the store again.
func (d *writer) kill() {
	d.link.Kill()
	gone, cancel := context.WithCancel(d.w.ctx)
	cancel()
	_ = d.Close(gone)
}

// A reader is an open reader and the process that it runs in.
type reader struct {
	*db.Reader
	*process
}

func (p *process) tryFollow() (*reader, error) {
	r, err := db.OpenReader(p.w.ctx, p.w.url, &p.Options)
	if err != nil {
		return nil, err
	}
	p.atExit(r.Close)
	return &reader{r, p}, nil
}

func (p *process) follow() *reader {
	p.w.Helper()
	r, err := p.tryFollow()
	p.w.ok(err)
	return r
}

// follow starts a reader in a process of its own.
func (w *world) follow(o db.Options) *reader {
	w.Helper()
	return w.process(o).follow()
}

func (p *process) compactorOptions() *compactor.Options {
	return &compactor.Options{
		MergeOperator: p.MergeOperator, CompactionFilter: p.CompactionFilter, Keyring: p.Keyring,
		Stores: p.Stores, Logger: quiet, Now: p.Now,
	}
}

// compactOnce puts the database in shape, as a standalone compactor.
func (p *process) compactOnce() error {
	return failure(compactor.RunOnce(p.w.ctx, p.w.url, p.compactorOptions()))
}

// compactAll rewrites every table, as a standalone compactor.
func (p *process) compactAll() error {
	o := p.compactorOptions()
	o.Full = true
	return failure(compactor.RunOnce(p.w.ctx, p.w.url, o))
}

func (p *process) tryCollect() (gc.Report, error) {
	return gc.RunOnce(p.w.ctx, p.w.url, &gc.Options{Stores: p.Stores, Logger: quiet})
}

// collect runs GC in a process of its own.
func (w *world) collect() gc.Report {
	w.Helper()
	report, err := w.process(db.Options{}).tryCollect()
	w.ok(err)
	return report
}

func (p *process) tryVerify() (db.VerifyReport, error) {
	return db.Verify(p.w.ctx, p.w.url, &db.AdminOptions{Options: p.Options})
}

func (w *world) verify() {
	w.Helper()
	_, err := w.process(db.Options{}).tryVerify()
	w.ok(err)
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// fails demands an error that matches want and mentions each of words.
func (w *world) fails(err, want error, words ...string) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got the error %v, want %v", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			w.Fatalf("the error %q does not mention %q", err, word)
		}
	}
}

func (w *world) expect(holds bool, format string, args ...any) {
	w.Helper()
	if !holds {
		w.Fatalf(format, args...)
	}
}

// takesAtMost demands that f returns within limit, in simulated time.
func (w *world) takesAtMost(limit time.Duration, f func()) {
	w.Helper()
	began := time.Now()
	f()
	w.expect(time.Since(began) <= limit, "that took %v, want at most %v", time.Since(began), limit)
}

// failure keeps only the error of a call.
func failure[T any](_ T, err error) error { return err }
