package contract

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// front returns the first key that a scan of everything meets, or "".
func front(w *World, r db.Readable, reverse bool) string {
	w.Helper()
	for row, err := range r.Scan(w.Ctx, db.Range{}, &db.ScanOptions{Reverse: reverse}) {
		w.OK(err)
		return string(row.Key)
	}
	return ""
}

// waysToDie are the ways to remove a row, each of which has taken effect a millisecond later.
var waysToDie = map[string]func(b *db.Batch, key string){
	"deleted":          func(b *db.Batch, key string) { b.Delete([]byte(key)) },
	"deleted by range": func(b *db.Batch, key string) { b.DeleteRange(db.Prefix([]byte(key))) },
	"expired":          func(b *db.Batch, key string) { b.PutExpiring([]byte(key), nil, db.TTL(time.Millisecond)) },
}

func (w *queue) write(fill func(b *db.Batch)) {
	w.Helper()
	var b db.Batch
	fill(&b)
	w.OK(Failure(w.d.Write(w.Ctx, &b, &db.WriteOptions{NoWait: true})))
	time.Sleep(time.Millisecond)
}

// A queue holds ten jobs, and is popped from one end of the keys.
type queue struct {
	*World
	d       *Writer
	kill    func(*db.Batch, string)
	reverse bool
	popped  int
}

func newQueue(w *World, kill func(*db.Batch, string), reverse bool) *queue {
	q := &queue{World: w, d: w.Open(db.Options{NoUpkeep: true}), kill: kill, reverse: reverse}
	for i := range 10 {
		q.d.MustPut(q.job(i), "job")
	}
	return q
}

func (w *queue) job(i int) string {
	if w.reverse {
		i = 900_000 - i
	}
	return Key(i)
}

// pop takes the first job, and adds one.
func (w *queue) pop(seenBy db.Readable) {
	w.Helper()
	w.Expect(front(w.World, seenBy, w.reverse) == w.job(w.popped), "pop %d found the wrong job", w.popped)
	w.write(func(b *db.Batch) {
		w.kill(b, w.job(w.popped))
		b.Put([]byte(w.job(w.popped+10)), []byte("job"))
	})
	w.popped++
}

// visits returns how many entries the scans of a handle look at during f.
func visits(handle interface{ Stats() db.Stats }, f func()) int64 {
	before := handle.Stats().Scanned
	f()
	return handle.Stats().Scanned - before
}

func TestPopCostsTheSameAtAnyAge(t *testing.T) {
	Variants(t, waysToDie, func(w *World, kill func(*db.Batch, string)) {
		for _, reverse := range []bool{false, true} {
			q := newQueue(w.Elsewhere(), kill, reverse)
			for round := range 8 {
				seen := visits(q.d, func() {
					for range 500 {
						q.pop(q.d)
					}
				})
				w.Expect(seen < 500*60, "in round %d (reverse: %v), a pop looks at %d entries", round, reverse, seen/500)
				if round%3 == 2 {
					q.d.MustFlush()
				}
			}
		}
	})
}

func TestEveryKindOfReadSkipsDeadRows(t *testing.T) {
	Variants(t, waysToDie, func(w *World, kill func(*db.Batch, string)) {
		q := newQueue(w, kill, false)
		for range 2000 {
			q.pop(q.d)
		}
		w.OK(q.d.Sync(w.Ctx))
		reader, snapshot, tx := w.Follow(db.Options{}), q.d.MustSnapshot(), q.d.MustBegin(nil)
		w.OK(tx.Put([]byte("z"), nil))
		cheap := func(name string, handle interface{ Stats() db.Stats }, r db.Readable) {
			seen := visits(handle, func() { w.Expect(front(w, r, false) == q.job(2000), "%s found the wrong job", name) })
			w.Expect(seen < 100, "%s looks at %d entries", name, seen)
		}
		front(w, reader, false)
		cheap("a reader", reader, reader)
		cheap("a transaction", q.d, tx)
		for range 2000 {
			q.pop(q.d)
		}
		front(w, snapshot, false)
		for range 10 {
			for range 100 {
				q.pop(q.d)
			}
			cheap("an old snapshot", q.d, snapshot)
		}
	})
}

func TestTransactionHasReadTheDeadRowsThatItSkipped(t *testing.T) {
	Story(t, func(w *World) {
		q := newQueue(w, waysToDie["deleted"], false)
		for range 200 {
			q.pop(q.d)
		}
		tx := q.d.MustBegin(nil)
		front(w, tx, false)
		w.OK(tx.Put([]byte("z"), nil))
		q.d.MustPut(q.job(50), "urgent")
		w.Fails(Failure(tx.Commit(w.Ctx)), db.ErrConflict)
	})
}

// Rows die in long stretches and come back one by one, in every way that there is.
func TestSkippingDeadRowsHidesNoRow(t *testing.T) {
	const keys = 600
	for seed := range uint64(Scaled(20)) {
		Story(t, func(w *World) {
			random, want := rand.New(rand.NewPCG(seed, 0)), Rows{}
			q := &queue{World: w, d: w.Open(db.Options{MergeOperator: db.Append(), BlockSize: 256, NoUpkeep: true})}
			reader, past := w.Follow(db.Options{PollInterval: time.Second}), map[db.Readable]Rows{}
			check := func(r db.Readable, want Rows) {
				low := random.IntN(keys) * random.IntN(2)
				bounds, within := Between(Key(low), Key(low+random.IntN(2*keys))), maps.Clone(want)
				maps.DeleteFunc(within, func(k, _ string) bool { return k < string(bounds.Start) || k >= string(bounds.End) })
				w.Same(w.Scan(r, bounds), within)
				w.Same(w.Scan(r, db.Range{}), want)
			}
			for step := range 200 {
				first, k := random.IntN(keys), Key(random.IntN(keys))
				switch choice := random.IntN(16); choice {
				case 0, 1, 2, 3:
					kill := waysToDie[[]string{"deleted", "deleted", "deleted by range", "expired"}[choice]]
					q.write(func(b *db.Batch) {
						for i := range random.IntN(200) {
							b.Put([]byte(Key(first+i)), nil)
							kill(b, Key(first+i))
							delete(want, Key(first+i))
						}
					})
				case 4, 5, 6, 7:
					want[k] = Key(step)
					q.write(func(b *db.Batch) { b.Put([]byte(k), []byte(want[k])) })
				case 8:
					want[k] += "+"
					q.write(func(b *db.Batch) { b.Merge([]byte(k), []byte("+")) })
				case 9:
					want[k] = "ingested"
					w.OK(Failure(q.d.Ingest(w.Ctx, Rows{k: want[k]}.Sorted())))
				case 10:
					q.d.MustFlush()
				case 11:
					past[q.d.MustSnapshot()] = maps.Clone(want)
				case 12, 13:
					tx, own := q.d.MustBegin(nil), want.With(Rows{k: "own"})
					for _, gone := range want.Keys()[:random.IntN(len(want)+1)] {
						w.OK(tx.Delete([]byte(gone)))
						delete(own, gone)
					}
					w.OK(tx.Put([]byte(k), []byte("own")))
					own[k] = "own"
					check(tx, own)
					w.OK(tx.Rollback(w.Ctx))
				case 14:
					Pass(2 * time.Second)
					check(reader, want)
				default:
					for snapshot, rows := range past {
						check(snapshot, rows)
					}
				}
				check(q.d, want)
			}
		})
	}
}
