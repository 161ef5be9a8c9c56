package db_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func clone(w *World, name string, sources ...db.Source) {
	w.Helper()
	w.OK(db.Union(w.Ctx, w.URLOf(name), sources, w.Options()))
}

func TestFreshCloneIsReadableByEveryRoute(t *testing.T) {
	inEverySetup(t, func(w *World) {
		p := w.OpenDB("p")
		rows := loadRows(w, p, "k", 1000)
		w.OK(p.Compact(w.Ctx, nil))
		w.Checkpoint("p", "fork")
		w.OK(db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", "fork"), w.Options()))
		w.SameList(w.Named("c").Objects(Tables))
		w.HoldsAt("c", rows...)
		w.Checkpoint("c", "untouched")

		c := w.OpenDB("c")
		w.Put(c, "x=c")
		w.Put(p, "x=p")
		w.Checkpoint("c", "touched")
		churn(w, "c", c)
		w.HoldsAt("c@untouched", rows...)
		w.HoldsAt("c@touched", append(rows, "x=c")...)
		w.HoldsAt("c", append(rows, "x=c")...)
		w.HoldsAt("p", append(rows, "x=p")...)
	})
}

func TestSplitKeepsToItsRange(t *testing.T) {
	inEverySetup(t, func(w *World) {
		p := w.OpenDB("p")
		for _, row := range []string{"a=1", "b=1", "y=1"} {
			w.Flushed(p, row)
		}
		w.Put(p, "c=1", "z=1")
		clone(w, "low", w.Part("p", "a", "m"))
		clone(w, "high", w.Part("p", "m", ""))
		clone(w, "none", w.Part("p", "e", "f"))
		w.SameList(checkpointNames(w, "p"), "clone low", "clone high")

		high := w.OpenDB("high")
		w.Put(high, "y=2")
		_, err := high.Get(w.Ctx, []byte("a"))
		w.Fails(err, db.ErrNotFound)
		w.OK(high.Close(w.Ctx))
		for name, rows := range map[string][]string{"low": {"a=1", "b=1", "c=1"}, "high": {"y=2", "z=1"}, "none": nil} {
			w.HoldsAt(name, rows...)
			churn(w, name, w.OpenDB(name))
			w.HoldsAt(name, rows...)
		}
		w.SameList(checkpointNames(w, "p"))
	})
}

func TestCloneCarriesEveryKindOfUnflushedWrite(t *testing.T) {
	Story(t, func(w *World) {
		o := w.Options()
		o.MergeOperator, o.Retention, o.WALStore = db.Append(), time.Hour, w.URLOf("log")
		p := w.OpenDBWith("p", o)
		w.Flushed(p, "a=1", "b=1", "m=x", "n=1", "z=1")
		w.OK(errors.Join(
			p.Merge(w.Ctx, []byte("m"), []byte("y")), p.DeleteRange(w.Ctx, db.Range{End: []byte("c")}), p.Delete(w.Ctx, []byte("n")),
			p.PutExpiring(w.Ctx, []byte("t"), []byte("1"), db.TTL(time.Minute)),
		))
		original, err := p.GetRow(w.Ctx, []byte("t"), nil)
		w.OK(err)
		clone(w, "c", w.Part("p", "b", "u"))
		w.HoldsAt("c", "m=xy", "t=1")
		if s := w.Describe("c").Settings; s.MergeOperator == "" || s.Retention != time.Hour || s.WALStore != "" {
			w.Fatalf("got %+v", s)
		}

		c := w.OpenDB("c")
		row, err := c.GetRow(w.Ctx, []byte("t"), nil)
		w.OK(err)
		if row.Seq != original.Seq || !row.Expires.Equal(original.Expires) {
			w.Fatalf("got %+v, want %+v", row, original)
		}
		feed, err := c.Feed(w.Ctx, original.Seq)
		w.OK(err)
		defer feed.Close()
		w.OK(c.Merge(w.Ctx, []byte("m"), []byte("z")))
		w.Put(p, "later=1")
		next, err := feed.Next(w.Ctx)
		w.OK(err)
		if next.Seq <= p.Stats().Durable {
			w.Fatalf("the clone issued %d, which its parent has too", next.Seq)
		}
		w.Fails(c.WaitDurable(w.Ctx, p.Stats().Durable), db.ErrLost)
		time.Sleep(time.Minute)
		w.HoldsAt("c", "m=xyz")
	})
}

func TestCloneReplaysMoreWALThanItsMemtableHolds(t *testing.T) {
	Story(t, func(w *World) {
		roomy := w.Options()
		roomy.MemtableSize, roomy.MergeOperator = 8<<20, db.Append()
		p := w.OpenDBWith("p", roomy)
		for i := range 100 {
			w.Put(p, fmt.Sprintf("k%02d=%04000d", i%30, i))
			w.OK(p.Merge(w.Ctx, []byte("log"), fmt.Append(nil, i, ",")))
		}
		clone(w, "c", w.Source("p", ""))
		if runs := len(w.Describe("c").Runs); runs < 2 {
			w.Fatalf("it has %d runs", runs)
		}
		w.HoldsAt("c", w.Pairs(p)...)
	})
}

func TestCloneOfACloneDoesNotNeedAnAncestorsLaterKey(t *testing.T) {
	Story(t, func(w *World) {
		old, fresh := make([]byte, 32), []byte(strings.Repeat("k", 32))
		w.Base.Keyring = &db.Keyring{Current: "old", Keys: map[db.KeyID][]byte{"old": old}}
		w.Flushed(w.OpenDB("p"), "secret=1")
		clone(w, "c", w.Source("p", ""))
		rotated := w.Options()
		rotated.Keyring = &db.Keyring{Current: "new", Keys: map[db.KeyID][]byte{"old": old, "new": fresh}}
		w.OpenDBWith("p", rotated)

		w.Put(w.OpenDB("c"), "secret too=1")
		clone(w, "g", w.Part("c", "secret", ""))
		w.HoldsAt("g", "secret=1", "secret too=1")
		for _, name := range w.Named("g").Objects("") {
			if object, err := w.Store.Get(w.Ctx, name, ""); err != nil || strings.Contains(string(object.Data), "secret") {
				w.Fatalf("%s shows a key: %v", name, err)
			}
		}
	})
}

// A storedAppend is the built-in appender, posing as an operator whose code is stored.
type storedAppend struct{ db.MergeOperator }

func (storedAppend) Module() []byte { return []byte("the operator's code") }
func (storedAppend) Close() error   { return nil }

func TestStoredOperatorGoesWithClonesAndBackups(t *testing.T) {
	Story(t, func(w *World) {
		o := w.Options()
		o.MergeOperator = storedAppend{db.Append()}
		w.Put(w.OpenDBWith("p", o), "a=1")
		clone(w, "c", w.Source("p", ""))
		backup(w, "b", w.Source("p", ""))
		for _, name := range []string{"c", "b"} {
			w.Damage(w.Named(name).Objects("/operators/")[0])
			damaged(w, name, w.Named(name).Objects("/operators/")...)
		}
	})
}

func TestAncestorsCannotHarmACloneOfAClone(t *testing.T) {
	inEverySetup(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=p")
		w.Checkpoint("p", "fork")
		clone(w, "c", w.Source("p", "fork"))
		w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("p"), "fork", w.Keyless()))
		c := w.OpenDB("c")
		w.Flushed(c, "b=c")
		clone(w, "both", w.Source("c", ""))
		clone(w, "onlyp", w.Part("c", "a", "b"))
		w.SameList(checkpointNames(w, "c"), "clone both")

		w.Put(p, "a=gone")
		churn(w, "p", p)
		w.Put(c, "a=gone", "b=gone")
		churn(w, "c", c)
		w.Fails(db.DeleteCheckpoint(w.Ctx, w.URLOf("c"), "clone "+w.URLOf("both"), w.Keyless()), db.ErrInvalid, "belongs to a clone")
		w.Fails(db.Destroy(w.Ctx, w.URLOf("c"), w.Keyless()), db.ErrConflict, w.URLOf("both"))
		time.Sleep(24 * time.Hour)
		w.Named("p").Collect()
		w.Named("c").Collect()
		w.HoldsAt("both", "a=p", "b=c")

		w.OK(db.Destroy(w.Ctx, w.URLOf("both"), w.Keyless()))
		w.OK(db.Destroy(w.Ctx, w.URLOf("c"), w.Keyless()))
		w.Fails(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()), db.ErrConflict, w.URLOf("onlyp"))
		w.Named("p").Collect()
		w.HoldsAt("onlyp", "a=p")

		w.OK(db.Detach(w.Ctx, w.URLOf("onlyp"), w.Options()))
		w.OK(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()))
		w.HoldsAt("onlyp", "a=p")
	})
}

func TestDetachGoesOnBesideAWriterAndNamesWhatHoldsItUp(t *testing.T) {
	Story(t, func(w *World) {
		rows := loadRows(w, w.OpenDB("p"), "k", 1000)
		clone(w, "c", w.Source("p", ""))
		c := w.OpenDB("c")
		w.Checkpoint("c", "old")
		snapshot, err := c.Snapshot(nil)
		w.OK(err)
		detach := func() error { return db.Detach(w.Ctx, w.URLOf("c"), w.Options()) }

		w.Fails(detach(), db.ErrConflict, `checkpoint "old"`)
		rewritten := w.Named("c").Objects(Tables)
		w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("c"), "old", w.Options()))
		w.Fails(detach(), db.ErrConflict, "snapshot")
		w.SameList(w.Pairs(snapshot), rows...)
		snapshot.Close()
		w.OK(detach())
		w.SameList(w.Named("c").Objects(Tables), rewritten...)

		w.OK(db.Destroy(w.Ctx, w.URLOf("p"), w.Options()))
		w.Put(c, "x=1")
		w.HoldsAt("c", append(rows, "x=1")...)
	})
}

func TestKilledDetachCountsAsAliveForItsLease(t *testing.T) {
	Story(t, func(w *World) {
		loadRows(w, w.OpenDB("p"), "k", 1000)
		clone(w, "c", w.Source("p", ""))
		o, faulty := w.Faulty(0)
		o.Lease = 100 * time.Second
		faulty.Once(Puts(Tables), faulty.Kill)
		w.Fails(db.Detach(w.Ctx, w.URLOf("c"), o), storetest.ErrKilled, "detach")

		start := time.Now()
		w.OK(db.Detach(w.Ctx, w.URLOf("c"), w.Options()))
		time.Sleep(time.Until(start.Add(80 * time.Second)))
		live := func() bool {
			return slices.ContainsFunc(w.Describe("c").Compactors, func(p db.ProcessInfo) bool { return p.Live })
		}
		before := live()
		time.Sleep(40 * time.Second)
		if !before || live() {
			w.Fatalf("its pin was live before the lease ended: %v, and after: %v", before, live())
		}
	})
}

func TestParentOfACloneDeletedByHandCanReleaseIt(t *testing.T) {
	inEverySetup(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		release := func(name string) error { return db.ReleaseClone(w.Ctx, w.URLOf("p"), w.URLOf(name), w.Keyless()) }
		clone(w, "c", w.Source("p", ""))
		w.Flushed(w.OpenDB("c"), "b=1")
		w.Fails(release("c"), db.ErrConflict, "still there")
		w.Fails(release("typo"), db.ErrInvalid, "typo")
		w.OK(w.Store.Delete(w.Ctx, []string{"c/MANIFEST"})) // which may yet be restored
		w.Fails(release("c"), db.ErrCorrupt, "MANIFEST")

		// A new clone in its place keeps its own hold.
		w.OK(w.Store.Delete(w.Ctx, w.Named("c").Objects("")))
		clone(w, "c", w.Source("p", ""))
		w.SameList(checkpointNames(w, "p"), "clone c", "clone c")
		w.OK(release("c"))
		w.SameList(checkpointNames(w, "p"), "clone c")
		churn(w, "p", p)
		w.HoldsAt("c", "a=1")

		w.OK(w.Store.Delete(w.Ctx, w.Named("c").Objects("")))
		w.Fails(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()), db.ErrConflict, "release it")
		w.OK(release("c"))
		w.OK(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()))
	})
}

func TestUnionOfASplitIsTheOriginal(t *testing.T) {
	inEverySetup(t, func(w *World) {
		p := w.OpenDB("p")
		loadRows(w, p, "k", 1000)
		rows := loadRows(w, p, "k", 1000)
		clone(w, "low", w.Part("p", "", "k0300"))
		clone(w, "middle", w.Part("p", "k0300", "k0600"))
		clone(w, "high", w.Part("p", "k0600", ""))
		clone(w, "ends", w.Source("high", ""), w.Source("low", ""))
		clone(w, "all", w.Source("ends", ""), w.Source("middle", ""))
		if was, now := w.Describe("p"), w.Describe("all"); len(now.Runs) != len(was.Runs) || now.Tables != was.Tables {
			w.Fatalf("%d tables in %d runs became %d in %d", was.Tables, len(was.Runs), now.Tables, len(now.Runs))
		}
		for _, name := range []string{"low", "middle", "high", "ends"} {
			w.OK(db.Destroy(w.Ctx, w.URLOf(name), w.Keyless()))
		}
		churn(w, "p", p)
		w.HoldsAt("all", rows...)
	})
}

func TestUnionKeepsEachMomentOfASharedAncestor(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1", "z=1")
		clone(w, "early", w.Part("p", "", "m"))
		w.Put(p, "a=2", "z=2")
		w.OK(p.Compact(w.Ctx, &db.CompactOptions{Full: true}))
		clone(w, "late", w.Part("p", "m", ""))
		clone(w, "u", w.Source("early", ""), w.Source("late", ""))
		clone(w, "uu", w.Source("u", ""))
		for _, name := range []string{"early", "late", "u"} {
			w.OK(db.Destroy(w.Ctx, w.URLOf(name), w.Options()))
		}
		churn(w, "p", p)
		w.HoldsAt("uu", "a=1", "z=2")
	})
}

func TestDeletedKeysNeitherOverlapNorHideInAUnion(t *testing.T) {
	Story(t, func(w *World) {
		low, high := w.OpenDB("low"), w.OpenDB("high")
		w.OK(low.DeleteRange(w.Ctx, db.Everything()))
		w.Flushed(low, "a=1", "x=stale", "y=stale")
		w.OK(errors.Join(low.DeleteRange(w.Ctx, db.Range{Start: []byte("y")}), low.Delete(w.Ctx, []byte("x"))))
		w.Put(low, "b=1")
		w.Flushed(high, "x=2", "y=2")
		clone(w, "u", w.Source("low", ""), w.Source("high", ""))
		w.HoldsAt("u", "a=1", "b=1", "x=2", "y=2")
		churn(w, "u", w.OpenDB("u"))
		w.HoldsAt("u", "a=1", "b=1", "x=2", "y=2")
	})
}

func TestRandomSplitsAndUnionsAgreeWithScans(t *testing.T) {
	for seed := range uint64(12) {
		Story(t, func(w *World) {
			random := rand.New(rand.NewPCG(seed, 0))
			key := func() []byte { return fmt.Appendf(nil, "%02d", random.IntN(60)) }
			w.Base.MergeOperator = db.Append()
			var sources []db.Source
			var want []string
			deepest, cuts := 0, []string{"", "17", "41", ""}
			for i := range 3 {
				d := w.OpenDB(fmt.Sprint(i))
				for n := range 40 {
					switch start := key(); random.IntN(10) {
					case 0:
						w.OK(d.DeleteRange(w.Ctx, db.Range{Start: start, End: []byte{start[0] + 1, start[1]}}))
					case 1:
						w.OK(d.Flush(w.Ctx))
					case 2:
						w.OK(d.Delete(w.Ctx, start))
					case 3, 4, 5:
						w.OK(d.Merge(w.Ctx, start, fmt.Append(nil, "+", n)))
					default:
						w.OK(d.Put(w.Ctx, start, fmt.Append(nil, i, n)))
					}
				}
				src := w.Part(fmt.Sprint(i), cuts[i], cuts[i+1])
				want = append(want, slices.DeleteFunc(w.Pairs(d), func(row string) bool { return !src.Keys.Contains([]byte(row[:2])) })...)
				sources, deepest = append(sources, src), max(deepest, d.Stats().Runs+1)
			}
			random.Shuffle(3, func(i, j int) { sources[i], sources[j] = sources[j], sources[i] })
			clone(w, "u", sources...)
			if runs := len(w.Describe("u").Runs); runs > deepest {
				w.Fatalf("seed %d: %d runs from sources of at most %d", seed, runs, deepest)
			}
			w.HoldsAt("u", want...)
			churn(w, "u", w.OpenDB("u"))
			w.HoldsAt("u", want...)
		})
	}
}

func TestBadClonesAreRefusedAndLeaveNothing(t *testing.T) {
	Story(t, func(w *World) {
		adder, appender, secret := w.Options(), w.Options(), w.Options()
		adder.MergeOperator, appender.MergeOperator = db.Int64Add(), db.Append()
		secret.Keyring = &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": make([]byte, 32)}}
		w.Flushed(w.OpenDBWith("p", adder), "a=1", "z=1")
		w.Put(w.OpenDB("q"), "m=1")
		w.OpenDBWith("r", appender)
		w.OpenDBWith("s", secret)
		for saying, sources := range map[string][]db.Source{
			"1 to 256":       nil,
			"overlap":        {w.Source("p", ""), w.Source("q", "")},
			"merge operator": {w.Source("p", ""), w.Source("r", "")},
			"encrypted":      {w.Source("p", ""), w.Source("s", "")},
			"no checkpoint":  {w.Source("p", "typo")},
			"no database":    {w.Source("typo", "")},
			"key range":      {w.Part("p", "z", "a")},
		} {
			w.Fails(db.Union(w.Ctx, w.URLOf("u"), sources, w.Options()), db.ErrInvalid, saying)
			_, err := w.PairsAt("u")
			w.Fails(err, db.ErrNoDatabase)
			w.SameList(slices.Concat(checkpointNames(w, "p"), checkpointNames(w, "q"), w.Named("u").Objects(Tables)))
		}
		clone(w, "u", w.Part("p", "", "b"), w.Source("q", ""), w.Part("p", "y", ""))
		w.HoldsAt("u", "a=1", "m=1", "z=1")
	})
}

func TestCloneLeavesAnotherDatabaseUntouched(t *testing.T) {
	Story(t, func(w *World) {
		w.Put(w.OpenDB("p"), "a=1")
		w.Checkpoint("p", "c1")
		other := w.OpenDB("other")
		o, faulty := w.Faulty(0)
		for _, name := range []string{"other", "p"} {
			w.Fails(db.Clone(w.Ctx, w.URLOf(name), w.Source("p", "c1"), o), db.ErrInvalid, "already")
		}
		if faulty.Requests(storetest.Put, storetest.Delete) > 0 {
			w.Fatal(faulty.Trace())
		}
		w.Put(other, "b=1")

		clone(w, "c", w.Source("p", "c1"))
		clone(w, "c", w.Source("p", "c1")) // a retry by a caller who never heard
		w.Fails(db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", ""), o), db.ErrInvalid, "already")
		w.Put(w.OpenDB("c"), "a=2")
		w.Fails(db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", "c1"), o), db.ErrInvalid, "already")
	})
}

func TestInterruptedCloneIsRetriedFromAnotherCheckpoint(t *testing.T) {
	AtEveryStep(t, func(w *World, victim *db.Options) {
		w.Flushed(w.OpenDB("root"), "a=0")
		clone(w, "p", w.Source("root", ""))
		p := w.OpenDB("p")
		w.Flushed(p, "b=0")
		w.Put(p, "k=1")
		w.Checkpoint("p", "c1")
		w.Put(p, "k=2")
		w.Checkpoint("p", "c2")

		reported := db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", "c1"), victim)
		want := "k=1"
		if _, err := w.PairsAt("c"); err != nil {
			w.Fails(err, db.ErrInvalid)
			w.Fails(reported, storetest.ErrKilled)
			clone(w, "c", w.Source("p", "c2"))
			want = "k=2"
		}
		if err := db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", "c1"), w.Options()); (err == nil) != (want == "k=1") {
			w.Fatalf("the clone holds %s, and cloning c1 gave %v", want, err)
		}
		churn(w, "p", p)
		w.HoldsAt("c", "a=0", "b=0", want)
		w.SameList(checkpointNames(w, "p"), "c1", "c2", "clone c")
		w.SameList(checkpointNames(w, "root"), "clone p", "clone c")
		if tables := w.Named("c").Objects(Tables); len(tables) != 1 {
			w.Fatalf("the clone has the tables %v", tables)
		}
	})
}

func TestDestroyingAKilledCloneReleasesItsParent(t *testing.T) {
	AtEveryStep(t, func(w *World, victim *db.Options) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		w.Put(p, "b=1")
		victim.WALStore = w.URLOf("log")
		_ = db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", ""), victim)
		if err := db.Destroy(w.Ctx, w.URLOf("c"), w.Options()); !errors.Is(err, db.ErrNoDatabase) {
			w.OK(err)
		}
		w.SameList(slices.Concat(checkpointNames(w, "p"), w.Named("c").Objects(Tables), w.Named("log").Objects("/marker")))
	})
}

func TestCancelledCloneTidiesUp(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		w.Put(p, "b=1")
		o, faulty := w.Faulty(0)
		ctx, cancel := context.WithCancel(w.Ctx)
		faulty.Once(Puts(Tables), cancel)
		w.Fails(db.Clone(ctx, w.URLOf("c"), w.Source("p", ""), o), context.Canceled)
		w.SameList(append(checkpointNames(w, "p"), w.Named("c").Objects("")...), "c/MANIFEST")
	})
}

func TestClonesBesideABusyWriterOnAFlakyStore(t *testing.T) {
	inEverySetup(t, func(w *World) {
		busy, kept := startBusyWriter(w, "p"), map[string][]string{}
		defer busy.stop()
		for i := range 8 {
			name := fmt.Sprint("c", i)
			kept[name] = busy.captures(name, func() error { return db.Clone(w.Ctx, w.URLOf(name), w.Source("p", ""), flaky(w, uint64(i))) })
		}
		for name, rows := range kept {
			w.HoldsAt(name, rows...)
			w.OK(db.Destroy(w.Ctx, w.URLOf(name), flaky(w, uint64(len(rows[0])))))
		}
		w.SameList(checkpointNames(w, "p"))
	})
}

// race runs calls at once, each on a slow store of its own, and returns their errors.
func race(w *World, seed uint64, calls ...func(*db.Options) error) []error {
	errs := make([]error, len(calls))
	var running sync.WaitGroup
	for i, call := range calls {
		o, faulty := w.Faulty(seed*8 + uint64(i))
		faulty.SetFaults(storetest.Faults{Delay: 20 * time.Millisecond})
		wait := time.Duration(rand.New(rand.NewPCG(seed, uint64(i))).Int64N(int64(500 * time.Millisecond)))
		running.Go(func() {
			time.Sleep(wait)
			errs[i] = call(o)
		})
	}
	running.Wait()
	return errs
}

func TestCloneAndDestroyOfItsParentNeverBothSucceed(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(40) {
		Story(t, func(w *World) {
			w.Flushed(w.OpenDB("p"), "a=1")
			errs := race(w, seed,
				func(o *db.Options) error { return db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", ""), o) },
				func(o *db.Options) error { return db.Destroy(w.Ctx, w.URLOf("p"), o) })
			outcomes[errs[0] == nil]++
			if errs[0] == nil {
				w.Fails(errs[1], db.ErrConflict, "in use")
				w.HoldsAt("c", "a=1")
				return
			}
			w.OK(errs[1])
			_, err := w.PairsAt("c")
			w.Fails(err, db.ErrNoDatabase)
		})
	}
	if len(outcomes) < 2 {
		t.Fatal("one side always won")
	}
}

func TestRivalClonesToOnePlaceLeaveAtMostOne(t *testing.T) {
	for seed := range uint64(40) {
		Story(t, func(w *World) {
			names := []string{"p", "q"}
			var calls []func(*db.Options) error
			for _, name := range names {
				w.Flushed(w.OpenDB(name), "from="+name)
				calls = append(calls, func(o *db.Options) error { return db.Clone(w.Ctx, w.URLOf("c"), w.Source(name, ""), o) })
			}
			errs := race(w, seed, calls...)
			for i, name := range names {
				if errs[i] == nil {
					w.HoldsAt("c", "from="+name)
					w.SameList(checkpointNames(w, name), "clone c")
				} else if w.SameList(checkpointNames(w, name)); !errors.Is(errs[i], db.ErrConflict) && !strings.Contains(errs[i].Error(), "already") {
					w.Fatalf("seed %d: %v", seed, errs[i])
				}
			}
		})
	}
}

// In simulated time, this counts the round trips that follow one another.
func TestForksTakeUnderASecondAtS3Latency(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		loadRows(w, p, "k", 3000)
		for i := range 60 {
			w.Put(p, fmt.Sprintf("k%04d=new", 50*i))
		}
		for _, step := range forks(w, "") {
			o, faulty := w.Faulty(0)
			faulty.SetFaults(storetest.Faults{Latency: 30 * time.Millisecond})
			start := time.Now()
			w.OK(step.run(o))
			w.Logf("%s: %v, %d requests", step.name, time.Since(start), faulty.Requests())
			if time.Since(start) >= time.Second || faulty.Requests(storetest.ReadAt) > 0 {
				w.Fatalf("%s took %v:\n%s", step.name, time.Since(start), faulty.Trace())
			}
		}
	})
}

type forkStep struct {
	name string
	run  func(*db.Options) error
}

// forks returns steps that fork the database p, under names that end with suffix.
func forks(w *World, suffix string) []forkStep {
	union := func(name string, sources ...db.Source) func(*db.Options) error {
		return func(o *db.Options) error { return db.Union(w.Ctx, w.URLOf(name+suffix), sources, o) }
	}
	return []forkStep{
		{"checkpoint", func(o *db.Options) error {
			_, err := db.CreateCheckpoint(w.Ctx, w.URLOf("p"), "c"+suffix, 0, o)
			return err
		}},
		{"clone", union("clone", w.Source("p", ""))},
		{"restore", union("restored", w.Source("p", "c"+suffix))},
		{"split-low", union("low", w.Part("p", "", "k1500"))},
		{"split-high", union("high", w.Part("p", "k1500", ""))},
		{"union", union("union", w.Source("low"+suffix, ""), w.Source("high"+suffix, ""))},
	}
}

// BenchmarkFork measures each step on a store that takes 30 ms a request.
func BenchmarkFork(b *testing.B) {
	for i, step := range forks(NewWorld(b, objstore.NewMemory()), "") {
		b.Run(step.name, func(b *testing.B) {
			w := NewWorld(b, objstore.NewMemory())
			w.Base.MemtableSize, w.Base.BlockSize = 4<<20, 0
			p := w.OpenDB("p")
			for n := range 100 {
				loadRows(w, p, fmt.Sprintf("k%02d", n), 10000)
			}
			w.Put(p, "k0=unflushed", "k9=unflushed")
			o, faulty := w.Faulty(0)
			faulty.SetFaults(storetest.Faults{Latency: 30 * time.Millisecond})
			for n := 0; b.Loop(); n++ {
				b.StopTimer()
				steps := forks(w, fmt.Sprint(n))
				for _, earlier := range steps[:i] {
					w.OK(earlier.run(w.Options()))
				}
				b.StartTimer()
				w.OK(steps[i].run(o))
			}
			b.ReportMetric(float64(faulty.Requests())/float64(b.N), "requests/op")
		})
	}
}
