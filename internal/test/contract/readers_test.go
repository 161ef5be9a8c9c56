package contract

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

const readerPoll = 2 * time.Second

// readOnly gives the process credentials that cannot write.
func (p *process) readOnly() *process {
	p.refuse(changes(anything), objstore.ErrDenied)
	return p
}

func TestFollowingReaderNeverGoesBackInTime(t *testing.T) {
	const poll = 200 * time.Millisecond
	variants(t, map[string]bool{"with a pin": true, "without a pin": false}, func(w *world, pinned bool) {
		o := db.Options{Lease: time.Second, CacheRAM: 1, PollInterval: poll}
		d := w.open(o)
		d.write(rows{"a": "0", "b": "0"}, nil)
		p := w.process(o)
		p.at(gets(slots), func() { time.Sleep(rand.N(50 * time.Millisecond)) })
		if !pinned {
			p.readOnly()
		}
		r := p.follow()
		watched := start(func() error {
			for highest := 0; highest < 500; time.Sleep(7 * time.Millisecond) {
				got, err := tryScan(w.ctx, r, all, false)
				n, _ := strconv.Atoi(got["a"])
				if errors.Is(err, db.ErrExpired) && !pinned {
					continue
				} else if err != nil || got["a"] != got["b"] || n < highest {
					return errors.Join(fmt.Errorf("after %d the reader shows %v", highest, got), err)
				}
				highest = n
			}
			return nil
		})
		for i := 1; i < 500; i++ {
			d.write(rows{"a": strconv.Itoa(i), "b": strconv.Itoa(i)}, nil)
			if i%100 == 0 {
				d.kill()
				d = w.open(o)
			}
			if i%20 == 0 {
				d.flush()
				w.collect()
			}
		}
		d.write(rows{"a": "500", "b": "500"}, nil)
		w.takesAtMost(2*poll, func() { w.ok(watched()) })
		w.expect(r.Stats().Failures == 0, "the reader reported: %s", r.Stats().LastFailure)
	})
}

func TestReaderWithoutItsPinExpiresAndRecovers(t *testing.T) {
	variants(t, map[string]func(p *process){
		"cut off past its lease": func(p *process) { p.link.SetFaults(storetest.Faults{Outage: true}) },
		"frozen past its lease":  func(p *process) { p.link.Freeze() },
		"read-only":              nil,
	}, func(w *world, cut func(p *process)) {
		d, old, fresh := w.open(tiny), numbered(1000, "old", 200), numbered(1000, "new", 200)
		d.load(old)
		p := w.process(uncached)
		if cut == nil {
			p.readOnly()
		}
		r := p.follow()
		w.expect(r.Pinned() == (cut != nil), "Pinned is %v", r.Pinned())
		finish := w.begunScan(r)
		snapshot, err := r.Snapshot(nil)
		w.ok(err)
		if cut != nil {
			cut(p)
		}

		d.load(fresh)
		d.compact(full)
		pass(pinsMove)
		w.expect(w.collect().Tables > 0, "GC deleted nothing")
		p.link.SetFaults(storetest.Faults{})
		p.link.Thaw()

		got, err := finish()
		w.fails(err, db.ErrExpired)
		w.same(old.with(got), old)
		w.fails(failure(snapshot.Get(w.ctx, []byte(key(900)))), db.ErrExpired)
		w.expect(w.get(r, key(900)) == fresh[key(900)], "a new read is stale")
		w.holds(r, fresh)
		if cut == nil {
			w.fails(failure(r.Promote(w.ctx, nil)), db.ErrInvalid)
			w.ok(d.Sync(w.ctx))
			return
		}

		// It has pinned afresh, so its next scan is safe.
		pass(pinsMove)
		finish = w.begunScan(r)
		d.compact(full)
		pass(pinsMove)
		w.collect()
		got, err = finish()
		w.ok(err)
		w.same(got, fresh)
	})
}

func TestReaderSeesAWriteWithinAPollAndTwoGets(t *testing.T) {
	story(t, func(w *world) {
		d, r := w.process(defaults).slowed(roundTrip).open(), w.process(defaults).slowed(roundTrip).follow()
		for i := range 50 {
			pass(time.Duration(i) * 307 * time.Millisecond) // lands at every phase of the poll
			seq := d.write(rows{"k": key(i)}, nil)
			w.takesAtMost(readerPoll+2*roundTrip, func() {
				for r.Stats().Durable < seq {
					pass(roundTrip / 5)
				}
			})
			w.expect(w.get(r, "k") == key(i), "write %d is not shown", i)
		}
		seq := d.write(rows{"k": "awaited"}, nil)
		w.takesAtMost(6*roundTrip, func() { w.ok(r.WaitDurable(w.ctx, seq)) })
		w.holds(r, rows{"k": "awaited"})
	})
}

func TestReadersCostTheWriterNothing(t *testing.T) {
	lengthy(t)
	// GC reads every pin, so that is counted apart; it can run in another process.
	cost := func(readers int) (requests, pinReads int) {
		story(t, func(w *world) {
			d := w.open(defaults)
			var edits []func() int
			for range readers {
				p := w.process(defaults)
				edits = append(edits, p.count(func(e storetest.Event) bool { return changes(anything)(e) && !changes(pins)(e) }))
				p.follow()
			}
			readPins := d.count(gets(pins))
			for i := range 600 {
				d.put(key(i), "1")
				pass(time.Second)
			}
			requests, pinReads = d.link.Requests()-readPins(), readPins()
			for _, edit := range edits {
				w.expect(edit() == 0, "a reader wrote something other than its pin")
			}
		})
		return requests, pinReads
	}
	alone, _ := cost(0)
	followed, pinReads := cost(8)
	t.Logf("the writer made %d requests alone; with eight readers %d, and its GC read %d pins", alone, followed, pinReads)
	if followed > alone+alone/50 {
		t.Error("readers cost the writer requests")
	}
}

func TestPromotionKeepsTheCacheAndBarelyPausesWrites(t *testing.T) {
	variants(t, map[string]func(old *writer){
		"after Release": func(old *writer) {
			uploads := old.count(puts(tables))
			old.w.takesAtMost(8*roundTrip, func() { old.w.ok(old.Release(old.w.ctx)) })
			old.w.expect(uploads() == 0, "Release flushed")
		},
		"from a live writer": func(*writer) {},
	}, func(w *world, handOver func(old *writer)) {
		old, want := w.process(defaults).slowed(roundTrip).open(), numbered(2000, "v", 200)
		old.load(want)
		r := w.process(defaults).slowed(roundTrip).follow()
		misses := func(view db.Readable) int {
			fetched := r.count(gets(tables))
			for i := 0; i < len(want); i += 20 {
				w.get(view, key(i))
			}
			return fetched()
		}
		cold := misses(r)
		misses(r)
		acknowledged := old.keepWriting(8, "load")
		pass(3 * time.Second)

		var successor *writer
		began := time.Now()
		w.takesAtMost(time.Second, func() {
			handOver(old)
			d, err := r.Promote(w.ctx, nil)
			w.ok(err)
			r.atExit(d.Close)
			successor = &writer{d, r.process}
			successor.put("first", "1")
		})
		w.Logf("writes paused for at most %v", time.Since(began))
		warm := misses(successor)
		w.expect(cold >= 10 && warm <= cold/10, "%d reads missed when cold, and %d after the promotion", cold, warm)
		w.includes(successor, acknowledged())
		w.expect(w.get(r, "first") == "1", "the reader's reads do not go on")
	})
}

func TestPromotionThatFailsLeavesAReader(t *testing.T) {
	variants(t, map[string]func(r *reader) error{
		"it is refused": func(r *reader) error { return failure(r.Promote(r.w.ctx, nil)) },
		"it is cancelled": func(r *reader) error {
			ctx, cancel := context.WithCancel(r.w.ctx)
			r.at(gets(pins), cancel)
			return failure(r.Promote(ctx, nil))
		},
	}, func(w *world, promote func(r *reader) error) {
		d, r := w.open(defaults), w.follow(db.Options{RefuseLiveWriter: true})
		w.expect(promote(r) != nil, "the promotion succeeded")
		w.ok(r.WaitDurable(w.ctx, d.write(rows{"a": "1"}, nil)))
		w.holds(r, rows{"a": "1"})
	})
}

func TestPromotionWhoseSwapLandedUnseenCanBeFollowed(t *testing.T) {
	polite := db.Options{RefuseLiveWriter: true}
	retry := func(o *db.PromoteOptions) func(r *reader) *writer {
		return func(r *reader) *writer {
			d, err := r.Promote(r.w.ctx, o)
			r.w.ok(err)
			r.atExit(d.Close)
			return &writer{d, r.process}
		}
	}
	variants(t, map[string]func(r *reader) *writer{
		"by a second try":               retry(nil),
		"by one that spares the living": retry(&db.PromoteOptions{RefuseLiveWriter: true}),
		"by another process":            func(r *reader) *writer { pass(time.Minute); return r.w.open(polite) },
	}, func(w *world, next func(r *reader) *writer) {
		w.open(defaults).put("a", "1")
		r := w.follow(defaults)
		reply := r.hold(puts(manifest).replies())
		w.fails(failure(r.Promote(w.within(time.Second), nil)), errDeadline)
		reply.release()
		w.ok(r.Sync(w.ctx))

		d := next(r)
		w.fails(failure(w.process(polite).tryOpen()), db.ErrConflict, "live writer")
		d.put("b", "2")
		d.kill()
		w.holds(w.open(defaults), rows{"a": "1", "b": "2"})
	})
}

func TestReaderThatCannotKeepUpStillOpensAndSyncs(t *testing.T) {
	variants(t, map[string]func(p *process){
		"the writer flushes within its round trip": func(p *process) { p.slowed(10 * roundTrip) },
		"the writer fills slots faster than it reads them": func(p *process) {
			wire := make(chan struct{}, 1)
			p.at(gets(slots), func() {
				wire <- struct{}{}
				time.Sleep(roundTrip)
				<-wire
			})
		},
	}, func(w *world, hamper func(p *process)) {
		d := w.process(db.Options{MemtableSize: 16 << 10, MaxPutsPerSecond: 200}).slowed(5 * time.Millisecond).open()
		acknowledged := d.keepWriting(4, "load")
		pass(time.Second)
		p := w.process(db.Options{Memory: 16 << 10})
		hamper(p)

		d.put("k", "before the open")
		r, err := db.OpenReader(w.within(15*time.Second), w.url, &p.Options)
		w.ok(err)
		p.atExit(r.Close)
		w.expect(w.get(r, "k") == "before the open", "the reader opened too early")
		d.put("k", "before the sync")
		w.ok(r.Sync(w.within(15 * time.Second)))
		w.expect(w.get(r, "k") == "before the sync", "Sync returned too early")
		d.kill()
		acknowledged()
	})
}

func TestReadThatJoinsADoomedFetchGetsItsOwnTry(t *testing.T) {
	story(t, func(w *world) {
		w.open(tiny).load(rows{"k": "v"})
		r := w.follow(defaults)
		r.link.SetFaults(storetest.Faults{Outage: true})
		get := func() error { return failure(r.Get(w.ctx, []byte("k"))) }
		early := start(get)
		pass(5 * time.Second)
		late := start(get)
		w.fails(early(), db.ErrUnavailable)
		r.link.SetFaults(storetest.Faults{})
		w.ok(late())
	})
}
