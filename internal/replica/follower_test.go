package replica

import (
	"context"
	"errors"
	"fmt"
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
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// A fixture is a follower, and a bare WAL that stands in for its writer.
type fixture struct {
	*Follower
	t      *testing.T
	link   *storetest.Faulty // the follower's
	pins   *pin.Keeper
	writer *store.Conn
	log    *wal.Log
	last   kv.Seq
}

// story runs a test in simulated time, on a follower that has adopted an empty stream.
func story(t *testing.T, tell func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, bucket := t.Context(), objstore.NewMemory()
		f := &fixture{t: t, link: storetest.NewFaulty(bucket, 0)}
		f.writer = f.connect(bucket)
		_, err := f.writer.Create(ctx, manifest.New())
		f.want(err, nil)
		f.beginStream()

		conn := f.connect(f.link)
		state, err := conn.Load(ctx)
		f.want(err, nil)
		f.pins, err = pin.KeepIfAble(ctx, conn.Store, state, time.Hour, conn.Monitor.Logger)
		f.want(err, nil)
		defer f.pins.Drop(ctx)
		hooks := hook.NewRegistry(hook.Set{}, nil, nil)
		limits := table.NewLimits(quota.ForReads(0), quota.ForUpkeep(0))
		noTables := table.NewCache(func() *table.Limits { return limits }, nil, func(layout.TableID) bool { return false })
		tree := read.NewTree(read.Config{Manifest: conn.Manifest, Clock: conn.Clock, Hooks: hooks, Tables: noTables})
		defer tree.Close()
		f.Follower = NewFollower(Config{Conn: conn, Hooks: hooks, Prepare: conn.Attach, Tree: tree, Hub: new(Hub), Memory: 1 << 20})
		defer f.Close()
		f.want(f.Adopt(ctx, state), nil)
		tell(t, f)
	})
}

// want ends the test unless err matches target, which may be nil.
func (f *fixture) want(err, target error) {
	f.t.Helper()
	if !errors.Is(err, target) {
		f.t.Fatalf("got the error %v, want %v", err, target)
	}
}

func (f *fixture) connect(s objstore.Store) *store.Conn {
	conn, err := store.Open(f.t.Context(), s.Traits().URL, store.Config{Stores: objstore.Use(s), Logger: slog.New(slog.DiscardHandler)})
	f.want(err, nil)
	return conn
}

func (f *fixture) edit(change func(*manifest.State) error) *manifest.State {
	f.t.Helper()
	state, err := f.writer.Manifest.Commit(f.t.Context(), 0, change)
	f.want(err, nil)
	return state
}

// beginStream does what a takeover does, and starts the log of the new stream.
func (f *fixture) beginStream() {
	state := f.edit(func(state *manifest.State) error {
		if state.OpenStream() != nil {
			state.EndStream(manifest.Ending{Slot: f.log.Slots(), Last: f.last, Sealed: true})
		}
		state.BeginStream(layout.NewID())
		return nil
	})
	f.want(f.writer.Attach(f.t.Context(), state), nil)
	log := wal.NewLog(wal.Config{
		Folder: f.writer.WAL(), Epoch: state.Writer.Epoch, Interval: time.Hour, Window: 1,
		Persist: f.writer.Monitor.Persist, Durable: func(*wal.Header, []byte, int64) {},
	})
	go func() { _ = log.Run(f.t.Context()) }()
	f.log, f.last = log, state.OpenStream().First-1
}

// slot stores one slot, with a batch for each key, and returns the number of the last.
func (f *fixture) slot(keys ...string) kv.Seq {
	for _, key := range keys {
		f.last++
		f.log.Append(&batch.Committed{
			Stamp: batch.Stamp{Seq: f.last, Time: kv.TimeOf(time.Now())},
			Ops:   batch.Ops(nil).Append(&batch.Op{Key: []byte(key)}),
		})
	}
	f.log.Hurry(f.last)
	time.Sleep(time.Second)
	return f.last
}

// flush publishes a flush that has no tables, so a read shows only what is left in memory.
func (f *fixture) flush(last kv.Seq, next layout.Position) {
	f.edit(func(state *manifest.State) error { return state.Publish(&manifest.Flush{Last: last, Replay: next}) })
}

func (f *fixture) deleteSlot(slot layout.Slot) {
	name := f.state.ID.Slot(layout.Position{Epoch: f.log.Epoch, Slot: slot})
	f.want(f.writer.Store.Delete(f.t.Context(), []string{name}), nil)
}

// shows syncs, and demands that the tree holds exactly these keys, given as "a b".
func (f *fixture) shows(want string) {
	f.t.Helper()
	f.want(f.Sync(f.t.Context()), nil)
	snap, err := f.tree.Snapshot(true)
	f.want(err, nil)
	scan := snap.Scan(f.t.Context(), table.IterOptions{}, false, nil)
	defer scan.Close()
	var keys []string
	scan.Seek(nil)
	for e := scan.Next(); e != nil; e = scan.Next() {
		keys = append(keys, string(e.Key))
	}
	f.want(scan.Err(), nil)
	if got := strings.Join(keys, " "); got != want {
		f.t.Fatalf("the tree holds %q, want %q", got, want)
	}
}

func TestFollowerAppliesSlotsAcrossATakeover(t *testing.T) {
	story(t, func(_ *testing.T, f *fixture) {
		f.shows("")
		f.slot("a", "b")
		f.shows("a b")
		f.slot("c")
		f.beginStream()
		f.slot("d")
		f.shows("a b c d")
	})
}

func TestFollowerBeginsMemtablesWhereItsWriterDid(t *testing.T) {
	story(t, func(t *testing.T, f *fixture) {
		f.slot("a")
		f.slot("b", "c")
		f.log.Cut()
		f.slot("d")
		f.shows("a b c d")
		var got []string
		for _, each := range f.Take() {
			got = append(got, fmt.Sprintf("batches %d-%d before slot %d", each.Mem.First(), each.Mem.Last(), each.Next.Slot))
			each.Mem.Unref()
		}
		if want := "batches 1-3 before slot 2, batches 4-4 before slot 3"; strings.Join(got, ", ") != want {
			t.Fatalf("got %q, want %s", got, want)
		}
	})
}

func TestFlushReplacesWholeMemtables(t *testing.T) {
	story(t, func(t *testing.T, f *fixture) {
		last, next := f.slot("a", "b"), f.log.Cut()
		middle := f.slot("c")
		f.slot("d")
		f.shows("a b c d")
		f.flush(last, next)
		f.shows("c d")

		next.Slot++
		f.flush(middle, next)
		f.want(f.Sync(t.Context()), kv.ErrCorrupt)
	})
}

func TestFollowerSkipsSlotsThatWereFlushedAndCollected(t *testing.T) {
	story(t, func(_ *testing.T, f *fixture) {
		f.flush(f.slot("a"), f.log.Cut())
		f.deleteSlot(0)
		f.slot("b")
		f.shows("b")
	})
}

func TestGapInTheWALIsCorruption(t *testing.T) {
	for name, gap := range map[string]func(f *fixture){
		"a missing slot": func(f *fixture) {
			f.slot("b")
			f.deleteSlot(1)
		},
		"a missing number": func(f *fixture) { f.last++ },
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(t *testing.T, f *fixture) {
				before := f.slot("a")
				gap(f)
				f.slot("c")
				f.want(f.Sync(t.Context()), kv.ErrCorrupt)
				if shown := f.tree.Durable.Load(); shown != before {
					t.Fatalf("the tree shows batch %d, and the gap follows %d", shown, before)
				}
			})
		})
	}
}

func (f *fixture) feed(after kv.Seq) *Feed {
	f.t.Helper()
	feed, err := OpenFeed(f.t.Context(), f.conn, f.tree, f.hub, f.pins, after)
	f.want(err, nil)
	f.t.Cleanup(feed.Close)
	return feed
}

// delivers demands that a feed yields exactly these batches, and then waits.
func (f *fixture) delivers(feed *Feed, want ...kv.Seq) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	for _, seq := range want {
		b, err := feed.Next(ctx)
		f.want(err, nil)
		if b.Seq != seq {
			f.t.Fatalf("the feed yields batch %d, want %d", b.Seq, seq)
		}
	}
	_, err := feed.Next(ctx)
	f.want(err, context.DeadlineExceeded)
}

func TestFeedYieldsEachBatchInOrderOnceTheTreeShowsIt(t *testing.T) {
	story(t, func(_ *testing.T, f *fixture) {
		f.slot("a", "b")
		f.slot("c")
		f.shows("a b c")
		feed := f.feed(1)
		f.beginStream() // which leaves a run of lost numbers
		next := f.slot("d")
		f.delivers(feed, 2, 3)
		f.shows("a b c d")
		f.delivers(feed, next)
	})
}

func TestFeedThatKeepsUpReadsNoSlot(t *testing.T) {
	story(t, func(t *testing.T, f *fixture) {
		feed := f.feed(0)
		f.slot("a", "b")
		f.shows("a b")
		f.link.SetHook(func(_ context.Context, e storetest.Event) error {
			if strings.Contains(e.Name, "/wal/") {
				t.Errorf("the feed asked for %s", e.Name)
			}
			return nil
		})
		f.delivers(feed, 1, 2)
	})
}

func TestFeedSaysWhenItsWALWasCollected(t *testing.T) {
	story(t, func(t *testing.T, f *fixture) {
		f.flush(f.slot("a"), f.log.Cut())
		f.deleteSlot(0)
		f.shows("")
		_, err := f.feed(0).Next(t.Context())
		f.want(err, kv.ErrExpired)
	})
}
