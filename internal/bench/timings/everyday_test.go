package timings

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/slatekv/slatekv/db"
)

// A call is something to time, and how often.
type call struct {
	what  string
	times int
	run   func() error
}

// timeCalls also prints the GETs that each call makes on h.
func timeCalls(h db.Handle, calls ...call) error {
	for _, c := range calls {
		before := h.Stats().Requests
		if _, err := timed(c.what, c.times, c.run); err != nil {
			return err
		}
		if gets := h.Stats().Requests.Sub(before).Get; gets.Requests >= int64(c.times) {
			fmt.Printf("  each makes %.1f GETs, of %d KiB in all\n", float64(gets.Requests)/float64(c.times), gets.Bytes/int64(c.times)>>10)
		}
	}
	return nil
}

func failure[T any](_ T, err error) error { return err }

// everyday times the small calls of an application.
func (l *database) everyday(ctx context.Context) error {
	return l.write(ctx, func(d *db.DB) error {
		return errors.Join(l.pages(ctx, d), l.syncs(ctx, d), l.smallWrites(ctx, d))
	})
}

func (l *database) pages(ctx context.Context, d *db.DB) error {
	if _, err := d.GetMany(ctx, l.keys(1000), &db.ReadOptions{NoCache: true}); err != nil { // brings the indexes in
		return err
	}
	page := func(rows int, o db.ScanOptions) func() error {
		return func() error {
			o.After, o.NoCache, o.Borrow = string(l.key(rand.Int64N(l.shape.Records))), true, true
			c := d.Cursor(ctx, db.Range{}, &o)
			defer c.Close()
			for left := rows; left > 0 && c.Next(); {
				left--
			}
			return c.Err()
		}
	}
	var calls []call
	for _, rows := range []int{100, 1000, 10_000} {
		calls = append(calls,
			call{fmt.Sprintf("%d cold rows with no Limit", rows), 10, page(rows, db.ScanOptions{})},
			call{"with a Limit", 10, page(rows, db.ScanOptions{Limit: rows})},
			call{"in reverse", 10, page(rows, db.ScanOptions{Limit: rows, Reverse: true})})
	}
	c := d.Cursor(ctx, db.Range{}, nil)
	defer c.Close()
	c.Seek(l.key(l.shape.Records / 2))
	return timeCalls(d, append(calls, call{"Next and then Prev", 100, func() error {
		c.Next()
		c.Prev()
		return c.Err()
	}})...)
}

func (l *database) syncs(ctx context.Context, d *db.DB) error {
	for _, o := range []db.Options{{}, {NoPin: true}} {
		r, err := db.OpenReader(ctx, l.url, &o)
		if err != nil {
			return err
		}
		err = timeCalls(r, call{fmt.Sprintf("Sync of a reader, NoPin %v", o.NoPin), 10, func() error { return r.Sync(ctx) }})
		if err := errors.Join(err, r.Close(ctx)); err != nil {
			return err
		}
	}
	return timeCalls(d, call{"a no-wait Put and Sync", 10, func() error {
		return errors.Join(failure(d.PutWith(ctx, []byte("probe"), nil, noWait)), d.Sync(ctx))
	}})
}

func (l *database) smallWrites(ctx context.Context, d *db.DB) error {
	const writes = 100_000
	feed, err := d.Feed(ctx, d.Stats().Durable)
	if err != nil {
		return err
	}
	defer feed.Close()
	feed.Only(db.Prefix([]byte("rare")))
	key := []byte("probe")
	var take, release, many db.Batch
	take.IfAbsent([]byte("lock"))
	take.PutExpiring([]byte("lock"), key, db.TTL(time.Minute))
	release.IfEqual([]byte("lock"), key)
	release.Delete([]byte("lock"))
	lock := func(o *db.WriteOptions) func() error {
		return func() error { return errors.Join(failure(d.Write(ctx, &take, o)), failure(d.Write(ctx, &release, o))) }
	}
	for range 1000 {
		many.Put(key, key)
	}
	return timeCalls(d,
		call{"a no-wait Put", writes, func() error { return failure(d.PutWith(ctx, key, key, noWait)) }},
		call{"a feed of one range passes over those", 1, func() error {
			return errors.Join(d.Put(ctx, []byte("rare"), nil), failure(feed.Next(ctx)))
		}},
		call{"lock and unlock", 10, lock(nil)},
		call{"the same without waiting", writes, lock(noWait)},
		call{"reading back a batch of 1,000", 100, func() (err error) {
			for _, err = range many.Changes() {
				if err != nil {
					break
				}
			}
			return err
		}})
}
