package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var (
	counting = db.Options{MergeOperator: db.Int64Add()}
	noWait   = &db.WriteOptions{NoWait: true}
	one      = db.EncodeInt64(1)
)

func count(w *World, r db.Readable, key string) int64 {
	w.Helper()
	n, err := db.DecodeInt64([]byte(w.Get(r, key)))
	w.OK(err)
	return n
}

func describe(w *World) db.Info {
	w.Helper()
	info, err := db.Describe(w.Ctx, w.URL, w.Options())
	w.OK(err)
	return info
}

func TestWritesPauseBriefly(t *testing.T) {
	type failure struct {
		strike func(*Node)
		pause  time.Duration
	}
	Variants(t, map[string]failure{
		"killed": {(*Node).Kill, 1500 * time.Millisecond},
		"frozen": {func(n *Node) { n.Freeze() }, 2600 * time.Millisecond},
		"closed": {func(n *Node) { n.MustClose() }, 500 * time.Millisecond},
	}, func(w *World, f failure) {
		a, b, c := w.Three(counting)
		b.MustMerge("n", string(one))
		w.TakesAtMost(f.pause, func() {
			f.strike(a)
			w.OK(Together(20, func(i int) error { return []*Node{b, c}[i%2].Merge(w.Ctx, []byte("n"), one) }))
		})
		w.Expect(count(w, c, "n") == 21, "the count is %d", count(w, c, "n"))
	})
}

func TestOneOfTwoTakesOver(t *testing.T) {
	Variants(t, map[string]func(*Node){"killed": (*Node).Kill, "frozen": func(n *Node) { n.Freeze() }}, func(w *World, strike func(*Node)) {
		network := NewNetwork()
		a, b := w.Join(network, "a", counting), w.Join(network, "b", counting)
		strike(a)
		w.TakesAtMost(4*time.Second, func() { b.MustPut("k", "v") })
		w.Expect(b.Stats().Takeovers == 1, "%d takeovers", b.Stats().Takeovers)
	})
}

func TestLoneNodeRestarts(t *testing.T) {
	type restart struct {
		host  string
		limit time.Duration
	}
	Variants(t, map[string]restart{"in its place": {"a", 2 * time.Second}, "elsewhere": {"b", 8 * time.Second}}, func(w *World, r restart) {
		network := NewNetwork()
		a := w.Join(network, "a", counting)
		a.MustPut("k", "v")
		a.Kill()
		w.TakesAtMost(r.limit, func() { w.Holds(w.Join(network, r.host, counting), Rows{"k": "v"}) })
	})
}

// The writer dies after the batch is in the store, or before, and its sender has heard nothing.
func TestUnansweredWriteIsAppliedOnce(t *testing.T) {
	deafen := func(n *Node) { n.Network.Set("a", n.Host, Way{Dropped: true}) }
	writes := map[string]func(w *World, n *Node) error{
		"merge": func(w *World, n *Node) error {
			deafen(n)
			return n.Merge(w.Ctx, []byte("n"), one)
		},
		"condition": func(w *World, n *Node) error {
			var b db.Batch
			b.IfAbsent([]byte("n"))
			b.Merge([]byte("n"), one)
			deafen(n)
			return Failure(n.Write(w.Ctx, &b, nil))
		},
		"transaction": func(w *World, n *Node) error {
			tx, err := n.Begin(w.Ctx, nil)
			w.OK(err)
			deafen(n)
			return errors.Join(tx.Merge([]byte("n"), one), Failure(tx.Commit(w.Ctx)))
		},
	}
	for _, landed := range []bool{true, false} {
		t.Run(fmt.Sprint("landed=", landed), func(t *testing.T) {
			Variants(t, writes, func(w *World, write func(*World, *Node) error) {
				a, b, c := w.Three(counting)
				if !landed {
					a.Link.Hold(Puts(Slots))
				}
				slots := a.Link.Count(Puts(Slots))
				done := Start(func() error { return write(w, b) })
				Pass(5 * RoundTrip)
				w.Expect(slots() > 0 || !landed, "the write never reached the WAL")
				a.Kill()
				w.OK(done())
				w.Expect(count(w, c, "n") == 1, "the count is %d", count(w, c, "n"))
			})
		})
	}
}

func TestUnansweredWriteIsFoundAfterFlushAndGC(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(db.Options{MergeOperator: db.Int64Add(), Retention: -1})
		a.Network.Set("", "b", Way{Dropped: true})
		done := Start(func() error { return b.Merge(w.Ctx, []byte("n"), one) })
		for range 5 {
			Pass(3 * time.Second)
			c.MustMerge("n", string(one))
			c.MustFlush()
			w.Collect()
		}
		a.Network.Heal()
		w.OK(done())
		w.Expect(count(w, b, "n") == 6, "the count is %d", count(w, b, "n"))
	})
}

func TestUnansweredIngestOrRestoreIsAppliedOnce(t *testing.T) {
	Variants(t, map[string]func(*World, *Node) (db.Seq, error){
		"ingest":  func(w *World, n *Node) (db.Seq, error) { return n.Ingest(w.Ctx, Rows{"k": "first"}.Sorted()) },
		"restore": func(w *World, n *Node) (db.Seq, error) { return n.Restore(w.Ctx, db.AtSeq(1), db.Everything()) },
	}, func(w *World, bypass func(*World, *Node) (db.Seq, error)) {
		a, b, c := w.Three(db.Options{Retention: time.Hour})
		a.MustPut("k", "first")
		a.MustPut("k", "second")
		a.Link.Once(Puts(Manifest), func() { a.Network.Set("a", "b", Way{Dropped: true}) })
		done := Start(func() error { return Failure(bypass(w, b)) })
		Pass(30 * RoundTrip)
		w.Holds(c, Rows{"k": "first"})
		c.MustPut("k", "later")
		a.Kill()
		w.OK(done())
		w.Holds(b, Rows{"k": "later"})
	})
}

func TestIngestRidesThroughAFailoverUnlessItIsHuge(t *testing.T) {
	Variants(t, map[string]int{"small": 8, "huge": 80}, func(w *World, mebibytes int) {
		a, b, c := w.Three(db.Options{})
		value := make([]byte, 32<<10)
		_, err := b.Ingest(w.Ctx, func(yield func(db.Row, error) bool) {
			for i := 0; i < 32*mebibytes && yield(db.Row{Key: []byte(Key(i)), Value: value}, nil); i++ {
				if i == 32*(mebibytes-3) {
					a.Kill()
				}
			}
		})
		rows := 32 * mebibytes
		if mebibytes > 64 {
			w.Fails(err, db.ErrUnavailable, "none of it has appeared")
			rows, err = 0, nil
		}
		w.OK(err)
		w.Expect(len(w.Scan(c, db.Range{})) == rows, "want %d rows", rows)
	})
}

func TestNodeIsToldOfWritesThatItDidNotWaitForAndLost(t *testing.T) {
	Variants(t, map[string]func(*World, *Node) error{
		"a write": func(_ *World, n *Node) error { return n.TryPut("later", "") },
		"Sync":    func(w *World, n *Node) error { return n.Sync(w.Ctx) },
		"Close":   func(w *World, n *Node) error { return n.Close(w.Ctx) },
	}, func(w *World, call func(*World, *Node) error) {
		a, b, c := w.Three(db.Options{})
		a.Link.Hold(Puts(Slots).FirstObject())
		for _, n := range []*Node{a, b} {
			seq, err := n.PutWith(w.Ctx, []byte("k"), []byte("lost"), noWait)
			w.OK(err)
			defer func() { w.Fails(c.WaitDurable(w.Ctx, seq), db.ErrLost) }()
		}
		thaw := a.Freeze()
		waiting := Start(func() error { return call(w, b) })
		c.MustPut("k", "kept")
		w.Fails(waiting(), db.ErrLost, "NoWait")
		thaw()
		Pass(10 * time.Second)
		w.Fails(call(w, a), db.ErrLost, "NoWait")
		w.Holds(c, Rows{"k": "kept"})
		w.OK(call(w, a))
	})
}

func TestEveryCallThatWaitedIsToldOfALoss(t *testing.T) {
	Story(t, func(w *World) {
		a, b, _ := w.Three(db.Options{})
		w.OK(Failure(b.PutWith(w.Ctx, []byte("k"), nil, noWait)))
		a.Kill()
		w.OK(Together(10, func(int) error {
			if err := b.Sync(w.Ctx); !errors.Is(err, db.ErrLost) {
				return fmt.Errorf("got %w", err)
			}
			return nil
		}))
	})
}

func TestReplacedWriterJudgesNoCondition(t *testing.T) {
	Story(t, func(w *World) {
		a, b, _ := w.Three(db.Options{})
		a.MustPut("k", "old")
		a.Link.Hold(Gets(Manifest))
		a.Network.Isolate("a", Way{Dropped: true})
		b.MustPut("k", "new")
		for _, value := range []string{"old", "new"} {
			var check db.Batch
			check.IfEqual([]byte("k"), []byte(value))
			w.Fails(Failure(a.Write(w.Within(time.Second), &check, nil)), context.DeadlineExceeded)
		}
	})
}

func TestTransactionThatReadALostWriteConflicts(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(db.Options{})
		a.Link.Hold(Puts(Slots).FirstObject())
		w.Fails(a.Put(w.Within(RoundTrip), []byte("x"), []byte("ghost")), db.ErrOutcomeUnknown)
		tx := a.MustBegin(&db.TxnOptions{SnapshotIsolation: true})
		w.OK(tx.Put([]byte("y"), []byte(w.Get(tx, "x"))))
		thaw := a.Freeze()
		w.Leader(b, c)
		thaw()
		w.Fails(Failure(tx.Commit(w.Ctx)), db.ErrConflict, "failover")
		w.Holds(b, Rows{})
	})
}

func TestReplacedWriterServesNoStaleRead(t *testing.T) {
	Variants(t, map[string]func(w *World, b *Node){
		"by a node": func(_ *World, b *Node) { b.MustPut("k", "new") },
		"by Open":   func(w *World, _ *Node) { w.Open(db.Options{}).MustPut("k", "new") },
	}, func(w *World, replace func(*World, *Node)) {
		a, b, _ := w.Three(db.Options{})
		a.MustPut("k", "old")
		w.Holds(a, Rows{"k": "old"}) // its lease is fresh
		a.Link.Hold(Gets(Manifest))
		_ = a.Network.Listen("a").Close()
		a.Network.Reset("a")
		replace(w, b)
		value, err := a.Get(w.Within(time.Second), []byte("k"))
		w.Expect(errors.Is(err, context.DeadlineExceeded), "got %q and %v", value, err)
	})
}

func TestNodeShowsNothingThatTheWriterDoesNot(t *testing.T) {
	Story(t, func(w *World) {
		a, b, _ := w.Three(db.Options{})
		a.MustPut("k", "old")
		news := a.Link.Hold(Asks(Slots, storetest.Put, storetest.Get).Replies())
		done := Start(func() error { return a.TryPut("k", "new") })
		news.Await()
		a.Network.Reset("b") // so it looks in the store, and finds the slot
		Pass(time.Second)
		value, err := b.Get(w.Within(time.Second), []byte("k"))
		w.Expect(err != nil || string(value) == "old", "the follower shows %q", value)
		w.Holds(a, Rows{"k": "old"})
		news.Release()
		w.OK(done())
		w.Holds(b, Rows{"k": "new"})
	})
}

func TestDeposedWriterKeepsItsSnapshotsFeedsAndTransactions(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(db.Options{})
		a.MustPut("k", "1")
		snap := a.MustSnapshot()
		feed, err := a.Feed(w.Ctx, snap.Seq())
		w.OK(err)
		unaffected, affected := a.MustBegin(nil), a.MustBegin(nil)
		w.Lacks(unaffected, "other")
		w.Holds(affected, Rows{"k": "1"})
		thaw := a.Freeze()
		b.MustPut("k", "2")
		c.MustFlush()
		thaw()
		w.Expect(w.Leader(a, b, c) != a, "the old writer took the role back")
		w.Holds(snap, Rows{"k": "1"})
		commit, err := feed.Next(w.Ctx)
		w.OK(err)
		w.Expect(string(commit.Changes[0].Value) == "2", "the feed gave %v", commit)
		w.OK(errors.Join(unaffected.Put([]byte("x"), nil), affected.Put([]byte("y"), nil), Failure(unaffected.Commit(w.Ctx))))
		w.Fails(Failure(affected.Commit(w.Ctx)), db.ErrConflict)
		w.Holds(a, Rows{"k": "2", "x": ""})
	})
}

func TestCutOffNodeStartsNoDuel(t *testing.T) {
	type partition struct {
		cut       func(*Network)
		takeovers int64
	}
	Variants(t, map[string]partition{
		"a follower, in silence":  {func(n *Network) { n.Isolate("c", Way{Dropped: true}) }, 0},
		"a follower, by refusals": {func(n *Network) { n.Isolate("c", Way{Refused: true}); n.Reset("c") }, 0},
		"a follower, one way":     {func(n *Network) { n.Set("", "c", Way{Dropped: true}) }, 0},
		"a follower, from a only": {func(n *Network) { n.Set("c", "a", Way{Dropped: true}) }, 0},
		"the writer":              {func(n *Network) { n.Isolate("a", Way{Dropped: true}) }, 1},
		"the writer, by refusals": {func(n *Network) { n.Isolate("a", Way{Refused: true}); n.Reset("a") }, 1},
		"everybody":               {func(n *Network) { n.Set("a", "", Way{Dropped: true}); n.Set("b", "", Way{Dropped: true}) }, 0},
	}, func(w *World, p partition) {
		a, b, c := w.Three(db.Options{})
		p.cut(a.Network)
		Pass(5 * time.Minute)
		w.Expect(describe(w).Takeovers == p.takeovers, "%d takeovers, want %d", describe(w).Takeovers, p.takeovers)
		a.Network.Heal()
		w.TakesAtMost(3*time.Second, func() { w.OK(errors.Join(a.TryPut("a", ""), b.TryPut("b", ""), c.TryPut("c", ""))) })
	})
}

func TestWriterThatLosesTheStoreIsReplaced(t *testing.T) {
	Variants(t, map[string]Request{"wholly": Asks(Anything, storetest.Get, storetest.Put), "for its WAL": Puts(Slots)}, func(w *World, r Request) {
		a, b, _ := w.Three(db.Options{})
		a.MustPut("k", "old")
		a.Link.Refuse(r, objstore.ErrDenied)
		w.TakesAtMost(40*time.Second, func() { b.MustPut("k", "v") })
	})
}

func TestOutageOfTheStoreChangesNoWriter(t *testing.T) {
	Variants(t, map[string]storetest.Faults{"down": {Outage: true}, "full": {Full: true}}, func(w *World, trouble storetest.Faults) {
		a, b, c := w.Three(db.Options{})
		for _, n := range []*Node{a, b, c} {
			n.Link.SetFaults(trouble)
		}
		w.OK(Failure(b.PutWith(w.Ctx, []byte("k"), []byte("v"), noWait)))
		w.Fails(Failure(a.Snapshot(nil)), db.ErrUnavailable)
		Pass(2 * time.Minute)
		for _, n := range []*Node{a, b, c} {
			n.Slowed(RoundTrip)
		}
		w.OK(b.Sync(w.Ctx))
		Pass(time.Minute)
		w.Holds(c, Rows{"k": "v"})
		w.Expect(w.Leader(a, b, c) == a, "the writer changed")
	})
}

func TestCutOffNodeFailsReadsUnlessTheyMayBeStale(t *testing.T) {
	Story(t, func(w *World) {
		a, b, _ := w.Three(db.Options{})
		stale, err := w.Process(db.Options{}).Slowed(RoundTrip).TryJoin(w.Ctx, a.Network, "d", cluster.Options{LocalReads: time.Second})
		w.OK(err)
		w.OK(Failure(stale.PutWith(w.Ctx, []byte("k"), []byte("own"), noWait)))
		w.Holds(stale, Rows{"k": "own"})
		w.TakesAtMost(0, func() { w.Get(stale, "k") })
		a.Network.Isolate("b", Way{Dropped: true})
		a.Network.Isolate("d", Way{Dropped: true})
		a.MustPut("k", "new")
		Pass(time.Second)
		w.Holds(stale, Rows{"k": "new"})
		w.Fails(Failure(b.Get(w.Ctx, []byte("k"))), db.ErrUnavailable, "no writer")
		w.Expect(b.Stats().Role == db.RoleSeeking, "the role is %s", b.Stats().Role)
	})
}

func TestRollingRestartFailsNoCall(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(counting)
		var calls atomic.Int64
		load := func(n *Node) (stop func() error) {
			var stopped atomic.Bool
			wait := Start(func() error {
				return Together(4, func(i int) (err error) {
					for err == nil && !stopped.Load() {
						calls.Add(1)
						switch i {
						case 0:
							err = n.Update(w.Ctx, func(tx *db.Txn) error {
								return errors.Join(Failure(tx.Has(w.Ctx, []byte(n.Host))), tx.Merge([]byte("n"), one))
							})
						case 1:
							err = errors.Join(Failure(n.MergeWith(w.Ctx, []byte("n"), one, noWait)), Failure(n.Get(w.Ctx, []byte("n"))))
						default:
							err = n.Merge(w.Ctx, []byte("n"), one)
						}
						time.Sleep(10 * time.Millisecond)
					}
					return err
				})
			})
			return func() error {
				stopped.Store(true)
				return wait()
			}
		}
		nodes, stops := []*Node{a, b, c}, []func() error{load(a), load(b), load(c)}
		for round := range 9 {
			Pass(time.Second)
			i := round % 3
			w.OK(stops[i]())
			nodes[i].MustClose()
			nodes[i] = w.Join(a.Network, fmt.Sprint("host", round), counting)
			stops[i] = load(nodes[i])
		}
		w.OK(Together(3, func(i int) error { return stops[i]() }))
		w.Expect(count(w, nodes[0], "n") == calls.Load(), "%d calls counted as %d", calls.Load(), count(w, nodes[0], "n"))
		w.Expect(describe(w).Takeovers == 0, "%d handovers were not clean", describe(w).Takeovers)
	})
}

func TestNodeThatClosesWhileItTakesOverIsReplaced(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(db.Options{})
		slow := c.Link.Hold(Puts(Manifest))
		a.Kill()
		Pass(600 * time.Millisecond)
		w.Expect(describe(w).Takeovers == 1 && b.Stats().Role == db.RoleSeeking, "b is not waiting out the lease")
		b.MustClose()
		slow.Release()
		w.OK(c.Put(w.Within(10*time.Second), []byte("k"), nil))
	})
}
