package pattern

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	stories "github.com/slatekv/slatekv/internal/test/harness"
)

// A faultyConn mishandles one kind of write, once its store says so.
type faultyConn struct {
	Conn
	fault *fault
}

type fault string

func (c faultyConn) Put(key, value []byte, ttl time.Duration) {
	if *c.fault == "keeps rows for ever" {
		ttl = 0
	}
	if *c.fault != "loses puts" {
		c.Conn.Put(key, value, ttl)
	}
}

func (c faultyConn) Add(key []byte, ttl time.Duration) {
	switch *c.fault {
	case "keeps rows for ever":
		c.Conn.Add(key, time.Hour)
	case "loses puts":
	default:
		c.Conn.Add(key, ttl)
	}
}

func (c faultyConn) Delete(key []byte) {
	if *c.fault != "keeps rows for ever" {
		c.Conn.Delete(key)
	}
}

func (c faultyConn) DeleteRange(start, end []byte) {
	if *c.fault != "keeps rows for ever" {
		c.Conn.DeleteRange(start, end)
	}
}

type faultyStore struct {
	Store
	fault fault
}

func (s *faultyStore) Conn() Conn { return faultyConn{s.Store.Conn(), &s.fault} }

func TestEveryWorkloadPassesOnlyOnAStoreThatIsRight(t *testing.T) {
	for _, spec := range All() {
		t.Run(spec.Name, func(t *testing.T) {
			stories.Variants(t, map[string]fault{
				"right": "", "loses puts": "loses puts", "keeps rows for ever": "keeps rows for ever",
			}, func(w *stories.World, fault fault) {
				d := w.Open(db.Options{MergeOperator: db.Int64Add()})
				store := &faultyStore{Store: Slatekv(d.DB)}
				job, err := spec.Start(w.Ctx, store, Config{Records: 2000, Clients: 2, Rate: 100})
				w.OK(err)
				store.fault = fault
				err = run(w.Ctx, job, func() Store { return Slatekv(d.Reopen().DB) })
				w.Expect(errors.Is(err, harness.ErrWrong) == (fault != "") && (err == nil) == (fault == ""), "got %v", err)
			})
		})
	}
}

func run(ctx context.Context, job *Job, reopen func() Store) error {
	p := harness.NewPhase(3 * Lifetime)
	if err := job.Drive(ctx, p); err != nil {
		return err
	} else if p.Count(Op) != 1500 {
		return errors.New("the clients did not keep to the rate")
	}
	_, err := job.Audit(ctx, reopen())
	return err
}
