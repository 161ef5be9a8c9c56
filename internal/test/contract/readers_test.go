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
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

const readerPoll = 2 * time.Second

// readOnly gives the process credentials that cannot write.
func readOnly(p *Process) *Process {
	p.Link.Refuse(Changes(Anything), objstore.ErrDenied)
	return p
}

func TestFollowingReaderNeverGoesBackInTime(t *testing.T) {
	const poll = 200 * time.Millisecond
	Variants(t, map[string]bool{"with a pin": true, "without a pin": false}, func(w *World, pinned bool) {
		o := db.Options{Lease: time.Second, CacheRAM: 1, PollInterval: poll}
		d := w.Open(o)
		d.MustWrite(Rows{"a": "0", "b": "0"}, nil)
		p := w.Process(o)
		p.Link.At(Gets(Slots), func() { time.Sleep(rand.N(50 * time.Millisecond)) })
		if !pinned {
			readOnly(p)
		}
		r := p.Follow()
		watched := Start(func() error {
			for highest := 0; highest < 500; time.Sleep(7 * time.Millisecond) {
				got, err := TryScan(w.Ctx, r, all, false)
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
			d.MustWrite(Rows{"a": strconv.Itoa(i), "b": strconv.Itoa(i)}, nil)
			if i%100 == 0 {
				d.Kill()
				d = w.Open(o)
			}
			if i%20 == 0 {
				d.MustFlush()
				w.Collect()
			}
		}
		d.MustWrite(Rows{"a": "500", "b": "500"}, nil)
		w.TakesAtMost(2*poll, func() { w.OK(watched()) })
		w.Expect(r.Stats().Failures == 0, "the reader reported: %s", r.Stats().LastFailure)
	})
}

func TestReaderWithoutItsPinExpiresAndRecovers(t *testing.T) {
	Variants(t, map[string]func(p *Process){
		"cut off past its lease": func(p *Process) { p.Link.SetFaults(storetest.Faults{Outage: true}) },
		"frozen past its lease":  func(p *Process) { p.Link.Freeze() },
		"read-only":              nil,
	}, func(w *World, cut func(p *Process)) {
		d, old, fresh := w.Open(tiny), Numbered(1000, "old", 200), Numbered(1000, "new", 200)
		d.MustLoad(old)
		p := w.Process(uncached)
		if cut == nil {
			readOnly(p)
		}
		r := p.Follow()
		w.Expect(r.Pinned() == (cut != nil), "Pinned is %v", r.Pinned())
		finish := w.BegunScan(r)
		snapshot, err := r.Snapshot(nil)
		w.OK(err)
		if cut != nil {
			cut(p)
		}

		d.MustLoad(fresh)
		d.MustCompact(full)
		Pass(pinsMove)
		w.Expect(w.Collect().Tables > 0, "GC deleted nothing")
		p.Link.SetFaults(storetest.Faults{})
		p.Link.Thaw()

		got, err := finish()
		w.Fails(err, db.ErrExpired)
		w.Same(old.With(got), old)
		w.Fails(Failure(snapshot.Get(w.Ctx, []byte(Key(900)))), db.ErrExpired)
		w.Expect(w.Get(r, Key(900)) == fresh[Key(900)], "a new read is stale")
		w.Holds(r, fresh)
		if cut == nil {
			w.Fails(Failure(r.Promote(w.Ctx, nil)), db.ErrInvalid)
			w.OK(d.Sync(w.Ctx))
			return
		}

		// It has pinned afresh, so its next scan is safe.
		Pass(pinsMove)
		finish = w.BegunScan(r)
		d.MustCompact(full)
		Pass(pinsMove)
		w.Collect()
		got, err = finish()
		w.OK(err)
		w.Same(got, fresh)
	})
}

func TestReaderSeesAWriteWithinAPollAndTwoGets(t *testing.T) {
	Story(t, func(w *World) {
		d, r := w.Process(defaults).Slowed(RoundTrip).Open(), w.Process(defaults).Slowed(RoundTrip).Follow()
		for i := range 50 {
			Pass(time.Duration(i) * 307 * time.Millisecond) // lands at every phase of the poll
			seq := d.MustWrite(Rows{"k": Key(i)}, nil)
			w.TakesAtMost(readerPoll+2*RoundTrip, func() {
				for r.Stats().Durable < seq {
					Pass(RoundTrip / 5)
				}
			})
			w.Expect(w.Get(r, "k") == Key(i), "write %d is not shown", i)
		}
		seq := d.MustWrite(Rows{"k": "awaited"}, nil)
		w.TakesAtMost(6*RoundTrip, func() { w.OK(r.WaitDurable(w.Ctx, seq)) })
		w.Holds(r, Rows{"k": "awaited"})
	})
}

func TestReadersCostTheWriterNothing(t *testing.T) {
	Lengthy(t)
	// GC reads every pin, so that is counted apart; it can run in another process.
	cost := func(readers int) (requests, pinReads int) {
		Story(t, func(w *World) {
			d := w.Open(defaults)
			var edits []func() int
			for range readers {
				p := w.Process(defaults)
				edits = append(edits, p.Link.Count(func(e storetest.Event) bool { return Changes(Anything)(e) && !Changes(Pins)(e) }))
				p.Follow()
			}
			readPins := d.Link.Count(Gets(Pins))
			for i := range 600 {
				d.MustPut(Key(i), "1")
				Pass(time.Second)
			}
			requests, pinReads = d.Link.Requests()-readPins(), readPins()
			for _, edit := range edits {
				w.Expect(edit() == 0, "a reader wrote something other than its pin")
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
	Variants(t, map[string]func(old *Writer){
		"after Release": func(old *Writer) {
			uploads := old.Link.Count(Puts(Tables))
			old.World.TakesAtMost(8*RoundTrip, func() { old.World.OK(old.Release(old.World.Ctx)) })
			old.World.Expect(uploads() == 0, "Release flushed")
		},
		"from a live writer": func(*Writer) {},
	}, func(w *World, handOver func(old *Writer)) {
		old, want := w.Process(defaults).Slowed(RoundTrip).Open(), Numbered(2000, "v", 200)
		old.MustLoad(want)
		r := w.Process(defaults).Slowed(RoundTrip).Follow()
		misses := func(view db.Readable) int {
			fetched := r.Link.Count(Gets(Tables))
			for i := 0; i < len(want); i += 20 {
				w.Get(view, Key(i))
			}
			return fetched()
		}
		cold := misses(r)
		misses(r)
		acknowledged := keepWriting(old, 8, "load")
		Pass(3 * time.Second)

		var successor *Writer
		began := time.Now()
		w.TakesAtMost(time.Second, func() {
			handOver(old)
			d, err := r.Promote(w.Ctx, nil)
			w.OK(err)
			r.AtExit(d.Close)
			successor = &Writer{DB: d, Process: r.Process}
			successor.MustPut("first", "1")
		})
		w.Logf("writes paused for at most %v", time.Since(began))
		warm := misses(successor)
		w.Expect(cold >= 10 && warm <= cold/10, "%d reads missed when cold, and %d after the promotion", cold, warm)
		includes(w, successor, acknowledged())
		w.Expect(w.Get(r, "first") == "1", "the reader's reads do not go on")
	})
}

func TestPromotionThatFailsLeavesAReader(t *testing.T) {
	Variants(t, map[string]func(r *Reader) error{
		"it is refused": func(r *Reader) error { return Failure(r.Promote(r.World.Ctx, nil)) },
		"it is cancelled": func(r *Reader) error {
			ctx, cancel := context.WithCancel(r.World.Ctx)
			r.Link.At(Gets(Pins), cancel)
			return Failure(r.Promote(ctx, nil))
		},
	}, func(w *World, promote func(r *Reader) error) {
		d, r := w.Open(defaults), w.Follow(db.Options{RefuseLiveWriter: true})
		w.Expect(promote(r) != nil, "the promotion succeeded")
		w.OK(r.WaitDurable(w.Ctx, d.MustWrite(Rows{"a": "1"}, nil)))
		w.Holds(r, Rows{"a": "1"})
	})
}

func TestPromotionWhoseSwapLandedUnseenCanBeFollowed(t *testing.T) {
	polite := db.Options{RefuseLiveWriter: true}
	retry := func(o *db.PromoteOptions) func(r *Reader) *Writer {
		return func(r *Reader) *Writer {
			d, err := r.Promote(r.World.Ctx, o)
			r.World.OK(err)
			r.AtExit(d.Close)
			return &Writer{DB: d, Process: r.Process}
		}
	}
	Variants(t, map[string]func(r *Reader) *Writer{
		"by a second try":               retry(nil),
		"by one that spares the living": retry(&db.PromoteOptions{RefuseLiveWriter: true}),
		"by another process":            func(r *Reader) *Writer { Pass(time.Minute); return r.World.Open(polite) },
	}, func(w *World, next func(r *Reader) *Writer) {
		w.Open(defaults).MustPut("a", "1")
		r := w.Follow(defaults)
		reply := r.Link.Hold(Puts(Manifest).Replies())
		w.Fails(Failure(r.Promote(w.Within(time.Second), nil)), errDeadline)
		reply.Release()
		w.OK(r.Sync(w.Ctx))

		d := next(r)
		w.Fails(Failure(w.Process(polite).TryOpen()), db.ErrConflict, "live writer")
		d.MustPut("b", "2")
		d.Kill()
		w.Holds(w.Open(defaults), Rows{"a": "1", "b": "2"})
	})
}

func TestReaderThatCannotKeepUpStillOpensAndSyncs(t *testing.T) {
	Variants(t, map[string]func(p *Process){
		"the writer flushes within its round trip": func(p *Process) { p.Slowed(10 * RoundTrip) },
		"the writer fills slots faster than it reads them": func(p *Process) {
			wire := make(chan struct{}, 1)
			p.Link.At(Gets(Slots), func() {
				wire <- struct{}{}
				time.Sleep(RoundTrip)
				<-wire
			})
		},
	}, func(w *World, hamper func(p *Process)) {
		d := w.Process(db.Options{MemtableSize: 16 << 10, MaxPutsPerSecond: 200}).Slowed(5 * time.Millisecond).Open()
		acknowledged := keepWriting(d, 4, "load")
		Pass(time.Second)
		p := w.Process(db.Options{Memory: 16 << 10})
		hamper(p)

		d.MustPut("k", "before the open")
		r, err := db.OpenReader(w.Within(15*time.Second), w.URL, &p.Options)
		w.OK(err)
		p.AtExit(r.Close)
		w.Expect(w.Get(r, "k") == "before the open", "the reader opened too early")
		d.MustPut("k", "before the sync")
		w.OK(r.Sync(w.Within(15 * time.Second)))
		w.Expect(w.Get(r, "k") == "before the sync", "Sync returned too early")
		d.Kill()
		acknowledged()
	})
}

func TestReadThatJoinsADoomedFetchGetsItsOwnTry(t *testing.T) {
	Story(t, func(w *World) {
		w.Open(tiny).MustLoad(Rows{"k": "v"})
		r := w.Follow(defaults)
		r.Link.SetFaults(storetest.Faults{Outage: true})
		get := func() error { return Failure(r.Get(w.Ctx, []byte("k"))) }
		early := Start(get)
		Pass(5 * time.Second)
		late := Start(get)
		w.Fails(early(), db.ErrUnavailable)
		r.Link.SetFaults(storetest.Faults{})
		w.OK(late())
	})
}
