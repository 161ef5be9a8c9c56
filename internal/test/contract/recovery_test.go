package contract

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// unreliable is a store that does everything wrong that a retry can mend.
var unreliable = storetest.Faults{
	Latency: RoundTrip, Delay: RoundTrip, PageSize: 3,
	Unavailable: 0.03, Conflict: 0.03, LostReply: 0.03, Late: 0.03, CutBody: 0.03,
}

func TestDurable(t *testing.T) {
	k, v := []byte("k"), []byte("new")
	type write struct {
		do   func(d *Writer) error
		want Rows
	}
	written := Rows{"k": "new"}
	for name, o := range withAndWithoutWAL {
		o.MergeOperator = db.Append()
		t.Run(name, func(t *testing.T) {
			Variants(t, map[string]write{
				"Put":            {func(d *Writer) error { return d.Put(d.World.Ctx, k, v) }, written},
				"Delete":         {func(d *Writer) error { return d.Delete(d.World.Ctx, k) }, Rows{}},
				"DeleteRange":    {func(d *Writer) error { return d.DeleteRange(d.World.Ctx, db.Everything()) }, Rows{}},
				"Merge":          {func(d *Writer) error { return d.Merge(d.World.Ctx, k, v) }, Rows{"k": "oldnew"}},
				"Write":          {func(d *Writer) error { return Failure(d.Write(d.World.Ctx, written.Batch(), nil)) }, written},
				"Ingest":         {func(d *Writer) error { return Failure(d.Ingest(d.World.Ctx, written.Sorted())) }, written},
				"PutIfAbsent":    {func(d *Writer) error { return Failure(d.PutIfAbsent(d.World.Ctx, []byte("l"), v)) }, Rows{"k": "old", "l": "new"}},
				"CompareAndSwap": {func(d *Writer) error { return Failure(d.CompareAndSwap(d.World.Ctx, k, []byte("old"), v)) }, written},
				"Update":         {func(d *Writer) error { return d.Update(d.World.Ctx, func(tx *db.Txn) error { return tx.Put(k, v) }) }, written},
				"WaitDurable":    {func(d *Writer) error { return d.WaitDurable(d.World.Ctx, d.MustWrite(written, noWait)) }, written},
				"Sync":           {func(d *Writer) error { d.MustWrite(written, noWait); return d.Sync(d.World.Ctx) }, written},
				"Flush":          {func(d *Writer) error { d.MustWrite(written, noWait); return d.Flush(d.World.Ctx) }, written},
				"Release":        {func(d *Writer) error { d.MustWrite(written, noWait); return d.Release(d.World.Ctx) }, written},
				"Close":          {func(d *Writer) error { d.MustWrite(written, noWait); return d.Close(d.World.Ctx) }, written},
			}, func(w *World, c write) {
				d := w.Process(o).Slowed(RoundTrip).Open()
				d.MustPut("k", "old")
				w.OK(c.do(d))
				d.Kill()
				w.Holds(w.Open(defaults), c.want)
			})
		})
	}
}

func TestPrefix(t *testing.T) {
	// Batch i adds a key at each end of the key space, so that it spans tables.
	upTo := func(n int) Rows {
		r := Rows{}
		for i := 1; i <= n; i++ {
			r["a"+Key(i)], r["z"+Key(i)] = Noise(Key(i), 200), "1"
		}
		return r
	}
	for crash := 1; crash <= 60; crash += 60 / Scaled(60) {
		Story(t, func(w *World) {
			w.Seed = uint64(crash)
			p := w.Process(db.Options{MemtableSize: 4 << 10, FlushInterval: 5 * time.Millisecond, MaxPutsPerSecond: 1000, NoWAL: crash%5 == 0})
			d := p.Open()
			p.Link.SetFaults(unreliable)
			crashed := time.AfterFunc(time.Duration(crash)*7*time.Millisecond, p.Link.Kill)
			defer crashed.Stop()
			batchOf := map[db.Seq]int{}
			for i := 1; ; i++ {
				seq, err := d.Write(w.Ctx, Rows{"a" + Key(i): Noise(Key(i), 200), "z" + Key(i): "1"}.Batch(), noWait)
				if err != nil {
					break
				}
				batchOf[seq] = i
				time.Sleep(3 * time.Millisecond)
			}
			durable := batchOf[d.Stats().Durable]
			d.Kill()

			got := w.Scan(w.Open(defaults), all)
			w.Expect(len(got)/2 >= durable, "crash %d kept %d batches of %d that were durable", crash, len(got)/2, durable)
			w.Same(got, upTo(len(got)/2))
		})
	}
}

func TestCrashDuringReplayLosesNothing(t *testing.T) {
	Variants(t, map[string]db.Options{
		"the WAL holds one memtable":   {},
		"the WAL holds many memtables": {MemtableSize: 8 << 10},
	}, func(w *World, o db.Options) {
		first, want := w.Open(o), Rows{}
		first.Link.Hold(Puts(Tables))
		for i := range 30 {
			batch := Rows{"a" + Key(i): Noise("a", 400), "m" + Key(i): Noise("m", 400), "z" + Key(i): Noise("z", 400)}
			first.MustWrite(batch, nil)
			want = want.With(batch)
		}
		first.Kill()
		crashed := w.Contents()

		for n, survived := 1, false; !survived; n++ {
			w := w.Copied(crashed)
			second := w.Process(db.Options{Memory: 16 << 10, MemtableSize: 6 << 10})
			second.Link.DieAt(Changes(Anything).Replies().Nth(n))
			if d, err := second.TryOpen(); err == nil {
				survived = d.Flush(w.Ctx) == nil
				d.Kill()
			}
			w.Collect()
			third := w.Open(tiny)
			w.Holds(third, want)
			third.MustClose()
			w.Expect(!survived || n > 5, "recovery made only %d writes", n)
		}
	})
}

func TestWriteWhoseReplyIsLostCountsOnce(t *testing.T) {
	for _, kind := range []string{Slots, Tables, Manifest, Pins} {
		t.Run(strings.Trim(kind, "/"), func(t *testing.T) {
			Variants(t, map[string]bool{"alone": false, "while another role commits": true}, func(w *World, rival bool) {
				o := tiny
				o.MergeOperator = db.Int64Add()
				w.Open(o).MustClose()
				p := w.Process(o)
				var lost atomic.Int64
				var seen sync.Map
				p.Link.On(func(ctx context.Context, e storetest.Event) error {
					if !Puts(kind).Replies()(e) || e.Err != nil {
						return nil
					} else if _, retry := seen.LoadOrStore(fmt.Sprint(e.Name, e.Cond), true); retry {
						return nil
					}
					if name := fmt.Sprint("c", lost.Add(1)); rival {
						if _, err := db.CreateCheckpoint(w.Ctx, w.URL, name, 0, &w.Process(o).Options); err != nil && ctx.Err() == nil {
							w.Error(err)
						}
					}
					return fmt.Errorf("%w: timeout", objstore.ErrUnavailable)
				})

				d, one := p.Open(), string(db.EncodeInt64(1))
				for i := range 10 {
					d.MustMerge("n", one)
					if i == 4 {
						d.MustFlush()
					}
				}
				d.MustCompact(full)
				ten := Rows{"n": string(db.EncodeInt64(10))}
				w.Holds(d, ten)
				w.Holds(d.Reopen(), ten)
				w.Expect(lost.Load() > 0, "no reply was lost")
			})
		})
	}
}

func TestWritesBeyondAHoleInTheWALNeverAppear(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(tiny)
		d.MustPut("a", "1")
		stranded := d.Link.Strand(Puts(Slots).FirstObject())
		w.Fails(d.Put(w.Within(time.Second), []byte("b"), []byte("2")), db.ErrOutcomeUnknown)
		w.Fails(d.Put(w.Within(time.Second), []byte("c"), []byte("3")), db.ErrOutcomeUnknown)
		w.Expect(len(w.Objects(Slots)) == 2, "want the slots of a and c, got %v", w.Objects(Slots))
		w.Expect(d.Flush(w.Within(time.Second)) != nil, "a flush passed the hole")
		_, refused := d.Checkpoint(w.Within(time.Second), "mark", 0)
		onlyA := Rows{"a": "1"}
		w.Holds(d, onlyA)
		w.Holds(w.Follow(tiny), onlyA)

		// The process dies, but its request is still on the way.
		d.Link.Refuse(func(storetest.Event) bool { return true }, storetest.ErrKilled)
		next := w.Open(tiny)
		w.Holds(next, onlyA)
		stranded.Release()
		Pass(time.Second)
		for range 2 {
			next = next.Reopen()
			w.Holds(next, onlyA)
			w.Collect()
		}
		if refused == nil {
			r, err := db.OpenCheckpoint(w.Ctx, w.URL, "mark", &next.Options)
			w.OK(err)
			w.Holds(r, onlyA)
			w.OK(r.Close(w.Ctx))
		}
	})
}

func TestCleanCloseLeavesNothingToReplay(t *testing.T) {
	Story(t, func(w *World) {
		want := Numbered(max(Scaled(200), 50), "v", 10)
		for k, v := range want {
			d := w.Open(defaults)
			d.MustPut(k, v)
			d.MustClose()
			w.Expect(d.Stats().Failures == 0, "a background failure: %s", d.Stats().LastFailure)
			w.Expect(len(w.Objects(Anything)) < 60, "objects pile up: %v", w.Objects(Anything))
		}
		w.OK(w.Process(defaults).CompactAll())
		w.Collect()
		w.Expect(len(w.Objects(Slots))+len(w.Objects(Pins)) == 0, "left behind: %v", w.Objects(Anything))

		d := w.Open(defaults)
		d.MustPut("last", "1")
		d.MustClose()
		withoutWAL := w.Contents()
		maps.DeleteFunc(withoutWAL, func(name, _ string) bool { return strings.Contains(name, Slots) })
		p := w.Copied(withoutWAL).Process(defaults)
		touched := p.Link.Count(Asks(Slots, storetest.Get, storetest.Put, storetest.List))
		w.Holds(p.Open(), want.With(Rows{"last": "1"}))
		w.Expect(touched() == 0, "Open made %d requests for the WAL", touched())
	})
}

func TestReplayIsBoundedAndParallel(t *testing.T) {
	Lengthy(t)
	const replayBound = 512 // slots
	Story(t, func(w *World) {
		d, want := w.Open(defaults), Numbered(10_000, "v", 1)
		for k, v := range want {
			d.MustPut(k, v)
		}
		d.Kill()
		p := w.Process(defaults).Slowed(RoundTrip)
		fetched, atOnce := p.Link.Count(Gets(Slots)), p.Link.Peak(Gets(Slots))
		w.TakesAtMost(time.Second, func() { d = p.Open() })
		w.Expect(fetched() <= replayBound+8 && atOnce() >= 32, "replay made %d GETs, %d at once", fetched(), atOnce())
		w.Holds(d, want)
	})
}

func TestWaitDurableTellsAWritesFateOnAnyHandle(t *testing.T) {
	Lengthy(t)
	Story(t, func(w *World) {
		first := w.Open(tiny)
		early := w.Follow(tiny)
		kept := first.MustWrite(Rows{"kept": "1"}, nil)
		first.Link.Hold(Puts(Slots))
		unknown, ok := errors.AsType[*db.OutcomeUnknownError](first.Put(w.Within(time.Second), []byte("lost"), nil))
		w.Expect(ok && unknown.Seq > kept, "got %v", unknown)
		waited := Start(func() error { return early.WaitDurable(w.Ctx, unknown.Seq) })
		first.Kill()

		second := w.Open(defaults)
		w.Fails(waited(), db.ErrLost)
		next := second.MustWrite(Rows{"next": "1"}, nil)
		w.Expect(next > unknown.Seq, "the number %d follows %d", next, unknown.Seq)
		for _, wait := range []func(db.Seq) error{
			func(seq db.Seq) error { return second.WaitDurable(w.Ctx, seq) },
			func(seq db.Seq) error { return early.WaitDurable(w.Ctx, seq) },
			func(seq db.Seq) error { return w.Follow(tiny).WaitDurable(w.Ctx, seq) },
		} {
			w.OK(wait(kept))
			w.OK(wait(next))
			w.Fails(wait(unknown.Seq), db.ErrLost)
			w.Fails(wait(1<<62), db.ErrInvalid)
		}
		w.Holds(early, Rows{"kept": "1", "next": "1"})
		w.OK(early.Close(w.Ctx))

		for range 260 {
			second.MustPut("again", "1")
			second.Kill()
			second = w.Open(db.Options{CacheRAM: 1})
		}
		w.Fails(second.WaitDurable(w.Ctx, unknown.Seq), db.ErrExpired)
		w.Fails(w.Follow(tiny).WaitDurable(w.Ctx, unknown.Seq), db.ErrExpired)
	})
}
