package workload

import (
	"context"
	"errors"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
)

// Load fills an empty database with the shape's rows, and leaves it compacted. It
// tells progress, now and then, how many rows it has handed over.
func Load(ctx context.Context, d *db.DB, shape dataset.Shape, progress func(rows int64)) error {
	_, err := d.Ingest(ctx, func(yield func(db.Row, error) bool) {
		var rows int64
		for key, value := range shape.Rows() {
			rows++
			if rows%4096 == 0 {
				progress(rows)
			}
			if !yield(db.Row{Key: key, Value: value}, nil) {
				return
			}
		}
	})
	if err != nil {
		return err
	}
	return d.Compact(ctx, nil)
}

// Slatekv returns d as a target.
func Slatekv(d *db.DB) Target { return slatekv{d} }

type slatekv struct{ db *db.DB }

func (t slatekv) Session() Session { return &session{db: t.db} }

// Durable asks a snapshot, which costs far less than Stats.
func (t slatekv) Durable() (Ticket, error) {
	s, err := t.db.Snapshot(&db.SnapshotOptions{Durable: true})
	if err != nil {
		return 0, err
	}
	defer s.Close()
	return Ticket(s.Seq()), nil
}

type session struct {
	db    *db.DB
	txn   *db.Txn // between Begin and Commit
	batch db.Batch
}

func (s *session) Get(ctx context.Context, dst, key []byte) (value []byte, found bool, err error) {
	if s.txn != nil {
		value, err = s.txn.GetInto(ctx, dst, key)
	} else {
		value, err = s.db.GetInto(ctx, dst, key)
	}
	if err != nil && errors.Is(err, db.ErrNotFound) {
		return value, false, nil
	}
	return value, err == nil, err
}

func (s *session) Put(ctx context.Context, key, value []byte, wait bool) (Ticket, error) {
	if s.txn != nil {
		return 0, s.txn.Put(key, value)
	}
	s.batch.Reset()
	s.batch.Put(key, value)
	seq, err := s.db.Write(ctx, &s.batch, &db.WriteOptions{NoWait: !wait})
	return Ticket(seq), err
}

func (s *session) Scan(ctx context.Context, start []byte, visit func(key, value []byte) bool) error {
	for row, err := range s.db.Scan(ctx, db.Range{Start: start}, &db.ScanOptions{Borrow: true}) {
		if err != nil || !visit(row.Key, row.Value) {
			return err
		}
	}
	return nil
}

func (s *session) Begin(ctx context.Context) (err error) {
	s.txn, err = s.db.Begin(ctx, &db.TxnOptions{NoWait: true})
	return err
}

func (s *session) Commit(ctx context.Context) (Ticket, error) {
	seq, err := s.txn.Commit(ctx)
	s.txn = nil
	if errors.Is(err, db.ErrConflict) {
		return 0, ErrConflict
	}
	return Ticket(seq), err
}
