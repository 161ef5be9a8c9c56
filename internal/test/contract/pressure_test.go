package contract

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// fillMemory writes without waiting until even the smallest write is held back for a
// second, and returns the rows that were taken.
func (d *writer) fillMemory() rows {
	d.w.Helper()
	taken := rows{}
	for size := 8 << 10; size > 0; {
		r := rows{"fill" + key(len(taken)): noise("fill", size)}
		if _, err := d.Write(d.w.within(time.Second), r.batch(), noWait); err != nil {
			d.w.fails(err, errDeadline)
			size /= 8
			continue
		}
		taken = taken.with(r)
		d.w.expect(len(taken) < 2000, "writes are never held back")
	}
	for _, k := range []string{"f", "g", "h", "i", "j", "l"} {
		if _, err := d.Write(d.w.within(time.Second), rows{k: ""}.batch(), noWait); err == nil {
			taken[k] = ""
		}
	}
	return taken
}

func TestStalledWritersAlwaysWake(t *testing.T) {
	type stall struct {
		*writer
		cancel  context.CancelFunc
		uploads []*hold
	}
	heal := func(s stall) {
		for _, h := range s.uploads {
			h.release()
		}
	}
	type ending struct {
		end  func(s stall)
		want error
	}
	variants(t, map[string]ending{
		"their contexts end": {func(s stall) { s.cancel() }, context.Canceled},
		"a new writer opens": {func(s stall) { s.w.open(defaults) }, db.ErrFenced},
		"Close runs out of time": {func(s stall) {
			s.w.takesAtMost(3*time.Second, func() { s.w.fails(s.Close(s.w.within(time.Second)), db.ErrOutcomeUnknown) })
		}, db.ErrClosed},
		"uploads fail for good": {func(s stall) { s.refuse(puts(anything), errBroken); heal(s) }, errBroken},
		"the store heals":       {heal, nil},
	}, func(w *world, c ending) {
		ctx, cancel := context.WithCancel(w.ctx)
		defer cancel()
		d, acked := w.open(db.Options{Memory: 256 << 10}), rows{"early": "1"}
		d.put("early", "1")
		s := stall{d, cancel, []*hold{d.hold(puts(tables)), d.hold(puts(slots))}}
		calls := []func() error{start(func() error { return d.Put(ctx, []byte("logged"), nil) })}
		s.uploads[1].await()
		d.fillMemory()
		for i := range 8 {
			calls = append(calls, start(func() error { return d.Put(ctx, []byte(key(i)), nil) }))
		}
		calls = append(calls,
			start(func() error { return d.Flush(ctx) }),
			start(func() error { return d.Sync(ctx) }),
			start(func() error { return d.Compact(ctx, nil) }),
			start(func() error { return failure(d.Ingest(ctx, rows{"ingested": ""}.sorted())) }))
		pass(time.Minute)

		w.takesAtMost(10*time.Second, func() {
			c.end(s)
			for i, call := range calls {
				w.expect(errors.Is(call(), c.want), "call %d ended with %v, want %v", i, call(), c.want)
			}
		})
		w.expect(c.want == nil || errors.Is(calls[0](), db.ErrOutcomeUnknown), "the logged write ended with %v", calls[0]())
		for i := range 8 {
			w.expect(!errors.Is(calls[1+i](), db.ErrOutcomeUnknown), "a write that had no number ended with %v", calls[1+i]())
			if c.want == nil {
				acked[key(i)] = ""
			}
		}
		w.takesAtMost(3*time.Second, func() { _ = d.Close(w.within(time.Second)) })
		w.includes(w.open(defaults), acked)
	})
}

func TestFiveMinuteOutageUnderLoad(t *testing.T) {
	lengthy(t)
	const memory = 1 << 20
	variants(t, map[string]storetest.Faults{"requests are refused": {Outage: true}, "requests hang": {Hang: 1}}, func(w *world, outage storetest.Faults) {
		d := w.process(db.Options{Memory: memory, CacheRAM: 1}).slowed(roundTrip).open()
		d.load(rows{"cold": "1"})
		r := w.process(defaults).slowed(roundTrip).follow()
		acked, until := make([]rows, 8), time.Now().Add(5*time.Minute+15*time.Second)
		load := start(func() error {
			return together(len(acked), func(c int) error {
				acked[c] = rows{}
				for i := 0; time.Now().Before(until); i++ {
					began, row := time.Now(), rows{fmt.Sprint(c, key(i)): noise("v", 2000)}
					ctx, cancel := context.WithTimeout(w.ctx, time.Second)
					_, err := d.Write(ctx, row.batch(), &db.WriteOptions{NoWait: c%2 == 0})
					cancel()
					if took := time.Since(began); took > time.Second || err != nil && !errors.Is(err, errDeadline) {
						return fmt.Errorf("a write took %v: %w", took, err)
					} else if err == nil {
						acked[c] = acked[c].with(row)
					}
					time.Sleep(200 * time.Millisecond)
				}
				return nil
			})
		})
		pass(2 * time.Second)

		d.link.SetFaults(outage)
		r.link.SetFaults(outage)
		ends, requests := time.Now().Add(5*time.Minute), d.link.Requests()
		w.takesAtMost(25*time.Second, func() { w.fails(failure(d.Get(w.ctx, []byte("cold"))), db.ErrUnavailable) })
		for ; time.Now().Before(ends); pass(time.Second) {
			w.expect(d.Stats().Memory <= memory*5/4, "writes hold %d bytes", d.Stats().Memory)
		}
		s := d.Stats()
		w.expect(s.Stalls > 0 && s.Failures > 0 && s.DurableLag > 4*time.Minute, "the outage does not show in %+v", s)
		w.Logf("%d requests a second during the outage", (d.link.Requests()-requests)/300)

		d.slowed(roundTrip)
		r.slowed(roundTrip)
		w.takesAtMost(12*time.Second, func() { d.put("after", "1") })
		w.ok(load())
		w.ok(errors.Join(d.Sync(w.ctx), d.Err(), r.Sync(w.ctx)))
		for _, each := range acked {
			w.includes(r, each)
		}
	})
}

func TestBounded(t *testing.T) {
	t.Run("memory and requests in flight", func(t *testing.T) {
		story(t, func(w *world) {
			limits := db.Limits{Memory: 512 << 10, Requests: 16}
			budget, err := db.NewBudget(limits)
			w.ok(err)
			p := w.process(db.Options{Budget: budget, CacheRAM: 1})
			inFlight, d := p.peak(asks(anything, storetest.Get, storetest.ReadAt, storetest.Put, storetest.List, storetest.Delete)), p.open()
			n := max(scaled(2000), 500)
			for i := range n {
				d.write(rows{key(i * 7919 % n): noise("v", 2000)}, noWait)
				w.expect(d.Stats().Memory <= limits.Memory*5/4, "writes hold %d bytes", d.Stats().Memory)
			}
			d.flush()
			w.ok(together(500, func(i int) error { return failure(d.Get(w.ctx, []byte(key(i*n/500)))) }))
			w.expect(inFlight() > 4 && inFlight() <= limits.Requests, "%d requests were in flight", inFlight())
		})
	})
	t.Run("retries", func(t *testing.T) {
		story(t, func(w *world) {
			p := w.process(defaults)
			p.link.SetFaults(storetest.Faults{Outage: true})
			w.takesAtMost(10*time.Second, func() { w.fails(failure(p.tryOpen()), db.ErrUnavailable) })
			w.expect(p.link.Requests() <= 30, "Open made %d requests", p.link.Requests())
		})
	})
	t.Run("every call honours its context", func(t *testing.T) {
		k := []byte("cold")
		variants(t, map[string]func(ctx context.Context, d *writer, r *reader) error{
			"Open": func(ctx context.Context, d *writer, _ *reader) error {
				return failure(db.Open(ctx, d.w.url, &d.Options))
			},
			"OpenReader": func(ctx context.Context, d *writer, _ *reader) error {
				return failure(db.OpenReader(ctx, d.w.url, &d.Options))
			},
			"Get": func(ctx context.Context, d *writer, _ *reader) error { return failure(d.Get(ctx, k)) },
			"GetMany": func(ctx context.Context, d *writer, _ *reader) error {
				return failure(d.GetMany(ctx, [][]byte{k}, nil))
			},
			"Scan":        func(ctx context.Context, d *writer, _ *reader) error { return failure(tryScan(ctx, d, all, true)) },
			"Put":         func(ctx context.Context, d *writer, _ *reader) error { return d.Put(ctx, k, nil) },
			"PutIfAbsent": func(ctx context.Context, d *writer, _ *reader) error { return failure(d.PutIfAbsent(ctx, k, nil)) },
			"Ingest": func(ctx context.Context, d *writer, _ *reader) error {
				return failure(d.Ingest(ctx, rows{"a": ""}.sorted()))
			},
			"Sync":        func(ctx context.Context, d *writer, _ *reader) error { return d.Sync(ctx) },
			"Flush":       func(ctx context.Context, d *writer, _ *reader) error { return d.Flush(ctx) },
			"Compact":     func(ctx context.Context, d *writer, _ *reader) error { return d.Compact(ctx, full) },
			"Checkpoint":  func(ctx context.Context, d *writer, _ *reader) error { return failure(d.Checkpoint(ctx, "c", 0)) },
			"Close":       func(ctx context.Context, d *writer, _ *reader) error { return d.Close(ctx) },
			"Release":     func(ctx context.Context, d *writer, _ *reader) error { return d.Release(ctx) },
			"Reader.Sync": func(ctx context.Context, _ *writer, r *reader) error { return r.Sync(ctx) },
			"Promote":     func(ctx context.Context, _ *writer, r *reader) error { return failure(r.Promote(ctx, nil)) },
			"WaitDurable": func(ctx context.Context, d *writer, r *reader) error { return r.WaitDurable(ctx, d.Stats().Last) },
			"Reader.Close during Promote": func(ctx context.Context, _ *writer, r *reader) error {
				start(func() error { return failure(r.Promote(r.w.ctx, nil)) })
				pass(0)
				return errors.Join(r.Close(ctx), ctx.Err())
			},
		}, func(w *world, call func(ctx context.Context, d *writer, r *reader) error) {
			d := w.open(uncached)
			d.load(rows{"cold": "1"})
			r := w.follow(uncached)
			d.link.SetFaults(storetest.Faults{Hang: 1})
			r.link.SetFaults(storetest.Faults{Hang: 1})
			d.write(rows{"pending": "1"}, noWait)
			w.takesAtMost(time.Second, func() { w.fails(call(w.within(time.Second), d, r), errDeadline) })
		})
	})
}
