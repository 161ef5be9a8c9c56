package sim

import (
	"bytes"
	"context"
)

// A sieve is a compaction filter that drops dross and refines ore. It passes the
// model's rows unchanged, so the model need not know when compaction ran.
type sieve struct{}

const dross, ore, metal = "dross", "ore", "metal"

func (sieve) Name() string { return "sieve" }

func (sieve) Filter(_, value []byte) ([]byte, bool, error) {
	if string(value) == ore {
		return []byte(metal), true, nil
	}
	return bytes.Clone(value), string(value) != dross, nil
}

// sift writes a row for the filter above an older one, and reads it into the cache.
// After a full compaction, whoever does the work, only the filter's result may show.
func (c *client) sift() {
	key, value := "s"+c.unique(), pick(c.dice, dross, ore)
	want := cell{key: key}
	if value == ore {
		want = cell{key, metal, true}
	}
	for _, value := range []string{"older", value} {
		if !c.try("put "+key, func(ctx context.Context) error { return c.db.Put(ctx, []byte(key), []byte(value)) }) || !c.try("flush", c.db.Flush) {
			return
		}
	}
	c.try("read "+key, func(ctx context.Context) error {
		_, err := c.db.GetMany(ctx, [][]byte{[]byte(key), []byte(key), []byte(key)}, nil)
		return err
	})
	if c.try("compact", c.excuseMood(c.compactAll)) && c.sync() {
		c.try("read "+key, func(ctx context.Context) error { return expect(ctx, c.db, want) })
	}
}
