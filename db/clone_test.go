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
	"github.com/slatekv/slatekv/objstore/storetest"
)

func (e *estate) clone(name string, sources ...db.Source) {
	e.Helper()
	e.ok(db.Union(e.ctx, e.url(name), sources, e.options()))
}

func TestFreshCloneIsReadableByEveryRoute(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		p := e.open("p")
		rows := e.load(p, "k", 1000)
		e.ok(p.Compact(e.ctx, nil))
		e.checkpoint("p", "fork")
		e.ok(db.Clone(e.ctx, e.url("c"), e.source("p", "fork"), e.options()))
		e.same(e.objects("c", "/tables/"))
		e.holds("c", rows...)
		e.checkpoint("c", "untouched")

		c := e.open("c")
		e.put(c, "x=c")
		e.put(p, "x=p")
		e.checkpoint("c", "touched")
		e.churn("c", c)
		e.holds("c@untouched", rows...)
		e.holds("c@touched", append(rows, "x=c")...)
		e.holds("c", append(rows, "x=c")...)
		e.holds("p", append(rows, "x=p")...)
	})
}

func TestSplitKeepsToItsRange(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		p := e.open("p")
		for _, row := range []string{"a=1", "b=1", "y=1"} {
			e.flushed(p, row)
		}
		e.put(p, "c=1", "z=1")
		e.clone("low", e.part("p", "a", "m"))
		e.clone("high", e.part("p", "m", ""))
		e.clone("none", e.part("p", "e", "f"))
		e.same(e.checkpoints("p"), "clone low", "clone high")

		high := e.open("high")
		e.put(high, "y=2")
		_, err := high.Get(e.ctx, []byte("a"))
		e.fails(err, db.ErrNotFound, "")
		e.ok(high.Close(e.ctx))
		for name, rows := range map[string][]string{"low": {"a=1", "b=1", "c=1"}, "high": {"y=2", "z=1"}, "none": nil} {
			e.holds(name, rows...)
			e.churn(name, e.open(name))
			e.holds(name, rows...)
		}
		e.same(e.checkpoints("p"))
	})
}

func TestCloneCarriesEveryKindOfUnflushedWrite(t *testing.T) {
	inEstate(t, func(e *estate) {
		o := e.options()
		o.MergeOperator, o.Retention, o.WALStore = db.Append(), time.Hour, e.url("log")
		p := e.openWith("p", o)
		e.flushed(p, "a=1", "b=1", "m=x", "n=1", "z=1")
		e.ok(errors.Join(
			p.Merge(e.ctx, []byte("m"), []byte("y")), p.DeleteRange(e.ctx, db.Range{End: []byte("c")}), p.Delete(e.ctx, []byte("n")),
			p.PutExpiring(e.ctx, []byte("t"), []byte("1"), db.TTL(time.Minute)),
		))
		original, err := p.GetRow(e.ctx, []byte("t"), nil)
		e.ok(err)
		e.clone("c", e.part("p", "b", "u"))
		e.holds("c", "m=xy", "t=1")
		if s := e.describe("c").Settings; s.MergeOperator == "" || s.Retention != time.Hour || s.WALStore != "" {
			e.Fatalf("got %+v", s)
		}

		c := e.open("c")
		row, err := c.GetRow(e.ctx, []byte("t"), nil)
		e.ok(err)
		if row.Seq != original.Seq || !row.Expires.Equal(original.Expires) {
			e.Fatalf("got %+v, want %+v", row, original)
		}
		feed, err := c.Feed(e.ctx, original.Seq)
		e.ok(err)
		defer feed.Close()
		e.ok(c.Merge(e.ctx, []byte("m"), []byte("z")))
		e.put(p, "later=1")
		next, err := feed.Next(e.ctx)
		e.ok(err)
		if next.Seq <= p.Stats().Durable {
			e.Fatalf("the clone issued %d, which its parent has too", next.Seq)
		}
		e.fails(c.WaitDurable(e.ctx, p.Stats().Durable), db.ErrLost, "")
		time.Sleep(time.Minute)
		e.holds("c", "m=xyz")
	})
}

func TestCloneReplaysMoreWALThanItsMemtableHolds(t *testing.T) {
	inEstate(t, func(e *estate) {
		roomy := e.options()
		roomy.MemtableSize, roomy.MergeOperator = 8<<20, db.Append()
		p := e.openWith("p", roomy)
		for i := range 100 {
			e.put(p, fmt.Sprintf("k%02d=%04000d", i%30, i))
			e.ok(p.Merge(e.ctx, []byte("log"), fmt.Append(nil, i, ",")))
		}
		e.clone("c", e.source("p", ""))
		if runs := len(e.describe("c").Runs); runs < 2 {
			e.Fatalf("it has %d runs", runs)
		}
		e.holds("c", e.scan(p)...)
	})
}

func TestCloneOfACloneDoesNotNeedAnAncestorsLaterKey(t *testing.T) {
	inEstate(t, func(e *estate) {
		old, fresh := make([]byte, 32), []byte(strings.Repeat("k", 32))
		e.base.Keyring = &db.Keyring{Current: "old", Keys: map[db.KeyID][]byte{"old": old}}
		e.flushed(e.open("p"), "secret=1")
		e.clone("c", e.source("p", ""))
		rotated := e.options()
		rotated.Keyring = &db.Keyring{Current: "new", Keys: map[db.KeyID][]byte{"old": old, "new": fresh}}
		e.openWith("p", rotated)

		e.put(e.open("c"), "secret too=1")
		e.clone("g", e.part("c", "secret", ""))
		e.holds("g", "secret=1", "secret too=1")
		for _, name := range e.objects("g", "") {
			if object, err := e.store.Get(e.ctx, name, ""); err != nil || strings.Contains(string(object.Data), "secret") {
				e.Fatalf("%s shows a key: %v", name, err)
			}
		}
	})
}

// A storedAppend is the built-in appender, posing as an operator whose code is stored.
type storedAppend struct{ db.MergeOperator }

func (storedAppend) Module() []byte { return []byte("the operator's code") }
func (storedAppend) Close() error   { return nil }

func TestStoredOperatorGoesWithClonesAndBackups(t *testing.T) {
	inEstate(t, func(e *estate) {
		o := e.options()
		o.MergeOperator = storedAppend{db.Append()}
		e.put(e.openWith("p", o), "a=1")
		e.clone("c", e.source("p", ""))
		e.backup("b", e.source("p", ""))
		for _, name := range []string{"c", "b"} {
			e.flip(e.objects(name, "/operators/")[0])
			e.damaged(name, e.objects(name, "/operators/")...)
		}
	})
}

func TestAncestorsCannotHarmACloneOfAClone(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		p := e.open("p")
		e.flushed(p, "a=p")
		e.checkpoint("p", "fork")
		e.clone("c", e.source("p", "fork"))
		e.ok(db.DeleteCheckpoint(e.ctx, e.url("p"), "fork", e.keyless()))
		c := e.open("c")
		e.flushed(c, "b=c")
		e.clone("both", e.source("c", ""))
		e.clone("onlyp", e.part("c", "a", "b"))
		e.same(e.checkpoints("c"), "clone both")

		e.put(p, "a=gone")
		e.churn("p", p)
		e.put(c, "a=gone", "b=gone")
		e.churn("c", c)
		e.fails(db.DeleteCheckpoint(e.ctx, e.url("c"), "clone "+e.url("both"), e.keyless()), db.ErrInvalid, "belongs to a clone")
		e.fails(db.Destroy(e.ctx, e.url("c"), e.keyless()), db.ErrConflict, e.url("both"))
		time.Sleep(24 * time.Hour)
		e.collect("p")
		e.collect("c")
		e.holds("both", "a=p", "b=c")

		e.ok(db.Destroy(e.ctx, e.url("both"), e.keyless()))
		e.ok(db.Destroy(e.ctx, e.url("c"), e.keyless()))
		e.fails(db.Destroy(e.ctx, e.url("p"), e.keyless()), db.ErrConflict, e.url("onlyp"))
		e.collect("p")
		e.holds("onlyp", "a=p")

		e.ok(db.Detach(e.ctx, e.url("onlyp"), e.options()))
		e.ok(db.Destroy(e.ctx, e.url("p"), e.keyless()))
		e.holds("onlyp", "a=p")
	})
}

func TestDetachGoesOnBesideAWriterAndNamesWhatHoldsItUp(t *testing.T) {
	inEstate(t, func(e *estate) {
		rows := e.load(e.open("p"), "k", 1000)
		e.clone("c", e.source("p", ""))
		c := e.open("c")
		e.checkpoint("c", "old")
		snapshot, err := c.Snapshot(nil)
		e.ok(err)
		detach := func() error { return db.Detach(e.ctx, e.url("c"), e.options()) }

		e.fails(detach(), db.ErrConflict, `checkpoint "old"`)
		rewritten := e.objects("c", "/tables/")
		e.ok(db.DeleteCheckpoint(e.ctx, e.url("c"), "old", e.options()))
		e.fails(detach(), db.ErrConflict, "snapshot")
		e.same(e.scan(snapshot), rows...)
		snapshot.Close()
		e.ok(detach())
		e.same(e.objects("c", "/tables/"), rewritten...)

		e.ok(db.Destroy(e.ctx, e.url("p"), e.options()))
		e.put(c, "x=1")
		e.holds("c", append(rows, "x=1")...)
	})
}

func TestKilledDetachCountsAsAliveForItsLease(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.load(e.open("p"), "k", 1000)
		e.clone("c", e.source("p", ""))
		o, faulty := e.process(0)
		o.Lease = 100 * time.Second
		e.once(faulty, storetest.Put, "/tables/", faulty.Kill)
		e.fails(db.Detach(e.ctx, e.url("c"), o), storetest.ErrKilled, "detach")

		start := time.Now()
		e.ok(db.Detach(e.ctx, e.url("c"), e.options()))
		time.Sleep(time.Until(start.Add(80 * time.Second)))
		live := func() bool {
			return slices.ContainsFunc(e.describe("c").Compactors, func(p db.ProcessInfo) bool { return p.Live })
		}
		before := live()
		time.Sleep(40 * time.Second)
		if !before || live() {
			e.Fatalf("its pin was live before the lease ended: %v, and after: %v", before, live())
		}
	})
}

func TestParentOfACloneDeletedByHandCanReleaseIt(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		p := e.open("p")
		e.flushed(p, "a=1")
		release := func(name string) error { return db.ReleaseClone(e.ctx, e.url("p"), e.url(name), e.keyless()) }
		e.clone("c", e.source("p", ""))
		e.flushed(e.open("c"), "b=1")
		e.fails(release("c"), db.ErrConflict, "still there")
		e.fails(release("typo"), db.ErrInvalid, "typo")
		e.ok(e.store.Delete(e.ctx, []string{"c/MANIFEST"})) // which may yet be restored
		e.fails(release("c"), db.ErrCorrupt, "MANIFEST")

		// A new clone in its place keeps its own hold.
		e.ok(e.store.Delete(e.ctx, e.objects("c", "")))
		e.clone("c", e.source("p", ""))
		e.same(e.checkpoints("p"), "clone c", "clone c")
		e.ok(release("c"))
		e.same(e.checkpoints("p"), "clone c")
		e.churn("p", p)
		e.holds("c", "a=1")

		e.ok(e.store.Delete(e.ctx, e.objects("c", "")))
		e.fails(db.Destroy(e.ctx, e.url("p"), e.keyless()), db.ErrConflict, "release it")
		e.ok(release("c"))
		e.ok(db.Destroy(e.ctx, e.url("p"), e.keyless()))
	})
}

func TestUnionOfASplitIsTheOriginal(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		p := e.open("p")
		e.load(p, "k", 1000)
		rows := e.load(p, "k", 1000)
		e.clone("low", e.part("p", "", "k0300"))
		e.clone("middle", e.part("p", "k0300", "k0600"))
		e.clone("high", e.part("p", "k0600", ""))
		e.clone("ends", e.source("high", ""), e.source("low", ""))
		e.clone("all", e.source("ends", ""), e.source("middle", ""))
		if was, now := e.describe("p"), e.describe("all"); len(now.Runs) != len(was.Runs) || now.Tables != was.Tables {
			e.Fatalf("%d tables in %d runs became %d in %d", was.Tables, len(was.Runs), now.Tables, len(now.Runs))
		}
		for _, name := range []string{"low", "middle", "high", "ends"} {
			e.ok(db.Destroy(e.ctx, e.url(name), e.keyless()))
		}
		e.churn("p", p)
		e.holds("all", rows...)
	})
}

func TestUnionKeepsEachMomentOfASharedAncestor(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.flushed(p, "a=1", "z=1")
		e.clone("early", e.part("p", "", "m"))
		e.put(p, "a=2", "z=2")
		e.ok(p.Compact(e.ctx, &db.CompactOptions{Full: true}))
		e.clone("late", e.part("p", "m", ""))
		e.clone("u", e.source("early", ""), e.source("late", ""))
		e.clone("uu", e.source("u", ""))
		for _, name := range []string{"early", "late", "u"} {
			e.ok(db.Destroy(e.ctx, e.url(name), e.options()))
		}
		e.churn("p", p)
		e.holds("uu", "a=1", "z=2")
	})
}

func TestDeletedKeysNeitherOverlapNorHideInAUnion(t *testing.T) {
	inEstate(t, func(e *estate) {
		low, high := e.open("low"), e.open("high")
		e.ok(low.DeleteRange(e.ctx, db.Everything()))
		e.flushed(low, "a=1", "x=stale", "y=stale")
		e.ok(errors.Join(low.DeleteRange(e.ctx, db.Range{Start: []byte("y")}), low.Delete(e.ctx, []byte("x"))))
		e.put(low, "b=1")
		e.flushed(high, "x=2", "y=2")
		e.clone("u", e.source("low", ""), e.source("high", ""))
		e.holds("u", "a=1", "b=1", "x=2", "y=2")
		e.churn("u", e.open("u"))
		e.holds("u", "a=1", "b=1", "x=2", "y=2")
	})
}

func TestRandomSplitsAndUnionsAgreeWithScans(t *testing.T) {
	for seed := range uint64(12) {
		inEstate(t, func(e *estate) {
			random := rand.New(rand.NewPCG(seed, 0))
			key := func() []byte { return fmt.Appendf(nil, "%02d", random.IntN(60)) }
			e.base.MergeOperator = db.Append()
			var sources []db.Source
			var want []string
			deepest, cuts := 0, []string{"", "17", "41", ""}
			for i := range 3 {
				d := e.open(fmt.Sprint(i))
				for n := range 40 {
					switch start := key(); random.IntN(10) {
					case 0:
						e.ok(d.DeleteRange(e.ctx, db.Range{Start: start, End: []byte{start[0] + 1, start[1]}}))
					case 1:
						e.ok(d.Flush(e.ctx))
					case 2:
						e.ok(d.Delete(e.ctx, start))
					case 3, 4, 5:
						e.ok(d.Merge(e.ctx, start, fmt.Append(nil, "+", n)))
					default:
						e.ok(d.Put(e.ctx, start, fmt.Append(nil, i, n)))
					}
				}
				src := e.part(fmt.Sprint(i), cuts[i], cuts[i+1])
				want = append(want, slices.DeleteFunc(e.scan(d), func(row string) bool { return !src.Keys.Contains([]byte(row[:2])) })...)
				sources, deepest = append(sources, src), max(deepest, d.Stats().Runs+1)
			}
			random.Shuffle(3, func(i, j int) { sources[i], sources[j] = sources[j], sources[i] })
			e.clone("u", sources...)
			if runs := len(e.describe("u").Runs); runs > deepest {
				e.Fatalf("seed %d: %d runs from sources of at most %d", seed, runs, deepest)
			}
			e.holds("u", want...)
			e.churn("u", e.open("u"))
			e.holds("u", want...)
		})
	}
}

func TestBadClonesAreRefusedAndLeaveNothing(t *testing.T) {
	inEstate(t, func(e *estate) {
		adder, appender, secret := e.options(), e.options(), e.options()
		adder.MergeOperator, appender.MergeOperator = db.Int64Add(), db.Append()
		secret.Keyring = &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": make([]byte, 32)}}
		e.flushed(e.openWith("p", adder), "a=1", "z=1")
		e.put(e.open("q"), "m=1")
		e.openWith("r", appender)
		e.openWith("s", secret)
		for saying, sources := range map[string][]db.Source{
			"1 to 256":       nil,
			"overlap":        {e.source("p", ""), e.source("q", "")},
			"merge operator": {e.source("p", ""), e.source("r", "")},
			"encrypted":      {e.source("p", ""), e.source("s", "")},
			"no checkpoint":  {e.source("p", "typo")},
			"no database":    {e.source("typo", "")},
			"key range":      {e.part("p", "z", "a")},
		} {
			e.fails(db.Union(e.ctx, e.url("u"), sources, e.options()), db.ErrInvalid, saying)
			_, err := e.read("u")
			e.fails(err, db.ErrNoDatabase, "")
			e.same(slices.Concat(e.checkpoints("p"), e.checkpoints("q"), e.objects("u", "/tables/")))
		}
		e.clone("u", e.part("p", "", "b"), e.source("q", ""), e.part("p", "y", ""))
		e.holds("u", "a=1", "m=1", "z=1")
	})
}

func TestCloneLeavesAnotherDatabaseUntouched(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.put(e.open("p"), "a=1")
		e.checkpoint("p", "c1")
		other := e.open("other")
		o, faulty := e.process(0)
		for _, name := range []string{"other", "p"} {
			e.fails(db.Clone(e.ctx, e.url(name), e.source("p", "c1"), o), db.ErrInvalid, "already")
		}
		if faulty.Requests(storetest.Put, storetest.Delete) > 0 {
			e.Fatal(faulty.Trace())
		}
		e.put(other, "b=1")

		e.clone("c", e.source("p", "c1"))
		e.clone("c", e.source("p", "c1")) // a retry by a caller who never heard
		e.fails(db.Clone(e.ctx, e.url("c"), e.source("p", ""), o), db.ErrInvalid, "already")
		e.put(e.open("c"), "a=2")
		e.fails(db.Clone(e.ctx, e.url("c"), e.source("p", "c1"), o), db.ErrInvalid, "already")
	})
}

func TestInterruptedCloneIsRetriedFromAnotherCheckpoint(t *testing.T) {
	atEveryStep(t, func(e *estate, victim *db.Options) {
		e.flushed(e.open("root"), "a=0")
		e.clone("p", e.source("root", ""))
		p := e.open("p")
		e.flushed(p, "b=0")
		e.put(p, "k=1")
		e.checkpoint("p", "c1")
		e.put(p, "k=2")
		e.checkpoint("p", "c2")

		reported := db.Clone(e.ctx, e.url("c"), e.source("p", "c1"), victim)
		want := "k=1"
		if _, err := e.read("c"); err != nil {
			e.fails(err, db.ErrInvalid, "")
			e.fails(reported, storetest.ErrKilled, "")
			e.clone("c", e.source("p", "c2"))
			want = "k=2"
		}
		if err := db.Clone(e.ctx, e.url("c"), e.source("p", "c1"), e.options()); (err == nil) != (want == "k=1") {
			e.Fatalf("the clone holds %s, and cloning c1 gave %v", want, err)
		}
		e.churn("p", p)
		e.holds("c", "a=0", "b=0", want)
		e.same(e.checkpoints("p"), "c1", "c2", "clone c")
		e.same(e.checkpoints("root"), "clone p", "clone c")
		if tables := e.objects("c", "/tables/"); len(tables) != 1 {
			e.Fatalf("the clone has the tables %v", tables)
		}
	})
}

func TestDestroyingAKilledCloneReleasesItsParent(t *testing.T) {
	atEveryStep(t, func(e *estate, victim *db.Options) {
		p := e.open("p")
		e.flushed(p, "a=1")
		e.put(p, "b=1")
		victim.WALStore = e.url("log")
		_ = db.Clone(e.ctx, e.url("c"), e.source("p", ""), victim)
		if err := db.Destroy(e.ctx, e.url("c"), e.options()); !errors.Is(err, db.ErrNoDatabase) {
			e.ok(err)
		}
		e.same(slices.Concat(e.checkpoints("p"), e.objects("c", "/tables/"), e.objects("log", "/marker")))
	})
}

func TestCancelledCloneTidiesUp(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.flushed(p, "a=1")
		e.put(p, "b=1")
		o, faulty := e.process(0)
		ctx, cancel := context.WithCancel(e.ctx)
		e.once(faulty, storetest.Put, "/tables/", cancel)
		e.fails(db.Clone(ctx, e.url("c"), e.source("p", ""), o), context.Canceled, "")
		e.same(append(e.checkpoints("p"), e.objects("c", "")...), "c/MANIFEST")
	})
}

func TestClonesBesideABusyWriterOnAFlakyStore(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		w, kept := e.busyWriter("p"), map[string][]string{}
		defer w.stop()
		for i := range 8 {
			name := fmt.Sprint("c", i)
			kept[name] = w.captures(name, func() error { return db.Clone(e.ctx, e.url(name), e.source("p", ""), e.flaky(uint64(i))) })
		}
		for name, rows := range kept {
			e.holds(name, rows...)
			e.ok(db.Destroy(e.ctx, e.url(name), e.flaky(uint64(len(rows[0])))))
		}
		e.same(e.checkpoints("p"))
	})
}

// race runs calls at once, each on a slow store of its own, and returns their errors.
func (e *estate) race(seed uint64, calls ...func(*db.Options) error) []error {
	errs := make([]error, len(calls))
	var running sync.WaitGroup
	for i, call := range calls {
		o, faulty := e.process(seed*8 + uint64(i))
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
		inEstate(t, func(e *estate) {
			e.flushed(e.open("p"), "a=1")
			errs := e.race(seed,
				func(o *db.Options) error { return db.Clone(e.ctx, e.url("c"), e.source("p", ""), o) },
				func(o *db.Options) error { return db.Destroy(e.ctx, e.url("p"), o) })
			outcomes[errs[0] == nil]++
			if errs[0] == nil {
				e.fails(errs[1], db.ErrConflict, "in use")
				e.holds("c", "a=1")
				return
			}
			e.ok(errs[1])
			_, err := e.read("c")
			e.fails(err, db.ErrNoDatabase, "")
		})
	}
	if len(outcomes) < 2 {
		t.Fatal("one side always won")
	}
}

func TestRivalClonesToOnePlaceLeaveAtMostOne(t *testing.T) {
	for seed := range uint64(40) {
		inEstate(t, func(e *estate) {
			names := []string{"p", "q"}
			var calls []func(*db.Options) error
			for _, name := range names {
				e.flushed(e.open(name), "from="+name)
				calls = append(calls, func(o *db.Options) error { return db.Clone(e.ctx, e.url("c"), e.source(name, ""), o) })
			}
			errs := e.race(seed, calls...)
			for i, name := range names {
				if errs[i] == nil {
					e.holds("c", "from="+name)
					e.same(e.checkpoints(name), "clone c")
				} else if e.same(e.checkpoints(name)); !errors.Is(errs[i], db.ErrConflict) && !strings.Contains(errs[i].Error(), "already") {
					e.Fatalf("seed %d: %v", seed, errs[i])
				}
			}
		})
	}
}

// In simulated time, this counts the round trips that follow one another.
func TestForksTakeUnderASecondAtS3Latency(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.load(p, "k", 3000)
		for i := range 60 {
			e.put(p, fmt.Sprintf("k%04d=new", 50*i))
		}
		for _, step := range e.forks("") {
			o, faulty := e.process(0)
			faulty.SetFaults(storetest.Faults{Latency: 30 * time.Millisecond})
			start := time.Now()
			e.ok(step.run(o))
			e.Logf("%s: %v, %d requests", step.name, time.Since(start), faulty.Requests())
			if time.Since(start) >= time.Second || faulty.Requests(storetest.ReadAt) > 0 {
				e.Fatalf("%s took %v:\n%s", step.name, time.Since(start), faulty.Trace())
			}
		}
	})
}

type forkStep struct {
	name string
	run  func(*db.Options) error
}

// forks returns steps that fork the database p, under names that end with suffix.
func (e *estate) forks(suffix string) []forkStep {
	union := func(name string, sources ...db.Source) func(*db.Options) error {
		return func(o *db.Options) error { return db.Union(e.ctx, e.url(name+suffix), sources, o) }
	}
	return []forkStep{
		{"checkpoint", func(o *db.Options) error {
			_, err := db.CreateCheckpoint(e.ctx, e.url("p"), "c"+suffix, 0, o)
			return err
		}},
		{"clone", union("clone", e.source("p", ""))},
		{"restore", union("restored", e.source("p", "c"+suffix))},
		{"split-low", union("low", e.part("p", "", "k1500"))},
		{"split-high", union("high", e.part("p", "k1500", ""))},
		{"union", union("union", e.source("low"+suffix, ""), e.source("high"+suffix, ""))},
	}
}

// BenchmarkFork measures each step on a store that takes 30 ms a request.
func BenchmarkFork(b *testing.B) {
	for i, step := range newEstate(b).forks("") {
		b.Run(step.name, func(b *testing.B) {
			e := newEstate(b)
			e.base.MemtableSize, e.base.BlockSize = 4<<20, 0
			p := e.open("p")
			for n := range 100 {
				e.load(p, fmt.Sprintf("k%02d", n), 10000)
			}
			e.put(p, "k0=unflushed", "k9=unflushed")
			o, faulty := e.process(0)
			faulty.SetFaults(storetest.Faults{Latency: 30 * time.Millisecond})
			for n := 0; b.Loop(); n++ {
				b.StopTimer()
				steps := e.forks(fmt.Sprint(n))
				for _, earlier := range steps[:i] {
					e.ok(earlier.run(e.options()))
				}
				b.StartTimer()
				e.ok(steps[i].run(o))
			}
			b.ReportMetric(float64(faulty.Requests())/float64(b.N), "requests/op")
		})
	}
}
