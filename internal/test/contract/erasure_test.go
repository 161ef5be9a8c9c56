package contract

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// unhurried polls so seldom that days pass quickly, and stores values as they are.
var unhurried = db.Options{MemtableSize: 256 << 10, NoCompression: true, PollInterval: 10 * time.Minute, Lease: 6 * time.Hour}

// forWeeks lifts the world's deadline.
func forWeeks(w *World) { w.Ctx = w.Context() }

// tenants returns the rows of 100 tenants. Those of tenant 42 say "SECRET".
func tenants(each, size int) (all, secret Rows) {
	all, secret = Rows{}, Rows{}
	for i := range 100 * each {
		k := fmt.Sprintf("tenant/%02d/%04d", i/each, i)
		all[k] = Noise(k, size)
		if i/each == 42 {
			all[k] = "SECRET" + all[k]
			secret[k] = all[k]
		}
	}
	return all, secret
}

var tenant42 = db.Prefix([]byte("tenant/42/"))

// secretsIn returns the objects in which a secret is stored.
func secretsIn(w *World) (names []string) {
	for name, data := range w.Contents() {
		if strings.Contains(data, "SECRET") {
			names = append(names, name)
		}
	}
	return names
}

// A removal takes the secret rows out of want, and out of the database within a minute.
type removal func(d *Writer, want, secret Rows)

func removing(fill func(b *db.Batch, want Rows, key, value string)) removal {
	return func(d *Writer, want, secret Rows) {
		var b db.Batch
		for k, v := range secret {
			delete(want, k)
			fill(&b, want, k, v)
		}
		d.World.OK(Failure(d.Write(d.World.Ctx, &b, nil)))
		Pass(time.Minute)
	}
}

var removals = map[string]removal{
	"deleted":          removing(func(b *db.Batch, _ Rows, k, _ string) { b.Delete([]byte(k)) }),
	"deleted by range": removing(func(b *db.Batch, _ Rows, _, _ string) { b.DeleteRange(tenant42) }),
	"expired":          removing(func(b *db.Batch, _ Rows, k, v string) { b.PutExpiring([]byte(k), []byte(v), db.TTL(30*time.Second)) }),
	"overwritten": removing(func(b *db.Batch, want Rows, k, _ string) {
		want[k] = "blank"
		b.Put([]byte(k), []byte("blank"))
	}),
}

func TestErasure(t *testing.T) {
	Variants(t, removals, func(w *World, remove removal) {
		forWeeks(w)
		d := w.Open(unhurried)
		want, secret := tenants(20, 500)
		d.MustLoad(want)
		d.MustCompact(nil)
		remove(d, want, secret)
		before := d.Stats().CompactedBytes
		Pass(7*day - time.Minute)
		w.SameList(secretsIn(w))
		w.Holds(d, want)
		rewritten := d.Stats().CompactedBytes - before
		w.Expect(rewritten < w.Stored(Tables)/5, "erasing a hundredth rewrote %d bytes of %d", rewritten, w.Stored(Tables))
	})
}

func TestErasureKeepsToAShorterTimeWhileWritesGoOn(t *testing.T) {
	Variants(t, removals, func(w *World, remove removal) {
		for _, standalone := range []bool{false, true} {
			w := w.Elsewhere()
			o := db.Options{MemtableSize: 256 << 10, NoCompression: true, EraseWithin: 10 * time.Minute, NoUpkeep: standalone}
			w.Open(o).MustClose()
			o.EraseWithin = 0 // it is remembered
			d := w.Open(o)
			if standalone {
				runCompactor(w.Process(o))
			}
			want, secret := tenants(20, 500)
			d.MustLoad(want)
			remove(d, want, secret)
			for i := range 9 * 60 / 4 {
				k := fmt.Sprintf("tenant/%02d/new", i%100)
				want[k] = Key(i)
				d.MustPut(k, Key(i))
				Pass(4 * time.Second)
			}
			w.SameList(secretsIn(w))
			w.Holds(d, want)
		}
	})
}

func TestErasureReachesLargeValues(t *testing.T) {
	Variants(t, removals, func(w *World, remove removal) {
		d := w.Open(db.Options{NoCompression: true, EraseWithin: 10 * time.Minute})
		want, secret := tenants(1, 70<<10)
		d.MustLoad(want)
		remove(d, want, secret)
		Pass(9 * time.Minute)
		w.SameList(secretsIn(w))
		w.Holds(d, want)
	})
}

func TestErasureReachesOneOperandAmongMany(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{NoCompression: true, EraseWithin: 10 * time.Minute, MergeOperator: db.Append()})
		var b db.Batch
		b.MergeExpiring([]byte("log"), []byte("SECRET"), db.TTL(time.Minute))
		b.Merge([]byte("log"), []byte(strings.Repeat("x", 1000)))
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))
		Pass(11 * time.Minute)
		w.SameList(secretsIn(w))
	})
}

func TestCompactingKeysErasesThemAtOnce(t *testing.T) {
	Variants(t, removals, func(w *World, remove removal) {
		for _, c := range []struct {
			each, size int
			standalone bool
		}{{20, 500, false}, {20, 500, true}, {1, 70 << 10, false}} {
			w := w.Elsewhere()
			d := w.Open(db.Options{MemtableSize: 256 << 10, NoCompression: true, NoUpkeep: true})
			want, secret := tenants(c.each, c.size)
			d.MustLoad(want)
			// A newer table has secrets too, and reaches far beyond them.
			d.MustLoad(secret.With(Rows{"a": "first", "z": "last"}))
			want["a"], want["z"] = "first", "last"
			remove(d, want, secret)
			d.MustLoad(Rows{"z": "last"}) // which tells other processes the writer's time
			put := d.Stats().CompactedBytes
			if c.standalone {
				o := w.Process(d.Options).CompactorOptions()
				o.Keys = &tenant42
				w.OK(Failure(compactor.RunOnce(w.Ctx, w.URL, o)))
			} else {
				d.MustCompact(&db.CompactOptions{Keys: &tenant42})
			}
			w.SameList(secretsIn(w))
			w.Holds(d, want)
			put = d.Stats().CompactedBytes - put
			w.Expect(put < w.Stored(Anything)/5, "erasing a hundredth rewrote %d bytes of %d", put, w.Stored(Anything))
			w.Fails(d.Compact(w.Ctx, &db.CompactOptions{Keys: &tenant42, Full: true}), db.ErrInvalid, "Keys")
		}
	})
}

func describe(w *World) db.Info {
	w.Helper()
	info, err := db.Describe(w.Ctx, w.URL, &w.Process(db.Options{}).Options)
	w.OK(err)
	return info
}

func TestDescribeNamesWhatHoldsOldBytes(t *testing.T) {
	Story(t, func(w *World) {
		w.Base.NoCompression, w.Base.Retention = true, time.Hour
		d := w.Named("p").Open(w.Base)
		want, secret := tenants(2, 100)
		w.OK(Failure(d.Write(w.Ctx, want.Batch(), nil)))
		d.MustFlush()
		w.Checkpoint("p", "nightly")
		w.OK(db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", ""), w.Options()))
		snapshot, err := d.World.Follow(w.Base).Snapshot(nil)
		w.OK(err)
		removals["deleted"](d, want, secret)
		d.MustCompact(&db.CompactOptions{Keys: &tenant42})
		Pass(time.Minute)
		var kinds []string
		for _, hold := range w.Describe("p").Holds {
			w.Expect(hold.Bytes > 0 || hold.Kind == "history" && hold.WAL, "%+v holds nothing", hold)
			kinds = append(kinds, hold.Kind)
		}
		w.SameList(kinds, "history", "checkpoint", "clone", "reader")

		snapshot.Close()
		w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("p"), "nightly", w.Options()))
		w.OK(db.Destroy(w.Ctx, w.URLOf("c"), w.Options()))
		Pass(time.Hour)
		d.MustCompact(&db.CompactOptions{Keys: &tenant42})
		w.Expect(len(w.Describe("p").Holds) == 0, "still held: %+v", w.Describe("p").Holds)
		w.SameList(secretsIn(w))
	})
}

// Large rows lie among many small ones, so no average says how much dies with them.
func TestDeadBytesAreCountedAndFreedWhateverTheSizeOfRows(t *testing.T) {
	Variants(t, map[string]func(b *db.Batch, key []byte){
		"deleted":          func(b *db.Batch, key []byte) { b.Delete(key) },
		"deleted by range": func(b *db.Batch, key []byte) { b.DeleteRange(db.Prefix(key)) },
		"emptied":          func(b *db.Batch, key []byte) { b.Put(key, nil) },
		"expired":          nil,
	}, func(w *World, kill func(*db.Batch, []byte)) {
		for _, size := range []int{32 << 10, 128 << 10} {
			w := w.Elsewhere()
			o := db.Options{NoUpkeep: true}
			d, large := w.Open(o), Rows{}
			var b db.Batch
			for i := range 4000 {
				b.PutExpiring([]byte(Key(i)), []byte(Noise(Key(i), 40)), db.TTL(1000*day))
				if k, life := Key(i)+"/file", db.Never(); i%100 == 0 {
					if kill == nil {
						life = db.TTL(time.Minute)
					}
					large[k] = Noise(k, size)
					b.PutExpiring([]byte(k), []byte(large[k]), life)
				}
			}
			w.OK(Failure(d.Write(w.Ctx, &b, nil)))
			d = d.Reopen()
			w.Expect(describe(w).DeadBytes == 0, "nothing is dead yet, but Describe says %d", describe(w).DeadBytes)
			b.Reset()
			for k := range maps.Keys(large) {
				if kill != nil {
					kill(&b, []byte(k))
				}
			}
			w.OK(Failure(d.Write(w.Ctx, &b, nil)))
			d.MustClose()
			Pass(2 * time.Minute)
			dead, said := int64(len(large)*size), describe(w).DeadBytes
			w.Expect(dead*9/10 < said && said < dead*12/10, "%d bytes are dead, and Describe says %d", dead, said)

			w.Open(db.Options{})
			Pass(5 * time.Minute)
			const live = 4000 * (40 + 16)
			w.Expect(w.Stored(Anything) < live*13/10, "the store holds %d bytes for %d", w.Stored(Anything), live)
			w.Expect(describe(w).DeadBytes == 0, "nothing is dead now, but Describe says %d", describe(w).DeadBytes)
		}
	})
}

func TestFirstRowAfterManyDeletesTakesNoMoreRequests(t *testing.T) {
	Story(t, func(w *World) {
		d, jobs := w.Open(db.Options{MemtableSize: 4 << 20}), Rows{}
		for i := range 5010 {
			jobs["job/"+Key(i)] = Noise(Key(i), 40)
		}
		d.MustLoad(jobs.With(Numbered(50_000, "", 100)))
		coldRequests := func() int {
			Pass(5 * time.Minute)
			p := w.Process(db.Options{})
			reader, gets := p.Follow(), p.Link.Count(Gets(Tables))
			front(w, reader, false)
			return gets()
		}
		before, stored := coldRequests(), d.Stats()
		var b db.Batch
		for _, k := range jobs.Keys()[:5000] {
			b.Delete([]byte(k))
		}
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))
		after := coldRequests()
		w.Expect(after <= before, "reading the first job takes %d requests, and took %d before the deletes", after, before)
		rewritten := d.Stats().CompactedBytes - stored.CompactedBytes
		w.Expect(rewritten < stored.TableBytes/3, "that took rewriting %d bytes of %d", rewritten, stored.TableBytes)
	})
}

func TestScanThatTripsOverDeadRowsHasThemCompacted(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{})
		d.MustLoad(Numbered(12_000, "", 1000))
		var b db.Batch
		for i := range 1000 {
			b.Delete([]byte(Key(i)))
		}
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))
		Pass(time.Minute)
		w.Expect(d.Stats().Runs == 2, "so few deletes were compacted unasked")
		front(w, d, false)
		Pass(time.Minute)
		w.Expect(d.Stats().Runs == 1, "the deletes are still there")
	})
}
