package contract

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// fillMemory writes without waiting until even the smallest write is held back for a
// second, and returns the rows that were taken.
func fillMemory(d *Writer) Rows {
	d.World.Helper()
	taken := Rows{}
	for size := 8 << 10; size > 0; {
		r := Rows{"fill" + Key(len(taken)): Noise("fill", size)}
		if _, err := d.Write(d.World.Within(time.Second), r.Batch(), noWait); err != nil {
			d.World.Fails(err, errDeadline)
			size /= 8
			continue
		}
		taken = taken.With(r)
		d.World.Expect(len(taken) < 2000, "writes are never held back")
	}
	for _, k := range []string{"f", "g", "h", "i", "j", "l"} {
		if _, err := d.Write(d.World.Within(time.Second), Rows{k: ""}.Batch(), noWait); err == nil {
			taken[k] = ""
		}
	}
	return taken
}

func TestStalledWritersAlwaysWake(t *testing.T) {
	type stall struct {
		*Writer
		cancel  context.CancelFunc
		uploads []*Hold
	}
	heal := func(s stall) {
		for _, h := range s.uploads {
			h.Release()
		}
	}
	type ending struct {
		end  func(s stall)
		want error
	}
	Variants(t, map[string]ending{
		"their contexts end": {func(s stall) { s.cancel() }, context.Canceled},
		"a new writer opens": {func(s stall) { s.World.Open(defaults) }, db.ErrFenced},
		"Close runs out of time": {func(s stall) {
			s.World.TakesAtMost(3*time.Second, func() { s.World.Fails(s.Close(s.World.Within(time.Second)), db.ErrOutcomeUnknown) })
		}, db.ErrClosed},
		"uploads fail for good": {func(s stall) { s.Link.Refuse(Puts(Anything), errBroken); heal(s) }, errBroken},
		"the store heals":       {heal, nil},
	}, func(w *World, c ending) {
		ctx, cancel := context.WithCancel(w.Ctx)
		defer cancel()
		d, acked := w.Open(db.Options{Memory: 256 << 10}), Rows{"early": "1"}
		d.MustPut("early", "1")
		s := stall{d, cancel, []*Hold{d.Link.Hold(Puts(Tables)), d.Link.Hold(Puts(Slots))}}
		calls := []func() error{Start(func() error { return d.Put(ctx, []byte("logged"), nil) })}
		s.uploads[1].Await()
		fillMemory(d)
		for i := range 8 {
			calls = append(calls, Start(func() error { return d.Put(ctx, []byte(Key(i)), nil) }))
		}
		calls = append(calls,
			Start(func() error { return d.Flush(ctx) }),
			Start(func() error { return d.Sync(ctx) }),
			Start(func() error { return d.Compact(ctx, nil) }),
			Start(func() error { return Failure(d.Ingest(ctx, Rows{"ingested": ""}.Sorted())) }))
		Pass(time.Minute)

		w.TakesAtMost(10*time.Second, func() {
			c.end(s)
			for i, call := range calls {
				w.Expect(errors.Is(call(), c.want), "call %d ended with %v, want %v", i, call(), c.want)
			}
		})
		w.Expect(c.want == nil || errors.Is(calls[0](), db.ErrOutcomeUnknown), "the logged write ended with %v", calls[0]())
		for i := range 8 {
			w.Expect(!errors.Is(calls[1+i](), db.ErrOutcomeUnknown), "a write that had no number ended with %v", calls[1+i]())
			if c.want == nil {
				acked[Key(i)] = ""
			}
		}
		w.TakesAtMost(3*time.Second, func() { _ = d.Close(w.Within(time.Second)) })
		includes(w, w.Open(defaults), acked)
	})
}

func TestFiveMinuteOutageUnderLoad(t *testing.T) {
	Lengthy(t)
	const memory = 1 << 20
	Variants(t, map[string]storetest.Faults{"requests are refused": {Outage: true}, "requests hang": {Hang: 1}}, func(w *World, outage storetest.Faults) {
		d := w.Process(db.Options{Memory: memory, CacheRAM: 1}).Slowed(RoundTrip).Open()
		d.MustLoad(Rows{"cold": "1"})
		r := w.Process(defaults).Slowed(RoundTrip).Follow()
		acked, until := make([]Rows, 8), time.Now().Add(5*time.Minute+15*time.Second)
		load := Start(func() error {
			return Together(len(acked), func(c int) error {
				acked[c] = Rows{}
				for i := 0; time.Now().Before(until); i++ {
					began, row := time.Now(), Rows{fmt.Sprint(c, Key(i)): Noise("v", 2000)}
					ctx, cancel := context.WithTimeout(w.Ctx, time.Second)
					_, err := d.Write(ctx, row.Batch(), &db.WriteOptions{NoWait: c%2 == 0})
					cancel()
					if took := time.Since(began); took > time.Second || err != nil && !errors.Is(err, errDeadline) {
						return fmt.Errorf("a write took %v: %w", took, err)
					} else if err == nil {
						acked[c] = acked[c].With(row)
					}
					time.Sleep(200 * time.Millisecond)
				}
				return nil
			})
		})
		Pass(2 * time.Second)

		d.Link.SetFaults(outage)
		r.Link.SetFaults(outage)
		ends, requests := time.Now().Add(5*time.Minute), d.Link.Requests()
		w.TakesAtMost(25*time.Second, func() { w.Fails(Failure(d.Get(w.Ctx, []byte("cold"))), db.ErrUnavailable) })
		for ; time.Now().Before(ends); Pass(time.Second) {
			w.Expect(d.Stats().Memory <= memory*5/4, "writes hold %d bytes", d.Stats().Memory)
		}
		s := d.Stats()
		w.Expect(s.Stalls > 0 && s.Failures > 0 && s.DurableLag > 4*time.Minute, "the outage does not show in %+v", s)
		w.Logf("%d requests a second during the outage", (d.Link.Requests()-requests)/300)

		d.Slowed(RoundTrip)
		r.Slowed(RoundTrip)
		w.TakesAtMost(12*time.Second, func() { d.MustPut("after", "1") })
		w.OK(load())
		w.OK(errors.Join(d.Sync(w.Ctx), d.Err(), r.Sync(w.Ctx)))
		for _, each := range acked {
			includes(w, r, each)
		}
	})
}

func TestWriterRunsAsManyCompactionsAsItsLimitsAllow(t *testing.T) {
	Variants(t, map[string]int{"few": 2, "many": 8}, func(w *World, compactions int) {
		budget, err := db.NewBudget(db.Limits{Compactions: compactions})
		w.OK(err)
		d := w.Open(db.Options{Budget: budget, MemtableSize: 320 << 10})
		var reads *Hold
		for run := range 6 {
			rows := Rows{}
			for i := range 200 {
				rows[Key(6*i+run)] = Noise(Key(6*i+run), 8000)
			}
			if run == 5 { // which starts a compaction of many parts
				reads = d.Link.Hold(Gets(Tables))
			}
			d.MustWrite(rows, noWait)
			d.MustFlush()
		}
		Pass(2 * time.Second)
		state, err := manifest.Open(w.Store, nil, nil).Read(w.Ctx)
		w.OK(err)
		w.Expect(len(state.Compactors) == compactions*3/4, "%d compactions are running on %d runs", len(state.Compactors), len(state.Runs))
		reads.Release()
	})
}

func TestFlushesAreHalvedWhileTheyFillTheMemory(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{Memory: 4 << 20, NoWAL: true})
		uploads := d.Link.Hold(Puts(Tables))
		fillMemory(d)
		uploads.Release()
		d.MustFlush()
		w.Expect(d.Stats().Flushes >= 6, "four memtables' worth of rows made %d flushes", d.Stats().Flushes)
	})
}

func TestBounded(t *testing.T) {
	t.Run("memory and requests in flight", func(t *testing.T) {
		Story(t, func(w *World) {
			limits := db.Limits{Memory: 512 << 10, Requests: 16}
			budget, err := db.NewBudget(limits)
			w.OK(err)
			p := w.Process(db.Options{Budget: budget, CacheRAM: 1})
			inFlight, d := p.Link.Peak(Asks(Anything, storetest.Get, storetest.ReadAt, storetest.Put, storetest.List, storetest.Delete)), p.Open()
			n := max(Scaled(2000), 500)
			for i := range n {
				d.MustWrite(Rows{Key(i * 7919 % n): Noise("v", 2000)}, noWait)
				w.Expect(d.Stats().Memory <= limits.Memory*5/4, "writes hold %d bytes", d.Stats().Memory)
			}
			d.MustFlush()
			w.OK(Together(500, func(i int) error { return Failure(d.Get(w.Ctx, []byte(Key(i*n/500)))) }))
			w.Expect(inFlight() > 4 && inFlight() <= limits.Requests, "%d requests were in flight", inFlight())
		})
	})
	t.Run("retries", func(t *testing.T) {
		Story(t, func(w *World) {
			p := w.Process(defaults)
			p.Link.SetFaults(storetest.Faults{Outage: true})
			w.TakesAtMost(10*time.Second, func() { w.Fails(Failure(p.TryOpen()), db.ErrUnavailable) })
			w.Expect(p.Link.Requests() <= 30, "Open made %d requests", p.Link.Requests())
		})
	})
	t.Run("every call honours its context", func(t *testing.T) {
		k := []byte("cold")
		Variants(t, map[string]func(ctx context.Context, d *Writer, r *Reader) error{
			"Open": func(ctx context.Context, d *Writer, _ *Reader) error {
				return Failure(db.Open(ctx, d.World.URL, &d.Options))
			},
			"OpenReader": func(ctx context.Context, d *Writer, _ *Reader) error {
				return Failure(db.OpenReader(ctx, d.World.URL, &d.Options))
			},
			"Get": func(ctx context.Context, d *Writer, _ *Reader) error { return Failure(d.Get(ctx, k)) },
			"GetMany": func(ctx context.Context, d *Writer, _ *Reader) error {
				return Failure(d.GetMany(ctx, [][]byte{k}, nil))
			},
			"Scan":        func(ctx context.Context, d *Writer, _ *Reader) error { return Failure(TryScan(ctx, d, all, true)) },
			"Put":         func(ctx context.Context, d *Writer, _ *Reader) error { return d.Put(ctx, k, nil) },
			"PutIfAbsent": func(ctx context.Context, d *Writer, _ *Reader) error { return Failure(d.PutIfAbsent(ctx, k, nil)) },
			"Ingest": func(ctx context.Context, d *Writer, _ *Reader) error {
				return Failure(d.Ingest(ctx, Rows{"a": ""}.Sorted()))
			},
			"Sync":        func(ctx context.Context, d *Writer, _ *Reader) error { return d.Sync(ctx) },
			"Flush":       func(ctx context.Context, d *Writer, _ *Reader) error { return d.Flush(ctx) },
			"Compact":     func(ctx context.Context, d *Writer, _ *Reader) error { return d.Compact(ctx, full) },
			"Checkpoint":  func(ctx context.Context, d *Writer, _ *Reader) error { return Failure(d.Checkpoint(ctx, "c", 0)) },
			"Close":       func(ctx context.Context, d *Writer, _ *Reader) error { return d.Close(ctx) },
			"Release":     func(ctx context.Context, d *Writer, _ *Reader) error { return d.Release(ctx) },
			"Reader.Sync": func(ctx context.Context, _ *Writer, r *Reader) error { return r.Sync(ctx) },
			"Promote":     func(ctx context.Context, _ *Writer, r *Reader) error { return Failure(r.Promote(ctx, nil)) },
			"WaitDurable": func(ctx context.Context, d *Writer, r *Reader) error { return r.WaitDurable(ctx, d.Stats().Last) },
			"Reader.Close during Promote": func(ctx context.Context, _ *Writer, r *Reader) error {
				Start(func() error { return Failure(r.Promote(r.World.Ctx, nil)) })
				Pass(0)
				return errors.Join(r.Close(ctx), ctx.Err())
			},
		}, func(w *World, call func(ctx context.Context, d *Writer, r *Reader) error) {
			d := w.Open(uncached)
			d.MustLoad(Rows{"cold": "1"})
			r := w.Follow(uncached)
			d.Link.SetFaults(storetest.Faults{Hang: 1})
			r.Link.SetFaults(storetest.Faults{Hang: 1})
			d.MustWrite(Rows{"pending": "1"}, noWait)
			w.TakesAtMost(time.Second, func() { w.Fails(call(w.Within(time.Second), d, r), errDeadline) })
		})
	})
}
