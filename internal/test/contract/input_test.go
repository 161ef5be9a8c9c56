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
	variants(t, map[string]func(c objstore.Condition) objstore.Condition{
		"If-None-Match": func(c objstore.Condition) objstore.Condition { c.Absent = false; return c },
		"If-Match":      func(c objstore.Condition) objstore.Condition { c.Match = ""; return c },
	}, func(w *world, weaken func(objstore.Condition) objstore.Condition) {
		guarantee, sound := w.Name()[strings.LastIndex(w.Name(), "/")+1:], w.elsewhere()
		w.bucket = careless{w.bucket, func(_ context.Context, _ string, c objstore.Condition) objstore.Condition { return weaken(c) }}
		w.fails(failure(w.process(defaults).tryOpen()), db.ErrInvalid, guarantee)
		w.fails(failure(sound.process(db.Options{WALStore: w.url}).reaching(w.bucket).tryOpen()), db.ErrInvalid, guarantee)
		w.expect(len(w.objects(anything)) == 0, "left behind: %v", w.objects(anything))
	})
}

func TestRemovedManifestIsNotBroughtBack(t *testing.T) {
	story(t, func(w *world) {
		sound := w.bucket
		// Like MinIO, this store accepts If-Match on an object that does not exist.
		w.bucket = careless{sound, func(ctx context.Context, name string, c objstore.Condition) objstore.Condition {
			if errors.Is(failure(sound.Get(ctx, name, "")), objstore.ErrNotExist) {
				c.Match = ""
			}
			return c
		}}
		d := w.open(defaults)
		d.put("a", "1")
		w.remove(manifest)
		w.blames(d.Flush(w.ctx), manifest)
		w.blames(d.tryPut("b", "2"), manifest)
		_ = d.Close(w.ctx)
		w.expect(len(w.objects(manifest)) == 0, "the manifest is back")
	})
}

func TestRacingWritesThatGetA409AreRetried(t *testing.T) {
	story(t, func(w *world) {
		p, want := w.process(tiny), numbered(40, "v", 10)
		p.link.SetFaults(storetest.Faults{Conflict: 0.3})
		d := p.open()
		for k, v := range want {
			d.put(k, v)
			d.flush()
		}
		d.compact(full)
		w.expect(d.Stats().Requests.Retries > 20, "only %d retries", d.Stats().Requests.Retries)
		w.holds(d.reopen(), want)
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
		"NoWAL Retention":       {NoWAL: true, Retention: time.Hour},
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
	story(t, func(w *world) {
		for words, o := range cases {
			w.fails(failure(w.process(o).tryOpen()), db.ErrInvalid, strings.Fields(words)...)
		}
		w.fails(failure(db.NewBudget(db.Limits{Memory: -1})), db.ErrInvalid)
		w.expect(len(w.objects(anything)) == 0, "left behind: %v", w.objects(anything))
	})
}

func TestExtremeOptionsStillWork(t *testing.T) {
	lengthy(t)
	variants(t, map[string]db.Options{
		"one byte of memory":        {Memory: 1},
		"a memtable as large as it": {Memory: 8 << 10, MemtableSize: 8 << 10},
		"a one-byte memtable":       {MemtableSize: 1},
		"one-byte blocks":           {Memory: 8 << 10, BlockSize: 1},
		"no WAL and no upkeep":      {Memory: 8 << 10, NoWAL: true, NoUpkeep: true},
		"the longest intervals":     {Memory: 8 << 10, FlushInterval: math.MaxInt64, PollInterval: math.MaxInt64, Lease: math.MaxInt64, Retention: math.MaxInt64},
		"the longest TTL":           {Memory: 8 << 10, DefaultTTL: math.MaxInt64},
		"the shortest intervals":    {Memory: 8 << 10, FlushInterval: 1, Lease: time.Second, MaxPutsPerSecond: math.Inf(1)},
	}, func(w *world, o db.Options) {
		d, want := w.open(o), numbered(80, "v", 1<<10)
		w.takesAtMost(time.Minute, func() {
			for k, v := range want {
				d.write(rows{k: v}, noWait)
			}
			w.holds(d, want)
			w.holds(d.reopen(), want)
		})
	})
}

func TestLargeWALReplaysUnderAFarSmallerLimit(t *testing.T) {
	story(t, func(w *world) {
		packable := strings.Repeat("packs well ", 50)
		d, want := w.open(defaults), numbered(100, packable, 10)
		d.load(want)
		for i := range scaled(400) {
			batch := rows{"late" + key(i): packable + noise(key(i), 10<<10)}
			d.write(batch, nil)
			want = want.with(batch)
		}
		d.kill()
		w.takesAtMost(time.Minute, func() {
			d = w.open(db.Options{Memory: 32 << 10, NoCompression: true, BlockSize: 512})
			d.put("after", "1")
		})
		want["after"] = "1"
		w.holds(d, want)
		w.expect(d.Stats().Memory <= 32<<10, "writes hold %d bytes", d.Stats().Memory)
		d.compact(full)
		w.holds(w.open(defaults), want)
	})
}

func TestLimitsOfKeysAndValues(t *testing.T) {
	story(t, func(w *world) {
		d, huge := w.open(db.Options{MergeOperator: db.Int64Add()}), make([]byte, db.MaxValueSize+1)
		for cause, row := range map[string]db.Row{
			"empty": {}, "key": {Key: huge[:db.MaxKeySize+1]}, "value": {Key: []byte("k"), Value: huge},
		} {
			var b db.Batch
			b.Put([]byte("innocent"), nil)
			b.Put(row.Key, row.Value)
			for _, err := range []error{
				d.Put(w.ctx, row.Key, row.Value),
				d.Merge(w.ctx, row.Key, row.Value),
				failure(d.Write(w.ctx, &b, nil)),
				failure(d.PutIfAbsent(w.ctx, row.Key, row.Value)),
				failure(d.Ingest(w.ctx, func(yield func(db.Row, error) bool) { yield(row, nil) })),
				d.Update(w.ctx, func(tx *db.Txn) error { return tx.Put(row.Key, row.Value) }),
			} {
				w.fails(err, db.ErrInvalid, cause)
				w.expect(len(err.Error()) < 500, "the error is %d bytes long", len(err.Error()))
			}
		}
		w.fails(d.Merge(w.ctx, []byte("n"), []byte("not a number")), db.ErrInvalid, "operand")
		w.fails(d.PutExpiring(w.ctx, []byte("k"), nil, db.TTL(-time.Second)), db.ErrInvalid, "TTL")
		w.holds(d, rows{})

		longest, largest := bytes.Repeat([]byte{0xff}, db.MaxKeySize), huge[:scaled(db.MaxValueSize)]
		w.ok(d.Put(w.ctx, longest, largest))
		d.kill()
		got, err := w.open(defaults).reopen().Get(w.ctx, longest)
		w.expect(err == nil && bytes.Equal(got, largest), "got %d bytes and %v", len(got), err)
	})
}

func TestUseAfterClose(t *testing.T) {
	story(t, func(w *world) {
		d, k := w.open(defaults), []byte("k")
		d.load(rows{"k": "1", "l": "2"})
		r, snapshot, tx, feed, finish := w.follow(defaults), d.snapshot(), d.begin(nil), w.feed(d, 0), w.begunScan(d)
		closed, ended := d.snapshot(), d.begin(nil)
		closed.Close()
		w.ok(errors.Join(tx.Put(k, nil), ended.Rollback(w.ctx)))
		refuses := func(view db.Readable) {
			w.Helper()
			w.fails(failure(view.Get(w.ctx, k)), db.ErrClosed)
			w.fails(failure(view.GetMany(w.ctx, [][]byte{k}, nil)), db.ErrClosed)
			w.fails(failure(tryScan(w.ctx, view, all, false)), db.ErrClosed)
			w.fails(failure(view.Estimate(w.ctx, all)), db.ErrClosed)
		}
		refuses(closed)
		refuses(ended)
		w.fails(ended.Put(k, nil), db.ErrClosed)

		for range 2 {
			w.ok(errors.Join(d.Close(w.ctx), r.Close(w.ctx)))
		}
		for _, view := range []db.Readable{d, r, snapshot, tx} {
			refuses(view)
		}
		for i, err := range []error{
			d.Err(), d.Put(w.ctx, k, nil), d.Delete(w.ctx, k), d.DeleteRange(w.ctx, db.Everything()), failure(d.Write(w.ctx, nil, nil)),
			d.Flush(w.ctx), d.Sync(w.ctx), d.Compact(w.ctx, nil), d.Preload(w.ctx, all), failure(d.Snapshot(nil)),
			failure(d.Begin(w.ctx, nil)), failure(d.PutIfAbsent(w.ctx, k, nil)), failure(d.Feed(w.ctx, 0)),
			failure(d.Ingest(w.ctx, rows{"a": ""}.sorted())), failure(d.Checkpoint(w.ctx, "late", 0)),
			r.Err(), r.Sync(w.ctx), failure(r.Promote(w.ctx, nil)), r.WaitDurable(w.ctx, 100),
			failure(tx.Commit(w.ctx)), failure(feed.Next(w.ctx)), failure(finish()),
		} {
			if !errors.Is(err, db.ErrClosed) {
				w.Errorf("call %d gave %v", i, err)
			}
		}
		snapshot.Close()
		feed.Close()
		w.expect(d.Stats().Memory == 0, "a closed writer holds memory")
		w.holds(w.open(defaults), rows{"k": "1", "l": "2"})
	})
}

func TestOnlyOpenCreatesADatabase(t *testing.T) {
	story(t, func(w *world) {
		p := w.process(db.Options{MustExist: true})
		for _, err := range []error{
			failure(p.tryOpen()), failure(p.tryFollow()), p.compactOnce(), failure(p.tryCollect()), failure(p.tryVerify()),
		} {
			w.fails(err, db.ErrNoDatabase, w.url)
		}
		w.expect(len(w.objects(anything)) == 0, "left behind: %v", w.objects(anything))
	})
}

func TestBadURLSaysWhatIsWrong(t *testing.T) {
	story(t, func(w *world) {
		for url, cause := range map[string]string{"": "empty", "tape://drive/x": `unknown scheme "tape"`, "s3:/bucket": "mistyped"} {
			w.fails(failure(db.Open(w.ctx, url, nil)), db.ErrInvalid, cause)
			w.fails(failure(db.OpenReader(w.ctx, url, nil)), db.ErrInvalid, cause)
		}
	})
}
