package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// onEachRole tells a story of the writer's node, and then of another.
func onEachRole(t *testing.T, o db.Options, tell func(w *World, n, other *Node)) {
	Variants(t, map[string]bool{"writer": true, "follower": false}, func(w *World, leads bool) {
		a, b, c := w.Three(o)
		if leads {
			tell(w, a, c)
		} else {
			tell(w, b, c)
		}
	})
}

func TestEveryKindOfWriteIsSeenEverywhereAtOnce(t *testing.T) {
	keys := &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": make([]byte, 32)}}
	onEachRole(t, db.Options{MergeOperator: db.Append(), Keyring: keys}, func(w *World, n, other *Node) {
		feed, err := other.Feed(w.Ctx, 0)
		w.OK(err)
		want := Rows{}
		check := func(key, value string, err error) {
			w.Helper()
			w.OK(err)
			want[key] = value
			w.Holds(other, want)
			w.Holds(n, want)
		}
		large := Noise("large", 3<<20)
		check("put", "v", n.TryPut("put", "v"))
		check("large", large, n.TryPut("large", large))
		check("put", "vw", n.Merge(w.Ctx, []byte("put"), []byte("w")))
		check("quick", "v", Failure(n.PutWith(w.Ctx, []byte("quick"), []byte("v"), noWait)))
		check("once", "v", Failure(n.PutIfAbsent(w.Ctx, []byte("once"), []byte("v"))))
		check("once", "v", Failure(n.PutIfAbsent(w.Ctx, []byte("once"), []byte("again"))))
		check("once", "w", Failure(n.CompareAndSwap(w.Ctx, []byte("once"), []byte("v"), []byte("w"))))
		for range 6 {
			w.OK(Failure(feed.Next(w.Ctx)))
		}
		check("ingested", "v", Failure(n.Ingest(w.Ctx, Rows{"ingested": "v"}.Sorted())))
		w.Fails(Failure(feed.Next(w.Ctx)), db.ErrExpired, "bypassed")
		check("brief", "v", n.PutExpiring(w.Ctx, []byte("brief"), []byte("v"), db.TTL(time.Minute)))
		w.OK(errors.Join(n.Flush(w.Ctx), n.Compact(w.Ctx, &db.CompactOptions{Full: true}), n.Sync(w.Ctx)))
		w.OK(n.Compact(w.Ctx, &db.CompactOptions{Keys: new(db.Prefix([]byte("l")))}))
		w.OK(Failure(n.Checkpoint(w.Ctx, "here", 0)))
		Pass(time.Minute)
		w.OK(n.DeleteRange(w.Ctx, Between("i", "p")))
		w.Holds(other, Rows{"put": "vw", "quick": "v"})
	})
}

func TestErrorsKeepTheirKindsAcrossNodes(t *testing.T) {
	onEachRole(t, db.Options{}, func(w *World, n, other *Node) {
		other.MustPut("lock", "other")
		var b db.Batch
		b.IfAbsent([]byte("lock"))
		b.Put([]byte("lock"), nil)
		_, err := n.Write(w.Ctx, &b, nil)
		w.Fails(err, db.ErrConflict, "the row exists")
		row, named := errors.AsType[*db.KeyError](err)
		w.Expect(named && string(row.Key) == "lock", "the error names no key: %v", err)
		w.Fails(n.Merge(w.Ctx, []byte("k"), nil), db.ErrInvalid, "merge operator")
		w.Fails(n.WaitDurable(w.Ctx, 1000), db.ErrInvalid, "no write")
		w.Fails(Failure(n.Feed(w.Ctx, 1000)), db.ErrInvalid, "no write")
		n.MustClose()
		w.Fails(n.TryPut("k", "v"), db.ErrClosed)
		w.Fails(Failure(n.Get(w.Ctx, []byte("k"))), db.ErrClosed)
	})
}

func TestMergeNeedsTheWritersOperator(t *testing.T) {
	Story(t, func(w *World) {
		network := NewNetwork()
		w.Join(network, "a", db.Options{})
		w.Fails(w.Join(network, "b", counting).Merge(w.Ctx, []byte("n"), one), db.ErrInvalid, "the writer lacks")
	})
}

func TestCancelledWriteSaysThatItsOutcomeIsUnknown(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(db.Options{})
		slots := a.Link.Hold(Puts(Slots))
		unknown, ok := errors.AsType[*db.OutcomeUnknownError](b.Put(w.Within(100*time.Millisecond), []byte("k"), nil))
		w.Expect(ok, "the outcome is given as known")
		slots.Release()
		w.OK(c.WaitDurable(w.Ctx, unknown.Seq))

		a.Network.Set("a", "b", Way{Dropped: true})
		unknown, ok = errors.AsType[*db.OutcomeUnknownError](b.Put(w.Within(100*time.Millisecond), []byte("l"), nil))
		w.Expect(ok, "the outcome is given as known")
		w.Fails(c.WaitDurable(w.Ctx, unknown.Seq), db.ErrExpired, "never reached its caller")
	})
}

func TestTransactionsConflictAcrossNodes(t *testing.T) {
	for _, flushed := range []bool{false, true} {
		t.Run(fmt.Sprint("flushed=", flushed), func(t *testing.T) {
			onEachRole(t, db.Options{}, func(w *World, n, other *Node) {
				phantom, apart := n.MustBegin(nil), n.MustBegin(nil)
				w.Scan(phantom, db.Prefix([]byte("seat/")))
				w.Scan(apart, db.Prefix([]byte("table/")))
				other.MustPut("seat/7", "taken")
				if flushed {
					other.MustFlush()
				}
				w.OK(errors.Join(phantom.Put([]byte("x"), nil), apart.Put([]byte("y"), nil), Failure(apart.Commit(w.Ctx))))
				w.Fails(Failure(phantom.Commit(w.Ctx)), db.ErrConflict)
				w.Expect(n.Stats().Conflicts == 1, "%d conflicts were counted", n.Stats().Conflicts)
				w.Holds(other, Rows{"seat/7": "taken", "y": ""})
			})
		})
	}
}

func TestSlowUpdateCommitsWithinAFewTries(t *testing.T) {
	onEachRole(t, db.Options{}, func(w *World, n, other *Node) {
		rivals, stop := context.WithCancel(w.Ctx)
		stopped := Start(func() error {
			for rivals.Err() == nil {
				_ = errors.Join(other.Put(rivals, []byte("hot"), nil), other.Flush(rivals)) // the last is cancelled
			}
			return nil
		})
		tries := 0
		w.OK(n.Update(w.Within(time.Minute), func(tx *db.Txn) error {
			tries++
			_, err := tx.Has(w.Ctx, []byte("hot"))
			time.Sleep(300 * time.Millisecond)
			return errors.Join(err, tx.Put([]byte("hot"), []byte("slow")))
		}))
		stop()
		w.OK(stopped())
		w.Expect(tries <= 3, "it took %d tries", tries)
	})
}

func TestFollowersTakeTheWALFromTheWriter(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(db.Options{MemtableSize: 8 << 10})
		fetched := b.Link.Count(Asks(Slots, storetest.Get, storetest.ReadAt, storetest.List))
		for i := range 200 {
			w.TakesAtMost(RoundTrip+time.Millisecond, func() { c.MustPut(Key(i), Noise("", 200)) })
			w.Get(b, Key(i))
		}
		w.Expect(a.Stats().Flushes > 2 && fetched() == 0, "%d requests for the WAL, over %d flushes", fetched(), a.Stats().Flushes)
		b.MustPut("hot", "v")
		for range 100 {
			w.TakesAtMost(time.Millisecond, func() { w.Get(b, "hot") })
			time.Sleep(100 * time.Millisecond)
		}
	})
}

func TestIdleNodesCostUnderADollarAMonth(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(db.Options{})
		b.MustPut("k", "v")
		Pass(time.Minute)
		bill := func() float64 {
			return a.Stats().Requests.Dollars() + b.Stats().Requests.Dollars() + c.Stats().Requests.Dollars()
		}
		before := bill()
		Pass(time.Hour)
		month := (bill() - before) * 730
		w.Logf("$%.2f a month", month)
		w.Expect(month < 1, "three idle nodes cost $%.2f a month", month)
		w.Expect(b.Stats().Lag < time.Second, "an idle follower lags by %v", b.Stats().Lag)
	})
}

func TestDescribeShowsRolesAndLag(t *testing.T) {
	Story(t, func(w *World) {
		a, _, c := w.Three(db.Options{})
		c.Freeze()
		Pass(5 * time.Second)
		nodes := describe(w).Nodes
		w.Expect(len(nodes) == 3 && nodes[2].Lag >= 4*time.Second, "got %+v", nodes)
		want := []db.NodeInfo{{Address: "a:7070", Role: db.RoleWriter}, {Address: "b:7070", Role: db.RoleFollower}}
		Pass(10 * time.Second)
		w.Expect(slices.Equal(describe(w).Nodes, want), "got %+v", describe(w).Nodes)
		a.MustClose()
		Pass(time.Second)
		w.Expect(slices.Equal(describe(w).Nodes, []db.NodeInfo{{Address: "b:7070", Role: db.RoleWriter}}), "got %+v", describe(w).Nodes)
		c.Link.Thaw()
	})
}

func TestNodesYieldToOpenUntilThatWriterEnds(t *testing.T) {
	Variants(t, map[string]func(*Writer){"closed": (*Writer).MustClose, "killed": (*Writer).Kill}, func(w *World, end func(*Writer)) {
		a, b, _ := w.Three(db.Options{})
		_, err := w.Process(db.Options{RefuseLiveWriter: true}).TryOpen()
		w.Fails(err, db.ErrConflict, "live writer")
		plain := w.Open(db.Options{})
		written := Start(func() error { return b.TryPut("k", "node") })
		Pass(3 * time.Minute)
		w.Expect(b.Stats().Role == db.RoleSeeking && b.Stats().Failures > 0, "a node that cannot write looks healthy")
		plain.MustPut("k", "plain")
		w.Holds(a, Rows{"k": "plain"})
		end(plain)
		w.TakesAtMost(30*time.Second, func() { w.OK(written()) })
		w.Holds(a, Rows{"k": "node"})
	})
}

func TestOldGenerationNeverTakesOver(t *testing.T) {
	Story(t, func(w *World) {
		network := NewNetwork()
		old := w.Join(network, "old", db.Options{Generation: 1})
		young := w.Join(network, "young", db.Options{Generation: 2})
		thaw := old.Freeze()
		young.MustPut("k", "v")
		thaw()
		old.MustPut("k", "through the young one")
		_, err := w.Process(db.Options{Generation: 1}).TryJoin(w.Ctx, network, "late", cluster.Options{})
		w.Fails(err, db.ErrFenced, "generation")
		young.MustClose()
		w.Fails(old.Put(w.Within(time.Minute), []byte("k"), nil), context.DeadlineExceeded)
		w.Holds(old, Rows{"k": "through the young one"})
	})
}

func TestNodesThatStartTogetherCreateOneDatabase(t *testing.T) {
	Story(t, func(w *World) {
		network, nodes := NewNetwork(), make([]*Node, 5)
		w.OK(Together(len(nodes), func(i int) (err error) {
			if nodes[i], err = w.Process(counting).Slowed(RoundTrip).TryJoin(w.Ctx, network, Key(i), cluster.Options{}); err != nil {
				return err
			}
			return nodes[i].Merge(w.Ctx, []byte("n"), one)
		}))
		w.Expect(count(w, w.Leader(nodes...), "n") == 5 && describe(w).Takeovers == 0, "%d takeovers", describe(w).Takeovers)
	})
}

func TestOpenNamesAWriterThatRunsButCannotBeReached(t *testing.T) {
	Story(t, func(w *World) {
		network := NewNetwork()
		_, err := w.Process(db.Options{}).TryJoin(w.Ctx, network, "a", cluster.Options{Advertise: "wrong"})
		w.OK(err)
		_, err = w.Process(db.Options{}).TryJoin(w.Ctx, network, "b", cluster.Options{})
		w.Fails(err, db.ErrUnavailable, "wrong:7070", "advertises")
		w.Expect(describe(w).Takeovers == 0, "the writer was replaced")
	})
}

func connect(w *World, p *Process, network *Network) (*db.DB, error) {
	d, err := cluster.Connect(w.Ctx, w.URL, &cluster.Options{Options: p.Options, Dial: network.Dialer("guest")})
	if err == nil {
		p.AtExit(d.Close)
	}
	return d, err
}

func TestGuestWorksThroughNodesAndNeverLeads(t *testing.T) {
	Story(t, func(w *World) {
		w.Open(db.Options{}).MustClose()
		w.Fails(Failure(connect(w, w.Process(db.Options{}), NewNetwork())), cluster.ErrNoNode)
		a, b, c := w.Three(db.Options{})
		guest, err := connect(w, w.Process(db.Options{}), a.Network)
		w.OK(err)
		a.Kill()
		w.OK(guest.Put(w.Ctx, []byte("k"), []byte("v")))
		w.Holds(b, Rows{"k": "v"})
		b.Kill()
		c.Kill()
		w.Fails(guest.Put(w.Ctx, []byte("k"), nil), cluster.ErrNoNode)
	})
}

func TestReadersCredentialsCannotWriteThroughANode(t *testing.T) {
	Story(t, func(w *World) {
		a, _, _ := w.Three(db.Options{})
		reader := w.Process(db.Options{})
		reader.Link.Refuse(Puts(Manifest), objstore.ErrDenied)
		w.Fails(Failure(connect(w, reader, a.Network)), objstore.ErrDenied)
	})
}

func TestDestroyEndsEveryNode(t *testing.T) {
	Story(t, func(w *World) {
		a, b, c := w.Three(db.Options{})
		w.OK(db.Destroy(w.Ctx, w.URL, w.Options()))
		for _, n := range []*Node{a, b, c} {
			Pass(10 * time.Second)
			w.Fails(n.Err(), db.ErrNoDatabase)
		}
	})
}

func TestReadWaitsOnlyForUndurableWritesToItsKey(t *testing.T) {
	onEachRole(t, db.Options{}, func(w *World, n, other *Node) {
		other.MustPut("calm", "v")
		w.Get(n, "calm")
		w.OK(Failure(other.PutWith(w.Ctx, []byte("busy"), []byte("v"), noWait)))
		w.TakesAtMost(time.Millisecond, func() { w.Get(n, "calm") })
		w.Fails(Failure(n.GetRow(w.Ctx, []byte("busy"), &db.ReadOptions{Durable: true})), db.ErrNotFound)
		w.Get(n, "busy")
		w.Expect(n.Stats().Durable == 2, "a read showed a write that was not durable")
	})
}

func TestEachNodeCountsItsOwnCalls(t *testing.T) {
	onEachRole(t, db.Options{}, func(w *World, n, other *Node) {
		other.MustPut("k", "v")
		n.MustPut("k", "w")
		w.Get(n, "k")
		w.Scan(n, db.Range{}) // which scans in both directions
		s := n.Stats()
		w.Expect(s.Writes.Count == 1 && s.Gets.Count == 1 && s.Scans.Count == 2, "counted %+v", s)
		w.Expect(s.Writes.Latency.Seconds >= RoundTrip.Seconds(), "the write took %v s", s.Writes.Latency.Seconds)
	})
}
