package main

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/pattern"
)

// pattern runs one of slatebench's application patterns, and then its audit.
func (r *runner) pattern(ctx context.Context) error {
	spec, _ := pattern.Find(r.Name)
	var job *pattern.Job
	err := r.Setup.with(ctx, func(e engine) (err error) {
		if job, err = spec.Start(ctx, e, pattern.Config{Records: r.Flags.Records / 10, Clients: r.Flags.Clients}); err != nil {
			return err
		}
		return r.measureWarm(ctx, "", func(p *harness.Phase) (int64, error) {
			err := job.Drive(ctx, p)
			return p.Count(pattern.Op), err
		})
	})
	if err != nil {
		return err
	}
	return r.Setup.with(ctx, func(e engine) error {
		_, err := job.Audit(ctx, e)
		return err
	})
}

func (e slatekvEngine) Conn() pattern.Conn { return pattern.Slatekv(e.db).Conn() }
func (e pebbleEngine) Conn() pattern.Conn  { return &pebbleConn{db: e.db, batch: e.db.NewBatch()} }

// A pebbleConn stores each row's expiry after its value, or zero, and hides the rows that are
// past it. It never removes them. A counter is the list of the expiries of its additions.
type pebbleConn struct {
	db     *pebble.DB
	batch  *pebble.Batch
	buffer []byte
	err    error // of the staged writes
}

const expirySize = 8

func expired(expiry []byte) bool {
	at := int64(binary.BigEndian.Uint64(expiry))
	return at != 0 && at <= time.Now().UnixMilli()
}

func (c *pebbleConn) stamp(value []byte, ttl time.Duration) []byte {
	var at int64
	if ttl != 0 {
		at = time.Now().Add(ttl).UnixMilli()
	}
	c.buffer = binary.BigEndian.AppendUint64(append(c.buffer[:0], value...), uint64(at))
	return c.buffer
}

func unstamp(stored []byte) (value []byte, live bool) {
	end := len(stored) - expirySize
	return stored[:end], !expired(stored[end:])
}

// lend passes use the stored bytes of key, if there are any.
func (c *pebbleConn) lend(key []byte, use func(stored []byte)) error {
	stored, lease, err := c.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	use(stored)
	return lease.Close()
}

func (c *pebbleConn) Get(_ context.Context, dst, key []byte) (_ []byte, found bool, err error) {
	err = c.lend(key, func(stored []byte) {
		if value, live := unstamp(stored); live {
			dst, found = append(dst, value...), true
		}
	})
	return dst, found, err
}

func (c *pebbleConn) Count(_ context.Context, key []byte) (count int, err error) {
	err = c.lend(key, func(expiries []byte) {
		// A compaction may have turned the operands into a value, which is read without a merge.
		for now := time.Now().UnixMilli(); len(expiries) > 0; expiries = expiries[expirySize:] {
			if int64(binary.BigEndian.Uint64(expiries)) > now {
				count++
			}
		}
	})
	return count, err
}

func (c *pebbleConn) Scan(_ context.Context, start, end []byte, visit func(key, value []byte) bool) error {
	it, err := c.db.NewIter(&pebble.IterOptions{LowerBound: start, UpperBound: end})
	if err != nil {
		return err
	}
	for ok := it.First(); ok; ok = it.Next() {
		stored, err := it.ValueAndErr()
		if err != nil {
			return errors.Join(err, it.Close())
		}
		if value, live := unstamp(stored); live && !visit(it.Key(), value) {
			break
		}
	}
	return it.Close()
}

func (c *pebbleConn) note(err error) { c.err = errors.Join(c.err, err) }

func (c *pebbleConn) Put(key, value []byte, ttl time.Duration) {
	c.note(c.batch.Set(key, c.stamp(value, ttl), nil))
}

func (c *pebbleConn) Add(key []byte, ttl time.Duration) {
	c.note(c.batch.Merge(key, c.stamp(nil, ttl), nil))
}
func (c *pebbleConn) Delete(key []byte)             { c.note(c.batch.Delete(key, nil)) }
func (c *pebbleConn) DeleteRange(start, end []byte) { c.note(c.batch.DeleteRange(start, end, nil)) }

func (c *pebbleConn) Commit(context.Context) error {
	c.note(c.batch.Commit(pebble.NoSync))
	c.batch.Reset()
	return c.err
}

// expiringList is the merge operator of the counters. It keeps the expiries that are still to come.
var expiringList = &pebble.Merger{
	Name: "expiring-list",
	Merge: func(_, value []byte) (pebble.ValueMerger, error) {
		list := &expiryList{now: time.Now().UnixMilli()}
		return list, list.MergeNewer(value)
	},
}

type expiryList struct {
	now  int64
	live []byte
}

func (l *expiryList) MergeNewer(value []byte) error {
	for ; len(value) >= expirySize; value = value[expirySize:] {
		if int64(binary.BigEndian.Uint64(value)) > l.now {
			l.live = append(l.live, value[:expirySize]...)
		}
	}
	return nil
}

func (l *expiryList) MergeOlder(value []byte) error { return l.MergeNewer(value) }

func (l *expiryList) Finish(bool) ([]byte, io.Closer, error) { return l.live, nil, nil }
