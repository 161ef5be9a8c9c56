package pattern

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/slatekv/slatekv/db"
)

// A Store is a database under test.
type Store interface {
	// Conn returns the calls of one client.
	Conn() Conn
}

// A Conn is used by one goroutine, and keeps none of its arguments. Its writes are staged
// until Commit.
type Conn interface {
	// Get appends the value of key to dst, and reports whether there is one.
	Get(ctx context.Context, dst, key []byte) (value []byte, found bool, err error)
	// Scan lends visit the rows from start up to end, in order, until it returns false.
	Scan(ctx context.Context, start, end []byte, visit func(key, value []byte) bool) error
	// Count returns how many of the additions to key have yet to expire.
	Count(ctx context.Context, key []byte) (int, error)

	// Put writes a row, which expires after ttl unless that is zero.
	Put(key, value []byte, ttl time.Duration)
	// Add adds one to a counter, for the length of ttl.
	Add(key []byte, ttl time.Duration)
	Delete(key []byte)
	DeleteRange(start, end []byte)
	// Commit applies the staged writes atomically, and does not wait for durability.
	Commit(ctx context.Context) error
}

// Slatekv returns d as a store. For counters, its merge operator must be db.Int64Add.
func Slatekv(d *db.DB) Store { return slatekv{d} }

type slatekv struct{ db *db.DB }

func (s slatekv) Conn() Conn { return &conn{db: s.db} }

type conn struct {
	db    *db.DB
	batch db.Batch
	sum   [8]byte
}

var one = binary.BigEndian.AppendUint64(nil, 1)

func (c *conn) Get(ctx context.Context, dst, key []byte) ([]byte, bool, error) {
	value, err := c.db.GetInto(ctx, dst, key)
	if errors.Is(err, db.ErrNotFound) {
		return dst, false, nil
	}
	return value, err == nil, err
}

func (c *conn) Scan(ctx context.Context, start, end []byte, visit func(key, value []byte) bool) error {
	for row, err := range c.db.Scan(ctx, db.Range{Start: start, End: end}, &db.ScanOptions{Borrow: true}) {
		if err != nil || !visit(row.Key, row.Value) {
			return err
		}
	}
	return nil
}

func (c *conn) Count(ctx context.Context, key []byte) (int, error) {
	sum, found, err := c.Get(ctx, c.sum[:0], key)
	if !found {
		return 0, err
	}
	return int(binary.BigEndian.Uint64(sum)), nil
}

func (c *conn) Put(key, value []byte, ttl time.Duration) {
	if ttl == 0 {
		c.batch.Put(key, value)
	} else {
		c.batch.PutExpiring(key, value, db.TTL(ttl))
	}
}

func (c *conn) Add(key []byte, ttl time.Duration) { c.batch.MergeExpiring(key, one, db.TTL(ttl)) }
func (c *conn) Delete(key []byte)                 { c.batch.Delete(key) }
func (c *conn) DeleteRange(start, end []byte)     { c.batch.DeleteRange(db.Range{Start: start, End: end}) }

func (c *conn) Commit(ctx context.Context) error {
	_, err := c.db.Write(ctx, &c.batch, &db.WriteOptions{NoWait: true})
	c.batch.Reset()
	return err
}
