package service

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/objstore"
)

// A host keeps a database in memory.
type host struct {
	store    objstore.Store
	db       *db.DB
	reopened func(*db.DB) // if set, it tampers with each later writer
}

func newHost(t *testing.T) *host {
	h := &host{store: objstore.NewMemory()}
	must(t, h.Open(t.Context()))
	t.Cleanup(func() {
		h.Crash()
		h.store.Close()
	})
	return h
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (h *host) DB() *db.DB { return h.db }
func (h *host) Say(string) {}

func (h *host) Crash() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = h.db.Close(ctx)
}

func (h *host) Open(ctx context.Context) (err error) {
	if h.db, err = db.Open(ctx, h.store.Traits().URL, &db.Options{MergeOperator: db.Int64Add()}); err == nil && h.reopened != nil {
		h.reopened(h.db)
	}
	return err
}

func (h *host) OpenReader(ctx context.Context) (*db.Reader, error) {
	return db.OpenReader(ctx, h.store.Traits().URL, nil)
}

type auditor interface {
	Audit(context.Context) (int64, string, error)
}

// auditFailsAfter checks that the audit passes, and that it no longer does after a write.
func auditFailsAfter(t *testing.T, h *host, a auditor, tamper func(*db.Batch)) {
	t.Helper()
	if checked, _, err := a.Audit(t.Context()); err != nil || checked == 0 {
		t.Fatalf("the audit checked %d rows: %v", checked, err)
	}
	var b db.Batch
	tamper(&b)
	_, err := h.db.Write(t.Context(), &b, nil)
	must(t, err)
	if _, _, err := a.Audit(t.Context()); !errors.Is(err, harness.ErrWrong) {
		t.Errorf("after tampering, the audit says %v", err)
	}
}

func TestLedgerAuditNoticesMoneyMadeOrMoved(t *testing.T) {
	for _, taken := range []int64{0, -1} {
		synctest.Test(t, func(t *testing.T) {
			h := newHost(t)
			l, p := NewLedger(h, Config{Accounts: 100, Batch: 1000, Rate: 5000}), harness.NewPhase(2*time.Second)
			must(t, l.Measure(t.Context(), p))
			if n := p.Count(OpDeposit); n != 10_000 || len(l.backlog.Rows) != 2 {
				t.Errorf("%d deposits, and %d seconds of backlog", n, len(l.backlog.Rows))
			}
			auditFailsAfter(t, h, l, func(b *db.Batch) {
				b.Merge(db.EncodeInt64(3), db.EncodeInt64(1))
				b.Merge(db.EncodeInt64(4), db.EncodeInt64(taken))
			})
		})
	}
}

func TestShapesContendWhereTheySay(t *testing.T) {
	for _, s := range shapes {
		sources, destinations := map[uint32]bool{}, map[uint32]bool{}
		for id := range requestID(100_000) {
			r := s.request(id)
			sources[r.from], destinations[r.to] = true, true
			if r.from == r.to || max(r.from, r.to) >= bankAccounts {
				t.Fatalf("%s: %+v", s.name, r)
			}
		}
		want := map[bool]float64{true: 1, false: bankAccounts}
		if math.Abs(float64(len(sources))/want[s.hotSource]-1) > 0.01 || math.Abs(float64(len(destinations))/want[s.hotDestination]-1) > 0.01 {
			t.Errorf("%s: %d sources and %d destinations", s.name, len(sources), len(destinations))
		}
	}
}

func newTransfers(t *testing.T, h *host) *Transfers {
	transfers, err := NewTransfers(t.Context(), h, Config{Rate: 1000, Duration: time.Second})
	must(t, err)
	return transfers
}

func TestEveryAcceptedTransferIsAppliedOnce(t *testing.T) {
	for _, tamper := range []func(*db.Batch){
		func(b *db.Batch) { b.Put(tagged(nil, accountTag, 0), account{balance: openingBalance}.encode(nil)) },
		func(b *db.Batch) { b.Put(tagged(nil, queueTag, 5), request{}.encode(nil)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			h, p := newHost(t), harness.NewPhase(time.Second)
			transfers := newTransfers(t, h)
			must(t, transfers.Measure(t.Context(), p))
			must(t, transfers.Probe(t.Context()))
			var run result.Run
			transfers.Report(&run)
			if p.Count(opAccept) != 1000 || p.Count(OpApply) != 1000 || math.Abs(run.PerSecond-1000) > 50 {
				t.Errorf("accepted %d and applied %d, at %v a second", p.Count(opAccept), p.Count(OpApply), run.PerSecond)
			}
			auditFailsAfter(t, h, transfers, tamper)
		})
	}
}

func TestTransfersThatACrashUndoesAreCountedAsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		transfers := newTransfers(t, h)
		h.reopened = func(d *db.DB) { // as if nothing since the opening had been durable
			must(t, d.DeleteRange(t.Context(), db.Everything()))
			_, err := openBooks(t.Context(), d)
			must(t, err)
		}
		if err := transfers.Probe(t.Context()); !errors.Is(err, harness.ErrWrong) {
			t.Fatalf("got %v", err)
		}
		if v := transfers.crashes[0].Values; v[0] == 0 || v[len(v)-1] != v[0] {
			t.Errorf("%v accepted, and %v lost", v[0], v[len(v)-1])
		}
	})
}

func TestPipelinePassesEveryOrderAtTwentyASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, p := newHost(t), harness.NewPhase(time.Second)
		pipeline := NewPipeline(h, Config{})
		must(t, pipeline.Measure(t.Context(), p))
		if n, took := p.Count(OpOrder), p.Now().Seconds(); n != 850 || math.Abs(took-42.5) > 0.5 || len(pipeline.tables) != 3 {
			t.Errorf("%d orders in %v s, and %d tables", n, took, len(pipeline.tables))
		}
		auditFailsAfter(t, h, pipeline, func(b *db.Batch) { b.Delete(orderKey(400, routed)) })
	})
}

func TestPipelineRefusesAStageThatComesTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		err := together(t.Context(), func(ctx context.Context) error {
			return NewPipeline(h, Config{}).Warm(ctx, harness.NewPhase(2*time.Second))
		}, func(ctx context.Context) error {
			time.Sleep(time.Second)
			return h.db.Put(ctx, orderKey(3, routed), orderValue(3, routed))
		})
		if !errors.Is(err, harness.ErrWrong) {
			t.Errorf("got %v", err)
		}
	})
}
