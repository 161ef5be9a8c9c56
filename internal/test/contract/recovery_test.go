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
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// unreliable is a store that does everything wrong that a retry can mend.
var unreliable = storetest.Faults{
	Latency: roundTrip, Delay: roundTrip, PageSize: 3,
	Unavailable: 0.03, Conflict: 0.03, LostReply: 0.03, Late: 0.03, CutBody: 0.03,
}

func TestDurable(t *testing.T) {
	k, v := []byte("k"), []byte("new")
	type write struct {
		do   func(d *writer) error
		want rows
	}
	written := rows{"k": "new"}
	for name, o := range withAndWithoutWAL {
		o.MergeOperator = db.Append()
		t.Run(name, func(t *testing.T) {
			variants(t, map[string]write{
				"Put":            {func(d *writer) error { return d.Put(d.w.ctx, k, v) }, written},
				"Delete":         {func(d *writer) error { return d.Delete(d.w.ctx, k) }, rows{}},
				"DeleteRange":    {func(d *writer) error { return d.DeleteRange(d.w.ctx, db.Everything()) }, rows{}},
				"Merge":          {func(d *writer) error { return d.Merge(d.w.ctx, k, v) }, rows{"k": "oldnew"}},
				"Write":          {func(d *writer) error { return failure(d.Write(d.w.ctx, written.batch(), nil)) }, written},
				"Ingest":         {func(d *writer) error { return failure(d.Ingest(d.w.ctx, written.sorted())) }, written},
				"PutIfAbsent":    {func(d *writer) error { return failure(d.PutIfAbsent(d.w.ctx, []byte("l"), v)) }, rows{"k": "old", "l": "new"}},
				"CompareAndSwap": {func(d *writer) error { return failure(d.CompareAndSwap(d.w.ctx, k, []byte("old"), v)) }, written},
				"Update":         {func(d *writer) error { return d.Update(d.w.ctx, func(tx *db.Txn) error { return tx.Put(k, v) }) }, written},
				"WaitDurable":    {func(d *writer) error { return d.WaitDurable(d.w.ctx, d.write(written, noWait)) }, written},
				"Sync":           {func(d *writer) error { d.write(written, noWait); return d.Sync(d.w.ctx) }, written},
				"Flush":          {func(d *writer) error { d.write(written, noWait); return d.Flush(d.w.ctx) }, written},
				"Release":        {func(d *writer) error { d.write(written, noWait); return d.Release(d.w.ctx) }, written},
				"Close":          {func(d *writer) error { d.write(written, noWait); return d.Close(d.w.ctx) }, written},
			}, func(w *world, c write) {
				d := w.process(o).slowed(roundTrip).open()
				d.put("k", "old")
				w.ok(c.do(d))
				d.kill()
				w.holds(w.open(defaults), c.want)
			})
		})
	}
}

func TestPrefix(t *testing.T) {
	// Batch i adds a key at each end of the key space, so that it spans tables.
	upTo := func(n int) rows {
		r := rows{}
		for i := 1; i <= n; i++ {
			r["a"+key(i)], r["z"+key(i)] = noise(key(i), 200), "1"
		}
		return r
	}
	for crash := 1; crash <= 60; crash += 60 / scaled(60) {
		story(t, func(w *world) {
			w.seed = uint64(crash)
			p := w.process(db.Options{MemtableSize: 4 << 10, FlushInterval: 5 * time.Millisecond, MaxPutsPerSecond: 1000, NoWAL: crash%5 == 0})
			d := p.open()
			p.link.SetFaults(unreliable)
			crashed := time.AfterFunc(time.Duration(crash)*7*time.Millisecond, p.link.Kill)
			defer crashed.Stop()
			batchOf := map[db.Seq]int{}
			for i := 1; ; i++ {
				seq, err := d.Write(w.ctx, rows{"a" + key(i): noise(key(i), 200), "z" + key(i): "1"}.batch(), noWait)
				if err != nil {
					break
				}
				batchOf[seq] = i
				time.Sleep(3 * time.Millisecond)
			}
			durable := batchOf[d.Stats().Durable]
			d.kill()

			got := w.scan(w.open(defaults), all)
			w.expect(len(got)/2 >= durable, "crash %d kept %d batches of %d that were durable", crash, len(got)/2, durable)
			w.same(got, upTo(len(got)/2))
		})
	}
}

func TestCrashDuringReplayLosesNothing(t *testing.T) {
	variants(t, map[string]db.Options{
		"the WAL holds one memtable":   {},
		"the WAL holds many memtables": {MemtableSize: 8 << 10},
	}, func(w *world, o db.Options) {
		first, want := w.open(o), rows{}
		first.hold(puts(tables))
		for i := range 30 {
			batch := rows{"a" + key(i): noise("a", 400), "m" + key(i): noise("m", 400), "z" + key(i): noise("z", 400)}
			first.write(batch, nil)
			want = want.with(batch)
		}
		first.kill()
		crashed := w.contents()

		for n, survived := 1, false; !survived; n++ {
			w := w.copied(crashed)
			second := w.process(db.Options{Memory: 16 << 10, MemtableSize: 6 << 10})
			second.dieAt(changes(anything).replies().nth(n))
			if d, err := second.tryOpen(); err == nil {
				survived = d.Flush(w.ctx) == nil
				d.kill()
			}
			w.collect()
			third := w.open(tiny)
			w.holds(third, want)
			third.close()
			w.expect(!survived || n > 5, "recovery made only %d writes", n)
		}
	})
}

func TestWriteWhoseReplyIsLostCountsOnce(t *testing.T) {
	for _, kind := range []string{slots, tables, manifest, pins} {
		t.Run(strings.Trim(kind, "/"), func(t *testing.T) {
			variants(t, map[string]bool{"alone": false, "while another role commits": true}, func(w *world, rival bool) {
				o := tiny
				o.MergeOperator = db.Int64Add()
				w.open(o).close()
				p := w.process(o)
				var lost atomic.Int64
				var seen sync.Map
				p.on(func(ctx context.Context, e storetest.Event) error {
					if !puts(kind).replies()(e) || e.Err != nil {
						return nil
					} else if _, retry := seen.LoadOrStore(fmt.Sprint(e.Name, e.Cond), true); retry {
						return nil
					}
					if name := fmt.Sprint("c", lost.Add(1)); rival {
						if _, err := db.CreateCheckpoint(w.ctx, w.url, name, 0, &w.process(o).Options); err != nil && ctx.Err() == nil {
							w.Error(err)
						}
					}
					return fmt.Errorf("%w: timeout", objstore.ErrUnavailable)
				})

				d, one := p.open(), string(db.EncodeInt64(1))
				for i := range 10 {
					d.merge("n", one)
					if i == 4 {
						d.flush()
					}
				}
				d.compact(full)
				ten := rows{"n": string(db.EncodeInt64(10))}
				w.holds(d, ten)
				w.holds(d.reopen(), ten)
				w.expect(lost.Load() > 0, "no reply was lost")
			})
		})
	}
}

func TestWritesBeyondAHoleInTheWALNeverAppear(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(tiny)
		d.put("a", "1")
		stranded := d.strand(puts(slots).firstObject())
		w.fails(d.Put(w.within(time.Second), []byte("b"), []byte("2")), db.ErrOutcomeUnknown)
		w.fails(d.Put(w.within(time.Second), []byte("c"), []byte("3")), db.ErrOutcomeUnknown)
		w.expect(len(w.objects(slots)) == 2, "want the slots of a and c, got %v", w.objects(slots))
		w.expect(d.Flush(w.within(time.Second)) != nil, "a flush passed the hole")
		_, refused := d.Checkpoint(w.within(time.Second), "mark", 0)
		onlyA := rows{"a": "1"}
		w.holds(d, onlyA)
		w.holds(w.follow(tiny), onlyA)

		// The process dies, but its request is still on the way.
		d.refuse(func(storetest.Event) bool { return true }, storetest.ErrKilled)
		next := w.open(tiny)
		w.holds(next, onlyA)
		stranded.release()
		pass(time.Second)
		for range 2 {
			next = next.reopen()
			w.holds(next, onlyA)
			w.collect()
		}
		if refused == nil {
			r, err := db.OpenCheckpoint(w.ctx, w.url, "mark", &next.Options)
			w.ok(err)
			w.holds(r, onlyA)
			w.ok(r.Close(w.ctx))
		}
	})
}

func TestCleanCloseLeavesNothingToReplay(t *testing.T) {
	story(t, func(w *world) {
		want := numbered(max(scaled(200), 50), "v", 10)
		for k, v := range want {
			d := w.open(defaults)
			d.put(k, v)
			d.close()
			w.expect(d.Stats().Failures == 0, "a background failure: %s", d.Stats().LastFailure)
			w.expect(len(w.objects(anything)) < 60, "objects pile up: %v", w.objects(anything))
		}
		w.ok(w.process(defaults).compactAll())
		w.collect()
		w.expect(len(w.objects(slots))+len(w.objects(pins)) == 0, "left behind: %v", w.objects(anything))

		d := w.open(defaults)
		d.put("last", "1")
		d.close()
		withoutWAL := w.contents()
		maps.DeleteFunc(withoutWAL, func(name, _ string) bool { return strings.Contains(name, slots) })
		p := w.copied(withoutWAL).process(defaults)
		touched := p.count(asks(slots, storetest.Get, storetest.Put, storetest.List))
		w.holds(p.open(), want.with(rows{"last": "1"}))
		w.expect(touched() == 0, "Open made %d requests for the WAL", touched())
	})
}

func TestReplayIsBoundedAndParallel(t *testing.T) {
	lengthy(t)
	const replayBound = 512 // slots
	story(t, func(w *world) {
		d, want := w.open(defaults), numbered(10_000, "v", 1)
		for k, v := range want {
			d.put(k, v)
		}
		d.kill()
		p := w.process(defaults).slowed(roundTrip)
		fetched, atOnce := p.count(gets(slots)), p.peak(gets(slots))
		w.takesAtMost(time.Second, func() { d = p.open() })
		w.expect(fetched() <= replayBound+8 && atOnce() >= 32, "replay made %d GETs, %d at once", fetched(), atOnce())
		w.holds(d, want)
	})
}

func TestWaitDurableTellsAWritesFateOnAnyHandle(t *testing.T) {
	lengthy(t)
	story(t, func(w *world) {
		first := w.open(tiny)
		early := w.follow(tiny)
		kept := first.write(rows{"kept": "1"}, nil)
		first.hold(puts(slots))
		unknown, ok := errors.AsType[*db.OutcomeUnknownError](first.Put(w.within(time.Second), []byte("lost"), nil))
		w.expect(ok && unknown.Seq > kept, "got %v", unknown)
		waited := start(func() error { return early.WaitDurable(w.ctx, unknown.Seq) })
		first.kill()

		second := w.open(defaults)
		w.fails(waited(), db.ErrLost)
		next := second.write(rows{"next": "1"}, nil)
		w.expect(next > unknown.Seq, "the number %d follows %d", next, unknown.Seq)
		for _, wait := range []func(db.Seq) error{
			func(seq db.Seq) error { return second.WaitDurable(w.ctx, seq) },
			func(seq db.Seq) error { return early.WaitDurable(w.ctx, seq) },
			func(seq db.Seq) error { return w.follow(tiny).WaitDurable(w.ctx, seq) },
		} {
			w.ok(wait(kept))
			w.ok(wait(next))
			w.fails(wait(unknown.Seq), db.ErrLost)
			w.fails(wait(1<<62), db.ErrInvalid)
		}
		w.holds(early, rows{"kept": "1", "next": "1"})
		w.ok(early.Close(w.ctx))

		for range 260 {
			second.put("again", "1")
			second.kill()
			second = w.open(db.Options{CacheRAM: 1})
		}
		w.fails(second.WaitDurable(w.ctx, unknown.Seq), db.ErrExpired)
		w.fails(w.follow(tiny).WaitDurable(w.ctx, unknown.Seq), db.ErrExpired)
	})
}
