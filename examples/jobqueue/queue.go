package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/db"
)

// Every job is one row. A waiting job's key holds the time when it is next due, so
// leasing a job is moving it into the future, and a lapsed lease needs no sweeper.
const (
	duePrefix  = "due/"  // due/<milliseconds>/<id>
	deadPrefix = "dead/" // dead/<id>
)

var (
	errEmpty     = errors.New("the queue is empty")
	errNotDue    = errors.New("no job is due yet")
	errLeaseLost = errors.New("the lease lapsed, and the job has moved on")
)

// A job is delivered at least once, until it is finished or runs out of attempts.
type job struct {
	ID       string
	Payload  []byte
	Attempts int
	Due      time.Time // once claimed, the end of the lease
}

func (j job) key() []byte { return fmt.Appendf(nil, "%s%020d/%s", duePrefix, j.Due.UnixMilli(), j.ID) }

func (j job) value() []byte {
	value, _ := json.Marshal(j) // these fields always encode
	return value
}

// A queue is safe for concurrent use. What its methods report is durable.
type queue struct {
	db          *db.DB
	lease       time.Duration // at least a millisecond, so that each claim changes the key
	maxAttempts int
}

// add enqueues all the payloads or none.
func (q *queue) add(ctx context.Context, payloads ...string) error {
	var b db.Batch
	now, group := time.Now(), rand.Text()
	for i, payload := range payloads {
		j := job{ID: fmt.Sprintf("%s-%09d", group, i), Payload: []byte(payload), Due: now}
		b.Put(j.key(), j.value())
	}
	_, err := q.db.Write(ctx, &b, nil)
	return err
}

// claim leases the job that has been due longest, or fails with errEmpty or errNotDue.
// On its way it sets aside the jobs that have no attempts left.
func (q *queue) claim(ctx context.Context) (claimed job, err error) {
	var idle error // returning this from the transaction would undo the setting aside
	err = q.db.Update(ctx, func(tx *db.Txn) error {
		idle = errEmpty
		for row, err := range tx.Scan(ctx, db.Prefix([]byte(duePrefix)), nil) {
			var j job
			if err != nil {
				return err
			} else if err := json.Unmarshal(row.Value, &j); err != nil {
				return fmt.Errorf("job %q: %w", row.Key, err)
			}
			if j.Due.After(time.Now()) {
				idle = errNotDue
				return nil
			}
			if j.Attempts < q.maxAttempts {
				j.Attempts++
				j.Due = time.Now().Add(q.lease)
				claimed, idle = j, nil
				return errors.Join(tx.Delete(row.Key), tx.Put(j.key(), j.value()))
			}
			if err := errors.Join(tx.Delete(row.Key), tx.Put([]byte(deadPrefix+j.ID), row.Value)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return job{}, err
	} else if idle != nil {
		return job{}, idle
	}
	return claimed, nil
}

// renew extends the lease of a claimed job, and returns the job to use from then on.
func (q *queue) renew(ctx context.Context, j job) (job, error) {
	renewed := j
	renewed.Due = time.Now().Add(q.lease)
	return renewed, q.db.Update(ctx, func(tx *db.Txn) error {
		if err := take(ctx, tx, j); err != nil {
			return err
		}
		return tx.Put(renewed.key(), renewed.value())
	})
}

// finish removes a claimed job.
func (q *queue) finish(ctx context.Context, j job) error {
	return q.db.Update(ctx, func(tx *db.Txn) error { return take(ctx, tx, j) })
}

// take deletes the row of a claimed job, unless a later claim has moved it.
func take(ctx context.Context, tx *db.Txn, j job) error {
	if _, err := tx.Get(ctx, j.key()); errors.Is(err, db.ErrNotFound) {
		return errLeaseLost
	} else if err != nil {
		return err
	}
	return tx.Delete(j.key())
}
