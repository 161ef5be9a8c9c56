package main

import (
	"context"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/workload"
	_ "github.com/slatekv/slatekv/objstore/s3"
)

// A slatekvEngine runs on its defaults, which notice by themselves what compresses.
type slatekvEngine struct {
	workload.Target
	db  *db.DB
	url string
}

func openSlatekv(ctx context.Context, s setup) (engine, error) {
	o := &db.Options{Memory: writeMemory, CacheRAM: s.Cache, NoWAL: s.NoWAL, DefaultTTL: s.TTL, Retention: -1}
	if s.CacheDir != "" {
		o.CacheDir, o.CacheDisk = s.CacheDir, s.Disk
	}
	if s.Counts {
		o.MergeOperator = db.Int64Add()
	}
	d, err := db.Open(ctx, s.URL, o)
	if err != nil {
		return nil, err
	}
	// The wrapper hides workload.Lagging, whose polling only this side would pay for.
	return slatekvEngine{workload.Slatekv(d), d, s.URL}, nil
}

func (e slatekvEngine) client() client                  { return &slatekvClient{Session: e.Session(), db: e.db} }
func (e slatekvEngine) flush(ctx context.Context) error { return e.db.Flush(ctx) }
func (e slatekvEngine) compact(ctx context.Context) error {
	return e.db.Compact(ctx, &db.CompactOptions{Full: true})
}
func (e slatekvEngine) preload(ctx context.Context) error { return e.db.Preload(ctx, db.Range{}) }
func (e slatekvEngine) close(ctx context.Context) error   { return e.db.Close(ctx) }

func (e slatekvEngine) cloneTo(ctx context.Context, url string) error {
	return db.Clone(ctx, url, db.Source{URL: e.url}, nil)
}

type slatekvClient struct {
	workload.Session
	db    *db.DB
	batch db.Batch
}

func (c *slatekvClient) scanBack(ctx context.Context, end []byte, visit func(key, value []byte) bool) error {
	for row, err := range c.db.Scan(ctx, db.Range{End: end}, &db.ScanOptions{Reverse: true, Borrow: true}) {
		if err != nil || !visit(row.Key, row.Value) {
			return err
		}
	}
	return nil
}

func (c *slatekvClient) delete(ctx context.Context, key []byte) error {
	c.batch.Delete(key)
	return c.commit(ctx)
}

func (c *slatekvClient) stage(key, value []byte) error {
	c.batch.Put(key, value)
	return nil
}

func (c *slatekvClient) commit(ctx context.Context) error {
	_, err := c.db.Write(ctx, &c.batch, &db.WriteOptions{NoWait: true})
	c.batch.Reset()
	return err
}
