package contract

import (
	"bytes"
	"context"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// A careless store changes the condition of each Put.
type careless struct {
	objstore.Store
	weaken func(ctx context.Context, name string, c objstore.Condition) objstore.Condition
}

func (s careless) Put(ctx context.Context, name string, data []byte, c objstore.Condition) (objstore.Version, error) {
	return s.Store.Put(ctx, name, data, s.weaken(ctx, name, c))
}

func TestStoreThatIgnoresAConditionIsRefused(t *testing.T) {
	Variants(t, map[string]func(c objstore.Condition) objstore.Condition{
		"If-None-Match": func(c objstore.Condition) objstore.Condition { c.Absent = false; return c },
		"If-Match":      func(c objstore.Condition) objstore.Condition { c.Match = ""; return c },
	}, func(w *World, weaken func(objstore.Condition) objstore.Condition) {
		guarantee, sound := w.Name()[strings.LastIndex(w.Name(), "/")+1:], w.Elsewhere()
		w.Store = careless{w.Store, func(_ context.Context, _ string, c objstore.Condition) objstore.Condition { return weaken(c) }}
		w.Fails(Failure(w.Process(defaults).TryOpen()), db.ErrInvalid, guarantee)
		w.Fails(Failure(reaching(sound.Process(db.Options{WALStore: w.URL}), w.Store).TryOpen()), db.ErrInvalid, guarantee)
		w.Expect(len(w.Objects(Anything)) == 0, "left behind: %v", w.Objects(Anything))
	})
}

func TestRemovedManifestIsNotBroughtBack(t *testing.T) {
	Story(t, func(w *World) {
		sound := w.Store
		// Like MinIO, this store accepts If-Match on an object that does not exist.
		w.Store = careless{sound, func(ctx context.Context, name string, c objstore.Condition) objstore.Condition {
			if errors.Is(Failure(sound.Get(ctx, name, "")), objstore.ErrNotExist) {
				c.Match = ""
			}
			return c
		}}
		d := w.Open(defaults)
		d.MustPut("a", "1")
		w.Remove(Manifest)
		blames(w, d.Flush(w.Ctx), Manifest)
		blames(w, d.TryPut("b", "2"), Manifest)
		_ = d.Close(w.Ctx)
		w.Expect(len(w.Objects(Manifest)) == 0, "the manifest is back")
	})
}

func TestRacingWritesThatGetA409AreRetried(t *testing.T) {
	Story(t, func(w *World) {
		p, want := w.Process(tiny), Numbered(40, "v", 10)
		p.Link.SetFaults(storetest.Faults{Conflict: 0.3})
		d := p.Open()
		for k, v := range want {
			d.MustPut(k, v)
			d.MustFlush()
		}
		d.MustCompact(full)
		w.Expect(d.Stats().Requests.Retries > 20, "only %d retries", d.Stats().Requests.Retries)
		w.Holds(d.Reopen(), want)
	})
}

func TestContradictoryOptionsAreRefusedByName(t *testing.T) {
	budget, err := db.NewBudget(db.Limits{})
	if err != nil {
		t.Fatal(err)
	}
	cases := map[string]db.Options{
		"MemtableSize Memory":   {MemtableSize: 2 << 20, Memory: 1 << 20},
		"Memory Budget":         {Memory: 1 << 20, Budget: budget},
		"CacheDisk CacheDir":    {CacheDisk: 1 << 20},
		"NoWAL WALStore":        {NoWAL: true, WALStore: "mem://"},
		"MaxPutsPerSecond must": {MaxPutsPerSecond: math.NaN()},
		"BlockSize 64":          {BlockSize: 1 << 30},
	}
	for field := range reflect.TypeFor[db.Options]().Fields() {
		var o db.Options
		if v := reflect.ValueOf(&o).Elem().FieldByName(field.Name); (v.CanInt() || v.CanFloat()) && field.Name != "Retention" && field.Name != "DefaultTTL" {
			v.Set(reflect.ValueOf(-1).Convert(v.Type()))
			cases[field.Name] = o
		}
	}
	Story(t, func(w *World) {
		for words, o := range cases {
			w.Fails(Failure(w.Process(o).TryOpen()), db.ErrInvalid, strings.Fields(words)...)
		}
		w.Fails(Failure(db.NewBudget(db.Limits{Memory: -1})), db.ErrInvalid)
		w.Expect(len(w.Objects(Anything)) == 0, "left behind: %v", w.Objects(Anything))
	})
}

func TestExtremeOptionsStillWork(t *testing.T) {
	Lengthy(t)
	Variants(t, map[string]db.Options{
		"one byte of memory":        {Memory: 1},
		"a memtable as large as it": {Memory: 8 << 10, MemtableSize: 8 << 10},
		"a one-byte memtable":       {MemtableSize: 1},
		"one-byte blocks":           {Memory: 8 << 10, BlockSize: 1},
		"no WAL and no upkeep":      {Memory: 8 << 10, NoWAL: true, NoUpkeep: true},
		"the longest intervals":     {Memory: 8 << 10, FlushInterval: math.MaxInt64, PollInterval: math.MaxInt64, Lease: math.MaxInt64, Retention: math.MaxInt64},
		"the longest TTL":           {Memory: 8 << 10, DefaultTTL: math.MaxInt64},
		"the shortest intervals":    {Memory: 8 << 10, FlushInterval: 1, Lease: time.Second, MaxPutsPerSecond: math.Inf(1)},
	}, func(w *World, o db.Options) {
		d, want := w.Open(o), Numbered(80, "v", 1<<10)
		w.TakesAtMost(time.Minute, func() {
			for k, v := range want {
				d.MustWrite(Rows{k: v}, noWait)
			}
			w.Holds(d, want)
			w.Holds(d.Reopen(), want)
		})
	})
}

func TestLargeWALReplaysUnderAFarSmallerLimit(t *testing.T) {
	Story(t, func(w *World) {
		packable := strings.Repeat("packs well ", 50)
		d, want := w.Open(defaults), Numbered(100, packable, 10)
		d.MustLoad(want)
		for i := range Scaled(400) {
			batch := Rows{"late" + Key(i): packable + Noise(Key(i), 10<<10)}
			d.MustWrite(batch, nil)
			want = want.With(batch)
		}
		d.Kill()
		w.TakesAtMost(time.Minute, func() {
			d = w.Open(db.Options{Memory: 32 << 10, NoCompression: true, BlockSize: 512})
			d.MustPut("after", "1")
		})
		want["after"] = "1"
		w.Holds(d, want)
		w.Expect(d.Stats().Memory <= 32<<10, "writes hold %d bytes", d.Stats().Memory)
		d.MustCompact(full)
		w.Holds(w.Open(defaults), want)
	})
}

func TestLimitsOfKeysAndValues(t *testing.T) {
	Story(t, func(w *World) {
		d, huge := w.Open(db.Options{MergeOperator: db.Int64Add()}), make([]byte, db.MaxValueSize+1)
		for cause, row := range map[string]db.Row{
			"empty": {}, "key": {Key: huge[:db.MaxKeySize+1]}, "value": {Key: []byte("k"), Value: huge},
		} {
			var b db.Batch
			b.Put([]byte("innocent"), nil)
			b.Put(row.Key, row.Value)
			for _, err := range []error{
				d.Put(w.Ctx, row.Key, row.Value),
				d.Merge(w.Ctx, row.Key, row.Value),
				Failure(d.Write(w.Ctx, &b, nil)),
				Failure(d.PutIfAbsent(w.Ctx, row.Key, row.Value)),
				Failure(d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) { yield(row, nil) })),
				d.Update(w.Ctx, func(tx *db.Txn) error { return tx.Put(row.Key, row.Value) }),
			} {
				w.Fails(err, db.ErrInvalid, cause)
				w.Expect(len(err.Error()) < 500, "the error is %d bytes long", len(err.Error()))
			}
		}
		w.Fails(d.Merge(w.Ctx, []byte("n"), []byte("not a number")), db.ErrInvalid, "operand")
		w.Fails(d.PutExpiring(w.Ctx, []byte("k"), nil, db.TTL(-time.Second)), db.ErrInvalid, "TTL")
		w.Holds(d, Rows{})

		longest, largest := bytes.Repeat([]byte{0xff}, db.MaxKeySize), huge[:Scaled(db.MaxValueSize)]
		w.OK(d.Put(w.Ctx, longest, largest))
		d.Kill()
		got, err := w.Open(defaults).Reopen().Get(w.Ctx, longest)
		w.Expect(err == nil && bytes.Equal(got, largest), "got %d bytes and %v", len(got), err)
	})
}

func TestUseAfterClose(t *testing.T) {
	Story(t, func(w *World) {
		d, k := w.Open(defaults), []byte("k")
		d.MustLoad(Rows{"k": "1", "l": "2"})
		r, snapshot, tx, feed, finish := w.Follow(defaults), d.MustSnapshot(), d.MustBegin(nil), feed(w, d, 0), w.BegunScan(d)
		closed, ended := d.MustSnapshot(), d.MustBegin(nil)
		closed.Close()
		w.OK(errors.Join(tx.Put(k, nil), ended.Rollback(w.Ctx)))
		refuses := func(view db.Readable) {
			w.Helper()
			w.Fails(Failure(view.Get(w.Ctx, k)), db.ErrClosed)
			w.Fails(Failure(view.GetMany(w.Ctx, [][]byte{k}, nil)), db.ErrClosed)
			w.Fails(Failure(TryScan(w.Ctx, view, all, false)), db.ErrClosed)
			w.Fails(Failure(view.Estimate(w.Ctx, all)), db.ErrClosed)
		}
		refuses(closed)
		refuses(ended)
		w.Fails(ended.Put(k, nil), db.ErrClosed)

		for range 2 {
			w.OK(errors.Join(d.Close(w.Ctx), r.Close(w.Ctx)))
		}
		for _, view := range []db.Readable{d, r, snapshot, tx} {
			refuses(view)
		}
		for i, err := range []error{
			d.Err(), d.Put(w.Ctx, k, nil), d.Delete(w.Ctx, k), d.DeleteRange(w.Ctx, db.Everything()), Failure(d.Write(w.Ctx, nil, nil)),
			d.Flush(w.Ctx), d.Sync(w.Ctx), d.Compact(w.Ctx, nil), d.Preload(w.Ctx, all), Failure(d.Snapshot(nil)),
			Failure(d.Begin(w.Ctx, nil)), Failure(d.PutIfAbsent(w.Ctx, k, nil)), Failure(d.Feed(w.Ctx, 0)),
			Failure(d.Ingest(w.Ctx, Rows{"a": ""}.Sorted())), Failure(d.Checkpoint(w.Ctx, "late", 0)),
			r.Err(), r.Sync(w.Ctx), Failure(r.Promote(w.Ctx, nil)), r.WaitDurable(w.Ctx, 100),
			Failure(tx.Commit(w.Ctx)), Failure(feed.Next(w.Ctx)), Failure(finish()),
		} {
			if !errors.Is(err, db.ErrClosed) {
				w.Errorf("call %d gave %v", i, err)
			}
		}
		snapshot.Close()
		feed.Close()
		w.Expect(d.Stats().Memory == 0, "a closed writer holds memory")
		w.Holds(w.Open(defaults), Rows{"k": "1", "l": "2"})
	})
}

func TestOnlyOpenCreatesADatabase(t *testing.T) {
	Story(t, func(w *World) {
		p := w.Process(db.Options{MustExist: true})
		for _, err := range []error{
			Failure(p.TryOpen()), Failure(p.TryFollow()), p.CompactOnce(), Failure(p.TryCollect()), Failure(p.TryVerify()),
		} {
			w.Fails(err, db.ErrNoDatabase, w.URL)
		}
		w.Expect(len(w.Objects(Anything)) == 0, "left behind: %v", w.Objects(Anything))
	})
}

func TestBadURLSaysWhatIsWrong(t *testing.T) {
	Story(t, func(w *World) {
		for url, cause := range map[string]string{"": "empty", "tape://drive/x": `unknown scheme "tape"`, "s3:/bucket": "mistyped"} {
			w.Fails(Failure(db.Open(w.Ctx, url, nil)), db.ErrInvalid, cause)
			w.Fails(Failure(db.OpenReader(w.Ctx, url, nil)), db.ErrInvalid, cause)
		}
	})
}
