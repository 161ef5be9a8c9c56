// Package cache is slatekv's hybrid cache: table metadata, hot rows and decoded
// blocks in RAM, and optionally the tables' stored bytes on a local disk, where
// they survive restarts.
//
// A program needs this package only to share one budget between databases: it
// calls [New], hands the [Cache] to each database, and closes it after them.
//
// # Tiers
//
// The rest of the package is for the engine, and may change in any release. [Rows] holds
// the rows of one database handle. An [Object] is one table: it reads bytes through the
// disk tier, and keeps decoded blocks. A [Resident] holds a piece of a table's filter
// and index. Metadata may take half of the RAM, and rows and blocks divide the rest by
// their recent hits. The row and disk tiers are built in internal/caching.
//
// # Invariants
//
// The cache never holds the only copy of anything, so a fault in it costs only time.
// Tables never change, so their bytes and blocks cannot go stale. Rows can, and so each
// carries the generation of the tables that it came from. Bytes from the disk tier are
// unchecked, and the reader verifies them.
//
// # Ownership
//
// Whoever calls New closes the Cache. A database closes its own Rows, and the reader of
// a table closes its Object.
package cache

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/meter"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/internal/caching/diskcache"
	"github.com/slatekv/slatekv/internal/caching/rowcache"
)

// The budgets that zero [Options] stand for.
const (
	DefaultRAM  = 256 << 20
	DefaultDisk = 8 << 30
)

// The largest budgets that the tiers can manage.
const (
	maxRAM  = 4 << 40
	maxDisk = 16 << 40
)

// Bounds on the memory of all fetches that fill the disk tier.
const (
	minFetchMemory = 4 << 20
	maxFetchMemory = 64 << 20
)

// Options are a cache's budgets. The zero value is 256 MiB of RAM and no disk tier.
type Options struct {
	// RAM bounds all RAM tiers together, in bytes, up to 4 TiB. It is used only as they
	// fill. Reads in progress use some more; see docs/cache.md.
	RAM int64
	// Dir turns the disk tier on. The cache keeps its files in a sub-folder, and
	// caches that use one Dir at the same time each get their own.
	Dir string
	// Disk bounds the disk tier, in bytes, up to 16 TiB. The default is 8 GiB.
	Disk int64
	// Logger hears of the first fault of the disk tier. The default is [slog.Default].
	Logger *slog.Logger
}

// A Cache serves any number of databases, and is safe for concurrent use. It runs
// no goroutines. A nil *Cache caches nothing.
type Cache struct {
	rows   *rowcache.Pool
	blocks blockTier
	meta   metaTier
	split  split

	reads         *quota.Reads
	withdrawSpare func()

	disk        *diskcache.Cache // nil without a disk tier
	fetchMemory *semaphore.Weighted
	logger      *slog.Logger

	diskHits, diskMisses meter.Counter
	diskErrors           atomic.Int64
}

// Stats is a cache's activity since it was made, and its present size.
type Stats struct {
	Rows, Blocks, Disk Tier
	// MetaBytes is the RAM held by filters and indexes.
	MetaBytes int64
	// DiskErrors counts failed reads and writes of the disk tier, and the damage
	// found in it. None of them failed a call.
	DiskErrors int64
}

// A Tier counts the lookups in one tier, and the bytes charged to it.
type Tier struct{ Hits, Misses, Bytes int64 }

// New returns a cache. Invalid options are its only error: if the disk cannot be
// used, the cache logs why and works from RAM alone.
func New(o Options) (*Cache, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	ram := cmp.Or(o.RAM, DefaultRAM)
	c := &Cache{logger: cmp.Or(o.Logger, slog.Default()), reads: quota.ForReads(ram), withdrawSpare: offheap.AllowSpare(ram / 8)}
	c.rows = rowcache.New(ram, ram, c.offered)
	c.blocks.init(ram, c.offered)
	c.meta.limit, c.meta.trialShare = ram/2, ram/32
	c.split.ram = ram
	if o.Dir != "" {
		c.fetchMemory = semaphore.NewWeighted(min(max(ram/8, minFetchMemory), maxFetchMemory))
		var err error
		if c.disk, err = diskcache.Open(o.Dir, cmp.Or(o.Disk, DefaultDisk), c.diskFault); err != nil {
			c.diskFault(fmt.Errorf("running without a disk tier: %w", err))
		}
	}
	return c, nil
}

func (o Options) check() error {
	switch {
	case o.RAM < 0:
		return fmt.Errorf("%w cache option: RAM is %d; give a size in bytes, or 0 for the default", kv.ErrInvalid, o.RAM)
	case o.Disk < 0:
		return fmt.Errorf("%w cache option: Disk is %d; give a size in bytes, or 0 for the default", kv.ErrInvalid, o.Disk)
	case o.RAM > maxRAM:
		return fmt.Errorf("%w cache option: RAM is %d bytes; give what the machine can spare, at most 4 TiB", kv.ErrInvalid, o.RAM)
	case o.Disk > maxDisk:
		return fmt.Errorf("%w cache option: Disk is %d bytes; give what the disk can spare, at most 16 TiB", kv.ErrInvalid, o.Disk)
	case o.Dir == "" && o.Disk > 0:
		return fmt.Errorf("%w cache option: Disk is set but Dir is empty; name a folder for the disk tier", kv.ErrInvalid)
	case o.Dir == "":
		return nil
	}
	if info, err := os.Stat(o.Dir); err == nil && !info.IsDir() {
		return fmt.Errorf("%w cache option: Dir %q is a file; name a folder", kv.ErrInvalid, o.Dir)
	}
	return nil
}

func (c *Cache) diskFault(err error) {
	if c.diskErrors.Add(1) == 1 {
		c.logger.Warn("the disk cache has a fault, so reads go to the store instead; further faults are only counted", "error", err)
	}
}

// Close frees the cache's memory and releases its folder. Databases that still
// use it keep working, and read from their stores.
func (c *Cache) Close() error {
	if c == nil {
		return nil
	}
	c.rows.Close()
	c.blocks.close()
	c.withdrawSpare()
	if c.disk == nil {
		return nil
	}
	if err := c.disk.Close(); err != nil {
		return fmt.Errorf("close the disk cache: %w", err)
	}
	return nil
}

// Reads returns the working memory that the cache's databases share. It is for the
// engine. A nil *Cache returns new limits of the default size.
func (c *Cache) Reads() *quota.Reads {
	if c == nil {
		return quota.ForReads(DefaultRAM)
	}
	return c.reads
}

// Rows is the hot rows of one database handle. It is for the engine.
type Rows = rowcache.Space

// A Row is a key's value in a database's tables: Value, Seq, Written and Expires.
type Row = rowcache.Row

// A Gen counts the changes to a database's tables, from zero.
type Gen = rowcache.Gen

// Rows returns a fresh namespace, in generation zero.
func (c *Cache) Rows() *Rows {
	if c == nil {
		return nil
	}
	return c.rows.Space()
}

// Stats returns the totals over all databases that use the cache.
func (c *Cache) Stats() Stats {
	if c == nil {
		return Stats{}
	}
	s := Stats{
		Rows:       Tier(c.rows.Stats()),
		Blocks:     c.blocks.stats(),
		Disk:       Tier{Hits: c.diskHits.Load(), Misses: c.diskMisses.Load()},
		MetaBytes:  c.meta.bytes.Load(),
		DiskErrors: c.diskErrors.Load(),
	}
	if c.disk != nil {
		s.Disk.Bytes = c.disk.Bytes()
	}
	return s
}
