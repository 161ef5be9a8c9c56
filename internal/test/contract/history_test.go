package contract

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func openAt(p *Process, at db.Moment) (*db.Reader, error) {
	return db.OpenAt(p.World.Ctx, p.World.URL, at, &p.Options)
}

// heldAt demands that the database had exactly these rows at a moment.
func heldAt(p *Process, at db.Moment, want Rows) {
	w := p.World
	w.Helper()
	r, err := openAt(p, at)
	w.OK(err)
	defer r.Close(w.Ctx)
	w.Holds(r, want)
}

func mustRestore(d *Writer, at db.Moment, keys db.Range) db.Seq {
	d.World.Helper()
	seq, err := d.Restore(d.World.Ctx, at, keys)
	d.World.OK(err)
	return seq
}

// TestHistory is the promise that every commit within the retention can be read, cloned and
// restored, exactly.
func TestHistory(t *testing.T) {
	key := func(b byte) []byte { return bytes.Repeat([]byte{b}, 32) }
	keys := map[db.KeyID][]byte{"0": key(0), "1": key(1), "2": key(2)}
	Variants(t, map[string]func(w *World, life int, o *db.Options){
		"plain":        func(*World, int, *db.Options) {},
		"without WAL":  func(_ *World, life int, o *db.Options) { o.NoWAL = life != 1 },
		"WAL placed":   func(w *World, _ int, o *db.Options) { o.WALStore = w.URLOf("log") },
		"large values": func(_ *World, _ int, o *db.Options) { o.BlockSize = 16 },
		"keys rotated": func(_ *World, life int, o *db.Options) {
			o.Keyring = &db.Keyring{Current: db.KeyID(fmt.Sprint(life)), Keys: keys}
		},
	}, func(root *World, vary func(*World, int, *db.Options)) {
		UsePages(root, root.URL, 64)
		w := root.Named("db")
		type commit struct {
			seq  db.Seq
			time time.Time
			rows Rows
		}
		var commits []commit
		var d *Writer
		rows := Rows{}
		for life := range 3 {
			o := db.Options{Retention: time.Hour, MemtableSize: 8 << 10, CacheRAM: 1 << 20, NoUpkeep: true, PollInterval: time.Minute}
			vary(w, life, &o)
			d = w.Open(o) // which takes over from a writer with unflushed writes
			for i := range 8 {
				some := Numbered(3+7*i%11, fmt.Sprint(life, i), 400)
				batch := some.Batch()
				rows = rows.With(some)
				if i == 5 {
					batch.DeleteRange(Between(Key(0), Key(2)))
					delete(rows, Key(0))
					delete(rows, Key(1))
				}
				var seq db.Seq
				var err error
				if i == 3 {
					seq, err = d.Ingest(w.Ctx, some.Sorted())
					d.MustCompact(&db.CompactOptions{Full: true})
				} else {
					seq, err = d.Write(w.Ctx, batch, nil)
				}
				w.OK(err)
				commits = append(commits, commit{seq, time.Now(), rows})
				Pass(time.Second)
			}
			Pass(4 * time.Minute)
			d.MustWrite(rows, nil)
			w.Collect()
		}
		w.Expect(len(w.Objects(".chapter")) > 0, "no chapter has been archived")
		for i, c := range commits {
			heldAt(d.Process, db.AtSeq(c.seq), c.rows)
			heldAt(d.Process, db.AtTime(c.time), c.rows)
			if i%3 != 1 {
				continue
			}
			fork, o := root.Named(fmt.Sprint("fork", i)), d.Options
			o.WALStore = ""
			w.OK(db.Clone(w.Ctx, fork.URL, db.Source{URL: w.URL, At: db.AtSeq(c.seq)}, &o))
			r := fork.Follow(o)
			w.Holds(r, c.rows)
			w.OK(r.Close(w.Ctx))
			mustRestore(d, db.AtSeq(c.seq), db.Everything())
			w.Holds(d, c.rows)
			w.Collect()
		}
		// The restored tables outlive the chapters that had retired them.
		for range 3 {
			Pass(time.Hour)
			w.Collect()
		}
		w.Holds(w.Follow(d.Options), commits[len(commits)-2].rows)
		w.OK(Failure(d.TryVerify()))
		w.Fails(Failure(openAt(d.Process, db.AtSeq(commits[0].seq))), db.ErrExpired, "too long ago", "history reaches from write")
	})
}

func TestMomentsOutsideTheWindowAreRefusedWithIt(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{})
		w.Fails(Failure(openAt(d.Process, db.AtSeq(0))), db.ErrExpired, "keeps no history") // as in all of mem://
		d = w.Open(db.Options{Retention: time.Hour, NoWAL: true})
		first := d.MustWrite(Rows{"a": "1"}, &db.WriteOptions{NoWait: true})
		last := d.MustWrite(Rows{"a": "2"}, nil)
		window := fmt.Sprintf("to write %d, at 2000-", last)
		w.Fails(Failure(openAt(d.Process, db.AtSeq(last+1))), db.ErrInvalid, "future", window)
		w.Fails(Failure(openAt(d.Process, db.AtTime(time.Now().Add(time.Second)))), db.ErrInvalid, "future", window)
		w.Fails(Failure(openAt(d.Process, db.AtTime(time.Time{}))), db.ErrExpired, "too long ago", window)
		w.Fails(Failure(openAt(d.Process, db.AtSeq(first))), db.ErrInvalid, "bypassed the WAL together")
		w.Fails(Failure(d.Restore(w.Ctx, db.Moment{}, db.Everything())), db.ErrInvalid, "no moment")
		w.Fails(Failure(d.Restore(w.Ctx, db.AtSeq(last), db.Prefix(nil))), db.ErrInvalid, "Everything")
		heldAt(d.Process, db.AtSeq(first-1), Rows{})

		w.Open(db.Options{Retention: -1}).Reopen().MustPut("a", "3")
		w.Fails(Failure(openAt(d.Process, db.AtSeq(last))), db.ErrExpired, "keeps no history")
		w.Collect()
		w.SameList(w.Objects(".base"))
	})
}

func TestThePastExpiresByItsOwnTime(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{Retention: time.Hour})
		w.OK(d.PutExpiring(w.Ctx, []byte("a"), []byte("1"), db.TTL(time.Minute)))
		seq, then := d.Stats().Durable, time.Now()
		Pass(2 * time.Minute)
		d.MustCompact(&db.CompactOptions{Full: true})
		Pass(20 * time.Minute)
		heldAt(d.Process, db.AtSeq(seq), Rows{"a": "1"})
		heldAt(d.Process, db.AtTime(then.Add(59*time.Second)), Rows{"a": "1"})
		heldAt(d.Process, db.AtTime(then.Add(61*time.Second)), Rows{})
		mustRestore(d, db.AtSeq(seq), db.Everything())
		w.Lacks(d, "a")
	})
}

func TestReaderOfThePastOutlastsTheWindow(t *testing.T) {
	Story(t, func(w *World) {
		d, old := w.Open(db.Options{Retention: time.Hour, MemtableSize: 16 << 10}), Numbered(300, "old", 100)
		d.MustLoad(old)
		r, err := openAt(w.Process(db.Options{CacheRAM: 1}), db.AtTime(time.Now()))
		w.OK(err)
		defer r.Close(w.Ctx)
		d.MustLoad(Numbered(300, "new", 100))
		d.MustCompact(&db.CompactOptions{Full: true})
		Pass(3 * time.Hour)
		w.Holds(r, old)
	})
}

func TestRestoreIsSeenAsAnIngestAndCanBeUndone(t *testing.T) {
	Story(t, func(w *World) {
		d, old := w.Open(db.Options{Retention: time.Hour, MemtableSize: 16 << 10}), Numbered(300, "old", 100)
		d.MustLoad(old)
		moment, young := db.AtTime(time.Now()), Numbered(310, "new", 100)
		Pass(time.Second)
		d.MustLoad(young)
		r := w.Follow(db.Options{})
		w.Holds(d, young) // which fills the caches
		w.Holds(r, young)
		feed, err := r.Feed(w.Ctx, d.Stats().Durable)
		w.OK(err)
		defer feed.Close()
		inside, outside, snapshot := d.MustBegin(nil), d.MustBegin(nil), d.MustSnapshot()
		defer snapshot.Close()
		w.Get(inside, Key(200))
		w.Get(outside, Key(5))
		Pass(time.Minute)

		tables := d.Link.Count(Puts(".sst"))
		seq := mustRestore(d, moment, db.Range{Start: []byte(Key(100))})
		w.Expect(tables() == 0, "the restore wrote %d tables", tables())
		want := old.With(Numbered(100, "new", 100))
		w.Holds(d, want)
		w.OK(r.Sync(w.Ctx))
		w.Holds(r, want)
		w.Holds(snapshot, young)
		w.Fails(Failure(feed.Next(w.Ctx)), db.ErrExpired, fmt.Sprintf("writes %d to %d bypassed", seq, seq))
		w.OK(inside.Delete([]byte("x")))
		w.OK(outside.Delete([]byte("x")))
		w.Fails(Failure(inside.Commit(w.Ctx)), db.ErrConflict)
		w.OK(Failure(outside.Commit(w.Ctx)))

		mustRestore(d, db.AtSeq(seq-1), db.Everything())
		w.Holds(d, young)
	})
}

// wronged returns a closed database whose rows were deleted, and the moment before that.
func wronged(w *World) (Rows, db.Moment) {
	d, rows := w.Open(db.Options{Retention: time.Hour, MemtableSize: 16 << 10}), Numbered(200, "v", 100)
	d.MustLoad(rows)
	rows["logged"] = "only"
	at := db.AtSeq(d.MustWrite(Rows{"logged": "only"}, nil))
	w.OK(d.DeleteRange(w.Ctx, db.Everything()))
	d.MustCompact(&db.CompactOptions{Full: true})
	d.MustClose()
	return rows, at
}

func TestRestoreThatIsKilledIsDoneOrNotDone(t *testing.T) {
	outcomes := map[int]int{}
	AtEveryStep(t, func(w *World, victim *db.Options) {
		rows, at := wronged(w)
		d, err := db.Open(w.Ctx, w.URL, victim)
		if err == nil {
			_, err = d.Restore(w.Ctx, at, db.Everything())
			_ = d.Release(w.Within(time.Minute))
		}
		next := w.Open(db.Options{})
		w.Collect()
		found := w.Scan(next, db.Range{})
		outcomes[len(found)]++
		if len(found) == 0 && err != nil {
			mustRestore(next, at, db.Everything())
		}
		next.MustClose()
		for range 2 {
			Pass(2 * time.Hour)
			w.Collect()
		}
		w.Holds(w.Follow(db.Options{}), rows)
	})
	if len(outcomes) != 2 {
		t.Errorf("the numbers of rows after a kill were %v", outcomes)
	}
}

// TestRestoreAndGCSeeEachOther ends the moment's chapter at each request of a restore in turn.
func TestRestoreAndGCSeeEachOther(t *testing.T) {
	outcomes := map[bool]int{}
	for n, reached := 1, true; reached && !t.Failed(); n++ {
		Story(t, func(w *World) {
			UsePages(w, w.URL, 64)
			rows, at := wronged(w)
			Pass(10 * time.Minute)
			w.Collect()
			d := w.Open(db.Options{NoUpkeep: true, PollInterval: 24 * time.Hour, Lease: 24 * time.Hour})
			Pass(2 * time.Hour)
			reached = false
			d.Link.At(Asks(Anything, storetest.Get, storetest.Put).Nth(n), func() {
				if !reached {
					reached = true
					w.Collect()
				}
			})
			_, err := d.Restore(w.Ctx, at, db.Everything())
			during := reached
			reached = true
			outcomes[err == nil]++
			if err != nil {
				w.Fails(err, db.ErrExpired)
				rows = Rows{}
			}
			d.MustClose()
			w.Collect()
			w.Holds(w.Follow(db.Options{}), rows)
			w.Verify()
			reached = during
		})
	}
	if outcomes[true] < 2 || outcomes[false] < 2 {
		t.Errorf("restores that worked, and that were too late: %v", outcomes)
	}
}

func TestRestoreVoidsACompactionInFlight(t *testing.T) {
	Story(t, func(w *World) {
		d, old := w.Open(db.Options{Retention: time.Hour, NoUpkeep: true}), Numbered(50, "old", 100)
		d.MustLoad(old)
		at := db.AtSeq(d.Stats().Durable)
		d.MustLoad(Numbered(60, "new", 100))
		compactor := w.Process(db.Options{})
		compactor.Link.Once(Puts(".sst").Replies(), func() { mustRestore(d, at, db.Everything()) })
		w.OK(compactor.CompactAll())
		w.Holds(w.Follow(db.Options{}), old)
	})
}

func TestRestoreRefusesTablesWhoseKeyIsMissing(t *testing.T) {
	Story(t, func(w *World) {
		a, b := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)
		d := w.Open(db.Options{Retention: time.Hour, Keyring: &db.Keyring{Current: "a", Keys: map[db.KeyID][]byte{"a": a}}})
		d.MustLoad(Rows{"k": "1"})
		d = w.Open(db.Options{Keyring: &db.Keyring{Current: "b", Keys: map[db.KeyID][]byte{"a": a, "b": b}}})
		seq, err := d.Ingest(w.Ctx, Rows{"l": "2"}.Sorted())
		w.OK(err)
		d.MustCompact(&db.CompactOptions{Full: true})
		d = w.Open(db.Options{Keyring: &db.Keyring{Current: "b", Keys: map[db.KeyID][]byte{"b": b}}})
		w.Fails(Failure(d.Restore(w.Ctx, db.AtSeq(seq), db.Everything())), db.ErrInvalid, `"a"`)
		w.Holds(d, Rows{"k": "1", "l": "2"})
		info, err := db.Describe(w.Ctx, w.URL, &d.Options)
		w.OK(err)
		w.Expect(len(info.Encryption) == 2 && info.Encryption[1].History, "the keys in use are %+v", info.Encryption)
	})
}

func TestErasureFollowsTheEndOfHistory(t *testing.T) {
	Story(t, func(w *World) {
		const secret = "the secret that must go"
		stored := func() bool {
			for _, data := range w.Contents() {
				if strings.Contains(data, secret) {
					return true
				}
			}
			return false
		}
		UsePages(w, w.URL, 64)
		d := w.Open(db.Options{Retention: time.Hour, EraseWithin: 10 * time.Minute, NoCompression: true})
		d.MustLoad(Numbered(200, "v", 100).With(Rows{"k": secret, "large": secret + Noise("", 100<<10)}))
		at := db.AtSeq(d.Stats().Durable)
		for range 2 { // the second time, from tables that a restore has listed again
			mustRestore(d, at, db.Everything())
			w.OK(d.DeleteRange(w.Ctx, Between("k", "k\x00")))
			w.OK(d.Delete(w.Ctx, []byte("large")))
			Pass(15 * time.Minute)
		}
		info, err := db.Describe(w.Ctx, w.URL, &d.Options)
		w.OK(err)
		w.Expect(stored() && len(info.Holds) == 1 && info.Holds[0].Kind == "history" && info.Holds[0].Bytes > 0, "the holds are %+v", info.Holds)
		Pass(time.Until(info.Holds[0].Until) + 3*time.Minute)
		w.Expect(!stored(), "the secret has outlasted history")
	})
}

func TestHistoryEndsPastADamagedChapter(t *testing.T) {
	Story(t, func(w *World) {
		UsePages(w, w.URL, 64)
		d := w.Open(db.Options{Retention: time.Hour, PollInterval: time.Minute})
		for i := range 4 {
			d.MustLoad(Rows{"k": fmt.Sprint(i)})
			Pass(10 * time.Minute)
		}
		chapter := w.Objects(".chapter")[1]
		w.Damage(chapter)
		w.Fails(Failure(d.TryVerify()), db.ErrCorrupt, chapter)
		Pass(3 * time.Hour)
		w.Collect()
		w.Verify()
		w.Holds(d, Rows{"k": "3"})
		w.Expect(len(w.Objects(Tables)) == 2, "besides one table and one base, these are left: %v", w.Objects(Tables))
	})
}

// A disk is a store with the size and the free space of a folder.
type disk struct {
	*storetest.Capped
	size int64
}

func (d disk) Traits() objstore.Traits {
	traits := d.Capped.Traits()
	traits.Capacity = d.size
	return traits
}

func TestHistoryGivesWayOnADisk(t *testing.T) {
	const mebibyte = 1 << 20
	for name, c := range map[string]struct{ size, free, atMost int64 }{
		"beyond a tenth":  {20 * mebibyte, 20 * mebibyte, 3 * mebibyte},
		"when it is full": {math.MaxInt64, 3 * mebibyte, 3 * mebibyte},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := disk{storetest.WithCapacity(objstore.NewMemory(), c.free), c.size}
				w := NewWorld(t, store)
				d := w.Open(db.Options{Retention: 24 * time.Hour, MemtableSize: 64 << 10})
				for i := range 150 {
					d.MustLoad(Numbered(30, fmt.Sprint(i), 1000))
					Pass(20 * time.Second)
				}
				window, err := db.History(w.Ctx, w.URL, &d.Options)
				w.OK(err)
				w.Expect(store.Used() <= c.atMost && window.First > 0, "%d bytes hold %+v", store.Used(), window)
				heldAt(d.Process, db.AtSeq(window.First), Numbered(30, fmt.Sprint(window.First-1), 1000))
			})
		})
	}
}
