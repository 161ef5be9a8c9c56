package read

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// A fixture is a tree, and stands in for the writer that fills it.
type fixture struct {
	*Tree
	t      *testing.T
	store  objstore.Store
	state  *manifest.State
	namer  *build.Namer
	last   kv.Seq
	upkeep *quota.Upkeep
}

// story runs a test in simulated time, on an empty tree whose merge operator appends.
func story(t *testing.T, tell func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, store: objstore.NewMemory(), state: manifest.New(), upkeep: quota.ForUpkeep(64 << 20)}
		f.namer, f.state.Settings.TableSize = build.NewNamer(f.state.ID, 1), 1<<20
		clock, limits := kv.NewClock(nil), table.NewLimits(quota.ForReads(64<<20), f.upkeep)
		clock.Calibrate(time.Now(), 0)
		f.Tree = NewTree(Config{
			Manifest: manifest.Open(f.store, nil, clock), Clock: clock,
			Hooks: hook.NewRegistry(hook.Set{Operator: hook.Append{}}, nil, nil),
			Tables: table.NewCache(
				func() *table.Limits { return limits },
				func(layout.ID) table.Env { return table.Env{Store: f.store, Limits: limits} },
				func(id layout.TableID) bool { return f.state.Lists(id) }),
		})
		defer f.Close()
		tell(t, f)
	})
}

func (f *fixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func op(verb batch.Verb, key, value string) batch.Op {
	return batch.Op{Verb: verb, Key: []byte(key), Value: []byte(value)}
}

func put(key, value string) batch.Op     { return op(batch.Put, key, value) }
func merge(key, operand string) batch.Op { return op(batch.Merge, key, operand) }

func brief(o batch.Op) batch.Op {
	o.Expiry = batch.TTL(time.Minute)
	return o
}

// push adds a memtable that holds one batch, which is not yet durable.
func (f *fixture) push(ops ...batch.Op) *memtable.Memtable {
	f.last++
	b := batch.Committed{Stamp: batch.Stamp{Seq: f.last, Time: f.clock.Now()}}
	for i := range ops {
		b.Ops = b.Ops.Append(&ops[i])
	}
	mem := memtable.New(hook.Append{})
	f.t.Cleanup(mem.Unref)
	mem.Apply(&b)
	f.Push(mem)
	return mem
}

// flush installs a state in which the oldest memtable has become a run.
func (f *fixture) flush(mem *memtable.Memtable) {
	f.t.Helper()
	builder := build.New(f.t.Context(), build.Options{
		Output: build.Output{Store: f.store, Tables: f.tables, Room: &f.upkeep.Uploads},
		Namer:  f.namer, Hooks: f.hooks.Current().Set, Settings: f.state.Settings, Uploads: 1,
	})
	defer builder.Release()
	f.ok(builder.AddMemtable(mem, nil))
	tables, err := builder.Finish()
	f.ok(err)
	f.install(func(state *manifest.State) {
		state.AddRun(tables)
		state.Flushed = mem.Last()
	})
}

func (f *fixture) install(edit func(*manifest.State)) {
	f.state = f.state.Clone()
	f.state.Version++
	edit(f.state)
	f.Install(f.state, true)
}

func (f *fixture) snapshot(durableOnly bool) *Snapshot {
	f.t.Helper()
	snap, err := f.Snapshot(durableOnly)
	f.ok(err)
	f.t.Cleanup(snap.Release)
	return &snap
}

// shows demands that every kind of read finds exactly these rows, given as "a=1 b=2".
func (f *fixture) shows(snap *Snapshot, want string) {
	f.t.Helper()
	ctx, keys := f.t.Context(), [][]byte{{'a'}, {'b'}, {'c'}, {'d'}, {'e'}}
	found := map[string][]string{"Get": nil, "GetMany": nil, "a scan": f.scan(snap, false), "a reverse scan": f.scan(snap, true)}
	slices.Reverse(found["a reverse scan"])
	values, err := snap.GetMany(ctx, keys, false)
	f.ok(err)
	for i, key := range keys {
		if values[i] != nil {
			found["GetMany"] = append(found["GetMany"], string(key)+"="+string(values[i]))
		}
		if row, err := snap.Get(ctx, nil, key, false); !errors.Is(err, kv.ErrNotFound) {
			f.ok(err)
			found["Get"] = append(found["Get"], string(key)+"="+string(row.Value))
		}
	}
	for read, rows := range found {
		if got := strings.Join(rows, " "); got != want {
			f.t.Errorf("%s finds %q, want %q", read, got, want)
		}
	}
}

func (f *fixture) scan(snap *Snapshot, reverse bool) (rows []string) {
	f.t.Helper()
	shared, err := snap.Share(nil)
	f.ok(err)
	scan := shared.Scan(f.t.Context(), table.IterOptions{Reverse: reverse}, false, nil)
	defer scan.Close()
	scan.Seek(nil)
	for e := scan.Next(); e != nil; e = scan.Next() {
		rows = append(rows, string(e.Key)+"="+string(e.Value))
	}
	f.ok(scan.Err())
	return rows
}

// Each case is read with all its layers in memory, and again after each flush.
func TestNewerLayersOverrideOlderOnesWhereverTheyLie(t *testing.T) {
	base := []batch.Op{put("a", "1"), put("b", "1"), put("c", "1"), put("d", "1")}
	for name, c := range map[string]struct {
		middle, top []batch.Op
		want        string
	}{
		"values": {
			[]batch.Op{put("a", "2"), put("b", "2")}, []batch.Op{put("b", "3"), put("e", "3")},
			"a=2 b=3 c=1 d=1 e=3"},
		"tombstones": {
			[]batch.Op{op(batch.Delete, "a", ""), op(batch.Delete, "b", "")}, []batch.Op{put("b", "3"), op(batch.Delete, "d", "")},
			"b=3 c=1"},
		"a range delete": {
			[]batch.Op{op(batch.DeleteRange, "a", "d"), put("b", "2")}, []batch.Op{put("c", "3")},
			"b=2 c=3 d=1"},
		"operands": {
			[]batch.Op{merge("a", "2"), op(batch.Delete, "b", ""), op(batch.DeleteRange, "c", "d")},
			[]batch.Op{merge("a", "3"), merge("b", "3"), merge("c", "3"), merge("e", "3")},
			"a=123 b=3 c=3 d=1 e=3"},
		"expired values and operands": {
			[]batch.Op{brief(put("a", "2")), brief(merge("b", "2")), brief(put("c", "2"))}, []batch.Op{merge("b", "3"), merge("c", "3")},
			"b=13 c=3 d=1"},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(_ *testing.T, f *fixture) {
				mems := []*memtable.Memtable{f.push(base...), f.push(c.middle...), f.push(c.top...)}
				f.Durable.Raise(f.last)
				time.Sleep(time.Minute)
				f.shows(f.snapshot(false), c.want)
				for _, mem := range mems {
					f.flush(mem)
					f.shows(f.snapshot(false), c.want)
				}
			})
		})
	}
}

func TestReadSeesOnlyWhatIsDurableOrShown(t *testing.T) {
	story(t, func(_ *testing.T, f *fixture) {
		f.Durable.Raise(f.push(put("a", "1")).Last())
		f.Show(f.push(put("b", "2")).Last())
		f.push(put("c", "3"))
		f.shows(f.snapshot(true), "a=1")
		f.shows(f.snapshot(false), "a=1 b=2")
	})
}

func TestSnapshotKeepsItsViewAndItsTimeAcrossInstalls(t *testing.T) {
	story(t, func(_ *testing.T, f *fixture) {
		f.flush(f.push(put("a", "1"), brief(put("b", "1"))))
		mem := f.push(put("c", "2"))
		f.Durable.Raise(f.last)
		old := f.snapshot(false)
		old.Now = f.clock.Now()

		f.flush(mem)
		f.flush(f.push(op(batch.DeleteRange, "a", "z"), put("d", "3")))
		f.install(func(state *manifest.State) { state.Runs = state.Runs[:1] }) // as a compaction would
		time.Sleep(time.Hour)
		f.shows(old, "a=1 b=1 c=2")
		f.shows(f.snapshot(false), "d=3")
	})
}

func TestOlderStateIsIgnored(t *testing.T) {
	story(t, func(_ *testing.T, f *fixture) {
		f.flush(f.push(put("a", "1")))
		older := f.state
		f.flush(f.push(put("a", "2")))
		f.Install(older, true)
		f.shows(f.snapshot(false), "a=2")
	})
}

func TestStaleReadsShareOneCheck(t *testing.T) {
	for _, outcome := range []error{nil, kv.ErrUnavailable} {
		story(t, func(t *testing.T, f *fixture) {
			checks := 0
			f.Freshness.Bound = time.Minute
			f.Freshness.CheckBy(func(context.Context) error {
				checks++
				began := time.Now()
				time.Sleep(time.Second)
				if outcome == nil {
					f.Freshness.Confirm(began)
				}
				return outcome
			})
			time.Sleep(time.Minute)
			f.ok(f.Freshness.Await(t.Context()))
			if checks != 0 {
				t.Fatal("a read within the bound asked the store")
			}

			time.Sleep(time.Second)
			results := make(chan error, 10)
			for range cap(results) {
				go func() { results <- f.Freshness.Await(t.Context()) }()
			}
			for range cap(results) {
				if err := <-results; !errors.Is(err, outcome) {
					t.Errorf("a stale read got %v, want %v", err, outcome)
				}
			}
			if checks != 1 {
				t.Fatalf("there were %d checks", checks)
			}
		})
	}
}
