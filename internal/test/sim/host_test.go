package sim

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/db"
)

// scratchDisk writes junk into the files of every disk cache, in use or not.
func (w *world) scratchDisk() {
	w.note("disk", "is scratched")
	names, _ := filepath.Glob(filepath.Join(w.disk, "*", "*")) // it fails only on a bad pattern
	for _, name := range names {
		file, err := os.OpenFile(name, os.O_WRONLY, 0)
		if err != nil {
			continue
		}
		if info, err := file.Stat(); err == nil && info.Size() > 0 {
			// A tiny table fills only the start of a page.
			const page = 64 << 10
			at := w.dice.Int64N(info.Size())
			_, _ = file.WriteAt([]byte("junk"), at-at%page+at%512)
		}
		_ = file.Close()
	}
}

// shareWithNeighbour puts a cache and a budget in o, and runs another database on
// them. The function that it returns ends that, once o's own has closed.
func (p *process) shareWithNeighbour(o *db.Options) (end func()) {
	if !p.crowded {
		return func() {}
	}
	shared, err := cache.New(cache.Options{RAM: o.CacheRAM, Dir: o.CacheDir, Disk: o.CacheDisk, Logger: o.Logger})
	if err == nil {
		o.Budget, err = db.NewBudget(db.Limits{Memory: o.MemtableSize << p.dice.IntN(4), Requests: pick(p.dice, 4, 32), Compactions: 1})
	}
	if err != nil {
		p.failf("%s cannot share: %v", p.name, err)
		return func() {}
	}
	o.Cache, o.Memory, o.CacheRAM, o.CacheDir, o.CacheDisk = shared, 0, 0, "", 0

	ctx, stop := p.lifetime(p.length)
	var neighbour sync.WaitGroup
	c := (&handle{process: p}).client(ctx, p.dice, nil)
	neighbour.Go(func() { c.liveNextDoor(o) })
	return func() {
		stop()
		neighbour.Wait()
		if err := shared.Close(); err != nil {
			p.failf("%s: %v", p.name, err)
		}
	}
}

// liveNextDoor writes the model's keys in a database of its own, and reads them back.
func (c *client) liveNextDoor(o *db.Options) {
	if !c.try("open next door", func(ctx context.Context) (err error) {
		c.db, err = db.Open(ctx, c.URLOf("beside-"+c.name), o)
		return err
	}) {
		return
	}
	defer c.try("close next door", c.db.Close)
	for c.pause(c.ctx, c.dice.upTo(2*time.Second)) {
		put := change{op: db.OpPut, key: pick(c.dice, c.names...), value: c.unique() + strings.Repeat(".", c.dice.IntN(4<<10))}
		c.try("work next door", func(ctx context.Context) error {
			_, err := c.db.Write(ctx, batchOf([]change{put}), &db.WriteOptions{NoWait: true})
			if err == nil && c.dice.oneIn(2) {
				err = c.db.Flush(ctx)
			}
			if err != nil {
				return err
			}
			return expect(ctx, c.db, cell{put.key, put.value, true})
		})
	}
}

// expect reads a row often enough for it to be cached.
func expect(ctx context.Context, r db.Readable, want cell) error {
	for range 3 {
		if got, err := get(ctx, r, want.key, nil); err != nil {
			return err
		} else if got != want {
			return fmt.Errorf("%w: got %v, want %v", db.ErrCorrupt, got, want)
		}
	}
	return nil
}
