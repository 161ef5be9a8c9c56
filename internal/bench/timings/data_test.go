package timings

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/bench/dataset"
)

var noWait = &db.WriteOptions{NoWait: true}

// each applies op to every row, in order and in batches.
func (l *database) each(ctx context.Context, d *db.DB, op func(b *db.Batch, key, value []byte)) error {
	var b db.Batch
	for key, value := range l.shape.Rows() {
		op(&b, key, value)
		if b.Len() == 1000 {
			if _, err := d.Write(ctx, &b, noWait); err != nil {
				return err
			}
			b.Reset()
		}
	}
	_, err := d.Write(ctx, &b, noWait)
	return errors.Join(err, d.Sync(ctx))
}

// shrink waits, giving no command, until the database is at most 1.3 times live.
func (l *database) shrink(ctx context.Context, after string, live float64) error {
	for start := time.Now(); ; {
		stored, err := l.stored(ctx)
		if err != nil {
			return err
		} else if stored <= 1.3*live || time.Since(start) > 5*time.Minute {
			fmt.Printf("stored for each live byte, %.0f s after %s: %.2f\n", time.Since(start).Seconds(), after, stored/live)
			return nil
		} else if err := kv.Sleep(ctx, 2*time.Second, nil); err != nil {
			return err
		}
	}
}

func (l *database) load(ctx context.Context) error {
	return l.write(ctx, func(d *db.DB) error {
		took, err := timed("ordered load with the WAL on", 1, func() error { return l.each(ctx, d, (*db.Batch).Put) })
		if err != nil {
			return err
		}
		live := float64(l.shape.Bytes())
		err = errors.Join(l.shrink(ctx, "the load", live), d.Flush(ctx))
		fmt.Printf("loaded %.0f rows a second, with %.2f bytes PUT for each\n", float64(l.shape.Records)/took.Seconds(), float64(d.Stats().Requests.Put.Bytes)/live)
		return err
	})
}

func (l *database) reclaim(ctx context.Context) error {
	return l.write(ctx, func(d *db.DB) error {
		n := 0
		err := l.each(ctx, d, func(b *db.Batch, key, _ []byte) {
			n++
			if n%10 != 0 {
				b.Delete(key)
			}
		})
		if err != nil {
			return err
		}
		return l.shrink(ctx, "deleting 90% of the rows", float64(l.shape.Bytes())/10)
	})
}

func (l *database) key(row int64) []byte { return slices.Clone(l.shape.Codec().Key(dataset.Row(row))) }

func (l *database) keys(n int) (keys [][]byte) {
	codec := l.shape.Codec()
	for range n {
		keys = append(keys, slices.Clone(codec.Key(dataset.Row(rand.Int64N(l.shape.Records)))))
	}
	return keys
}

func (l *database) reads(ctx context.Context) error {
	return l.write(ctx, func(d *db.DB) error {
		cold := &db.ReadOptions{NoCache: true}
		if _, err := d.GetMany(ctx, l.keys(int(min(l.shape.Records/2000, 25_000))), nil); err != nil { // brings the filters in
			return err
		}
		keys, before := l.keys(200), d.Stats().Requests
		get, err := timed("cold Get", len(keys), func() error {
			_, err := d.GetRow(ctx, keys[0], cold)
			keys = keys[1:]
			return err
		})
		if err != nil {
			return err
		}
		used := d.Stats().Requests.Sub(before)
		fmt.Printf("GETs for each: %.2f, of which %.2f are hedges\n", float64(used.Get.Requests)/200, float64(used.Hedges)/200)
		many, err := timed("GetMany of 100 cold keys", 30, func() error {
			_, err := d.GetMany(ctx, l.keys(100), cold)
			return err
		})
		if err != nil {
			return err
		}
		fmt.Printf("that is %.1f cold Gets; filters and indexes take %d MiB\n", float64(many)/float64(get), d.Stats().Cache.MetaBytes>>20)
		rows := min(l.shape.Records-1, 4_000_000)
		took, err := timed("long cold scan", 1, func() error {
			for _, err := range d.Scan(ctx, db.Range{End: l.key(rows)}, &db.ScanOptions{Borrow: true, NoCache: true}) {
				if err != nil {
					return err
				}
			}
			return nil
		})
		fmt.Printf("that is %.0f MB a second\n", float64(rows*l.shape.RowSize())/1e6/took.Seconds())
		return err
	})
}

// smallCache repeats the reads with a cache too small for the filters of a large database.
func (l *database) smallCache(ctx context.Context) error {
	small := *l
	small.ram = 64 << 20
	fmt.Printf("with %d MiB of cache:\n", small.ram>>20)
	return small.reads(ctx)
}

func (l *database) clones(ctx context.Context) error {
	middle := l.key(l.shape.Records / 2)
	copies := []string{l.below("union"), l.below("clone"), l.below("low"), l.below("high")}
	clone := func(dst string, keys db.Range) func() error {
		return func() error { return db.Clone(ctx, dst, db.Source{URL: l.url, Checkpoint: "c", Keys: keys}, nil) }
	}
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"checkpoint", func() error { _, err := db.CreateCheckpoint(ctx, l.url, "c", 0, nil); return err }},
		{"clone", clone(copies[1], db.Range{})},
		{"split, lower half", clone(copies[2], db.Range{End: middle})},
		{"split, upper half", clone(copies[3], db.Range{Start: middle})},
		{"union", func() error { return db.Union(ctx, copies[0], []db.Source{{URL: copies[2]}, {URL: copies[3]}}, nil) }},
	} {
		if _, err := timed(step.name, 1, step.run); err != nil {
			return err
		}
	}
	for _, url := range copies {
		if err := db.Destroy(ctx, url, nil); err != nil {
			return err
		}
	}
	return db.DeleteCheckpoint(ctx, l.url, "c", nil)
}
