package write

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/budget"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// memoryLimit is each writer's budget.
const memoryLimit = 16 << 20

// A fixture is a writer with only what its Config asks for: no compactor, GC or cache.
type fixture struct {
	*Writer
	t      *testing.T
	bucket objstore.Store
	link   *storetest.Faulty
}

// story runs a test in simulated time, on the first writer of a store in memory.
func story(t *testing.T, tell func(t *testing.T, w *fixture)) {
	synctest.Test(t, func(t *testing.T) { tell(t, mustTakeOver(t, objstore.NewMemory())) })
}

func mustTakeOver(t *testing.T, bucket objstore.Store) *fixture {
	t.Helper()
	w, err := takeOver(t, bucket, Takeover{})
	want(t, err, nil)
	return w
}

// takeOver replaces the writer, if there is one, on the given terms.
func takeOver(t *testing.T, bucket objstore.Store, terms Takeover) (*fixture, error) {
	ctx, link, pool := t.Context(), storetest.NewFaulty(bucket, 0), budget.New(memoryLimit, 0, 0)
	conn, err := store.Open(ctx, bucket.Traits().URL, store.Config{Stores: objstore.Use(link), Logger: slog.New(slog.DiscardHandler)})
	want(t, err, nil)
	state, err := conn.Create(ctx, manifest.New())
	want(t, err, nil)
	pins, err := pin.Keep(ctx, conn.Store, state, pin.Writer, time.Minute, conn.Monitor.Logger)
	want(t, err, nil)
	t.Cleanup(func() { _ = pins.Close(ctx) })

	settings := NewSettings{Settings: manifest.Settings{TableSize: 1 << 20}}
	terms.Pin, terms.Amend = pins.ID(), settings.Amend
	if state, err = terms.Run(ctx, conn); err != nil {
		return nil, err
	}

	hooks, hub := hook.NewRegistry(hook.Set{}, conn.Monitor.Report, conn.OnClose), new(replica.Hub)
	limits := table.NewLimits(quota.ForReads(memoryLimit), pool.Upkeep)
	tables := table.NewCache(
		func() *table.Limits { return limits },
		func(layout.ID) table.Env { return table.Env{Store: conn.Store, Limits: limits} },
		func(id layout.TableID) bool { return conn.Manifest.Latest().Lists(id) })
	tree := read.NewTree(read.Config{Manifest: conn.Manifest, Clock: conn.Clock, Hooks: hooks, Tables: tables, Pins: pins})
	t.Cleanup(tree.Close)
	follower := replica.NewFollower(replica.Config{Conn: conn, Hooks: hooks, Prepare: conn.Attach, Tree: tree, Hub: hub, Memory: memoryLimit})
	w, err := Start(ctx, Config{
		Conn: conn, Hooks: hooks, Tree: tree, Pins: pins, Hub: hub, Budget: pool,
		Output:       build.Output{Store: conn.Store, Tables: tables, Room: &pool.Upkeep.Uploads},
		MemtableSize: memoryLimit / 2, FlushInterval: time.Second, PutGap: time.Millisecond, PollInterval: time.Hour,
	}, state, follower)
	want(t, err, nil)
	t.Cleanup(func() { _ = w.Close(ctx, false) })
	return &fixture{Writer: w, t: t, bucket: bucket, link: link}, nil
}

// want ends the test unless err matches target, which may be nil.
func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v, want %v", err, target)
	}
}

func put(key, value string) *batch.Op { return &batch.Op{Key: []byte(key), Value: []byte(value)} }

// apply commits a put, and does not wait for it.
func (w *fixture) apply(key, value string, r Request) kv.Seq {
	w.t.Helper()
	seq, err := w.CommitOne(w.t.Context(), put(key, value), r)
	want(w.t, err, nil)
	return seq
}

// store commits a put, and waits until it is durable.
func (w *fixture) store(key, value string) kv.Seq {
	w.t.Helper()
	seq := w.apply(key, value, Request{})
	want(w.t, w.AwaitDurable(w.t.Context(), seq), nil)
	return seq
}

// hold parks the writes of objects whose names contain part, until release is called.
func (w *fixture) hold(part string) (release func()) {
	released, release := context.WithCancel(context.Background())
	w.link.SetHook(func(ctx context.Context, e storetest.Event) error {
		if e.Op != storetest.Put || !strings.Contains(e.Name, part) {
			return nil
		}
		select {
		case <-released.Done():
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	return release
}

// entries returns the rows that a read sees now.
func (w *fixture) entries() (rows []kv.Entry) {
	w.t.Helper()
	snap, err := w.Tree.Snapshot(false)
	want(w.t, err, nil)
	scan := snap.Scan(w.t.Context(), table.IterOptions{}, false, nil)
	defer scan.Close()
	scan.Seek(nil)
	for e := scan.Next(); e != nil; e = scan.Next() {
		rows = append(rows, kv.Entry{Key: bytes.Clone(e.Key), Value: bytes.Clone(e.Value), Seq: e.Seq, Written: e.Written})
	}
	want(w.t, scan.Err(), nil)
	return rows
}

// shows demands that a read sees exactly these rows, given as "a=1 b=2".
func (w *fixture) shows(rows string) {
	w.t.Helper()
	var pairs []string
	for _, e := range w.entries() {
		pairs = append(pairs, string(e.Key)+"="+string(e.Value))
	}
	if got := strings.Join(pairs, " "); got != rows {
		w.t.Fatalf("a read sees %q, want %q", got, rows)
	}
}
