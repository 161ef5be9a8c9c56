package main

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/slatekv/slatekv/internal/bench/workload"
)

const (
	pebbleMemtable = 64 << 20
	syncInterval   = 100 * time.Millisecond
)

type pebbleEngine struct {
	db          *pebble.DB
	ttl         time.Duration
	stopSyncing func() error
}

func openPebble(s setup) (engine, error) {
	o := &pebble.Options{
		FormatMajorVersion:          pebble.FormatNewest,
		CacheSize:                   s.Cache,
		MemTableSize:                pebbleMemtable,
		MemTableStopWritesThreshold: writeMemory / pebbleMemtable,
		Merger:                      expiringList,
		DisableWAL:                  s.NoWAL,
		// The defaults would stall writes at 12 sublevels, compact on one core, and keep
		// only 1,000 tables open.
		L0StopWritesThreshold:      1000,
		CompactionConcurrencyRange: func() (int, int) { return 1, runtime.GOMAXPROCS(0) },
		MaxOpenFiles:               16 << 10,
		Logger:                     quietLogger{pebble.DefaultLogger},
	}
	if s.Writes {
		// Pebble takes its memtables out of its cache, and slatekv does not.
		o.CacheSize += writeMemory
	}
	if s.Separate {
		o.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
			return pebble.ValueSeparationPolicy{
				Enabled: true, MinimumSize: 64 << 10, MaxBlobReferenceDepth: 100, RewriteMinimumAge: time.Minute, TargetGarbageRatio: 0.2,
			}
		}
	}
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // the other levels inherit it
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings {
		if s.Compress {
			return pebble.DBCompressionFastest
		}
		return pebble.DBCompressionNone
	})
	d, err := pebble.Open(s.URL, o)
	if err != nil {
		return nil, err
	}
	e := pebbleEngine{d, s.TTL, func() error { return nil }}
	if s.Sync && !s.NoWAL {
		e.stopSyncing = keepSyncing(d)
	}
	return e, nil
}

// keepSyncing syncs the WAL in the background, until stop is called.
func keepSyncing(d *pebble.DB) (stop func() error) {
	stopped, outcome := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		defer func() { outcome <- err }()
		for ticks := time.Tick(syncInterval); err == nil; {
			select {
			case <-ticks:
				err = d.LogData(nil, pebble.Sync)
			case <-stopped:
				return
			}
		}
	}()
	return func() error {
		close(stopped)
		return <-outcome
	}
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

func (e pebbleEngine) Session() workload.Session     { return e.client() }
func (e pebbleEngine) client() client                { return &pebbleClient{pebbleEngine: e, batch: e.db.NewBatch()} }
func (e pebbleEngine) flush(context.Context) error   { return e.db.Flush() }
func (e pebbleEngine) preload(context.Context) error { return nil }
func (e pebbleEngine) close(context.Context) error {
	return errors.Join(e.stopSyncing(), e.db.Flush(), e.db.Close())
}

func (e pebbleEngine) cloneTo(_ context.Context, dir string) error { return e.db.Checkpoint(dir) }

// compact covers every key of the benchmark, none of which starts with 0xff.
func (e pebbleEngine) compact(ctx context.Context) error {
	return e.db.Compact(ctx, []byte{0}, []byte{0xff}, true)
}

// A pebbleClient does about TTL what an application must, since Pebble has none: it
// stores each row's expiry after its value, and hides the rows that are past it.
type pebbleClient struct {
	pebbleEngine
	batch   *pebble.Batch
	stamped []byte
}

func (c *pebbleClient) stamp(value []byte) []byte {
	if c.ttl == 0 {
		return value
	}
	c.stamped = binary.BigEndian.AppendUint64(append(c.stamped[:0], value...), uint64(time.Now().Add(c.ttl).UnixMilli()))
	return c.stamped
}

// now reads the clock once for a whole call, and only if rows expire.
func (c *pebbleClient) now() uint64 {
	if c.ttl == 0 {
		return 0
	}
	return uint64(time.Now().UnixMilli())
}

func (c *pebbleClient) unstamp(stored []byte, now uint64) (value []byte, live bool) {
	end := len(stored) - 8
	if c.ttl == 0 || end < 0 {
		return stored, true
	}
	return stored[:end], binary.BigEndian.Uint64(stored[end:]) > now
}

func (c *pebbleClient) Get(_ context.Context, dst, key []byte) ([]byte, bool, error) {
	stored, lease, err := c.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return dst, false, nil
	} else if err != nil {
		return dst, false, err
	}
	value, live := c.unstamp(stored, c.now())
	if live {
		dst = append(dst, value...)
	}
	return dst, live, lease.Close()
}

func (c *pebbleClient) Put(_ context.Context, key, value []byte, wait bool) (workload.Ticket, error) {
	o := pebble.NoSync
	if wait {
		o = pebble.Sync
	}
	return 0, c.db.Set(key, c.stamp(value), o)
}

func (c *pebbleClient) Scan(_ context.Context, start []byte, visit func(key, value []byte) bool) error {
	return c.walk(start, (*pebble.Iterator).SeekGE, (*pebble.Iterator).Next, visit)
}

func (c *pebbleClient) scanBack(_ context.Context, end []byte, visit func(key, value []byte) bool) error {
	return c.walk(end, (*pebble.Iterator).SeekLT, (*pebble.Iterator).Prev, visit)
}

func (c *pebbleClient) walk(from []byte, seek func(*pebble.Iterator, []byte) bool, step func(*pebble.Iterator) bool, visit func(key, value []byte) bool) error {
	it, err := c.db.NewIter(nil)
	if err != nil {
		return err
	}
	now := c.now()
	for ok := seek(it, from); ok; ok = step(it) {
		stored, err := it.ValueAndErr()
		if err != nil {
			return errors.Join(err, it.Close())
		}
		if value, live := c.unstamp(stored, now); live && !visit(it.Key(), value) {
			break
		}
	}
	return it.Close()
}

func (c *pebbleClient) delete(_ context.Context, key []byte) error {
	return c.db.Delete(key, pebble.NoSync)
}

func (c *pebbleClient) stage(key, value []byte) error { return c.batch.Set(key, c.stamp(value), nil) }

func (c *pebbleClient) commit(context.Context) error {
	err := c.batch.Commit(pebble.NoSync)
	c.batch.Reset()
	return err
}
