package cache_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/objstore"
)

const (
	block = 4 << 10
	mib   = 1 << 20
)

// A table is a store that holds one object, and counts what is read from it.
type table struct {
	objstore.Store
	key           [16]byte
	data          []byte
	local         bool
	delay         time.Duration
	err           error
	gets, fetched atomic.Int64
	outage        atomic.Int64 // how many more requests fail
}

func newTable(n byte, size int) *table {
	t := &table{key: [16]byte{n}, data: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{n}).Read(t.data)
	return t
}

func (t *table) Traits() objstore.Traits { return objstore.Traits{Local: t.local} }

func (t *table) ReadAt(ctx context.Context, _ string, dst []byte, off int64) error {
	t.gets.Add(1)
	t.fetched.Add(int64(len(dst)))
	if t.delay > 0 {
		select {
		case <-time.After(t.delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if off > int64(len(t.data)) || copy(dst, t.data[off:]) < len(dst) {
		return objstore.ErrShort
	}
	if t.outage.Add(-1) >= 0 {
		return objstore.ErrUnavailable
	}
	return t.err
}

func (t *table) open(c *cache.Cache) *cache.Object {
	return c.Object(t.key, int64(len(t.data)), t, "table")
}

// read reads one block as the engine does, and reports whether it needed repair.
func (t *table) read(tb testing.TB, o *cache.Object, off int, mode cache.Mode) (repaired bool) {
	dst := make([]byte, min(block, len(t.data)-off))
	for range 2 {
		if err := o.Read(tb.Context(), dst, int64(off), mode); err != nil {
			tb.Errorf("read at %d: %v", off, err)
		}
		if bytes.Equal(dst, t.data[off:off+len(dst)]) {
			return repaired
		}
		o.Discard(int64(off), len(dst))
		repaired = true
	}
	tb.Errorf("wrong bytes at %d, even after Discard", off)
	return true
}

// readAll reads every block, which must all be right, and returns the GETs made.
func (t *table) readAll(tb testing.TB, o *cache.Object, mode cache.Mode) int64 {
	tb.Helper()
	before := t.gets.Load()
	for off := 0; off < len(t.data); off += block - 100 {
		if t.read(tb, o, off, mode) {
			tb.Fatalf("wrong bytes at %d", off)
		}
	}
	return t.gets.Load() - before
}

func newCache(tb testing.TB, o cache.Options) *cache.Cache {
	tb.Helper()
	c, err := cache.New(o)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { closeCache(tb, c) })
	return c
}

func closeCache(tb testing.TB, c *cache.Cache) {
	tb.Helper()
	if err := c.Close(); err != nil {
		tb.Error(err)
	}
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for want, o := range map[string]cache.Options{
		"RAM is -1":    {RAM: -1},
		"Disk is -1":   {Dir: t.TempDir(), Disk: -1},
		"Dir is empty": {Disk: mib},
		"is a file":    {Dir: file},
	} {
		if _, err := cache.New(o); !errors.Is(err, kv.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an invalid error with %q", o, err, want)
		}
	}

	var log strings.Builder
	c := newCache(t, cache.Options{Dir: filepath.Join(file, "below"), Logger: slog.New(slog.NewTextHandler(&log, nil))})
	tab := newTable(1, 2*block)
	tab.readAll(t, tab.open(c), cache.Demand)
	if !strings.Contains(log.String(), "without a disk tier") || c.Stats().DiskErrors != 1 {
		t.Errorf("an unusable folder gave %d errors and the log %q", c.Stats().DiskErrors, log.String())
	}
}

func TestNilAndClosedCachesJustReadTheStore(t *testing.T) {
	closed := newCache(t, cache.Options{Dir: t.TempDir()})
	closeCache(t, closed)
	for _, c := range []*cache.Cache{nil, closed} {
		tab := newTable(1, 2*block)
		o := tab.open(c)
		o.Fill(tab.data)
		o.OfferBlock(0, tab.data, false)
		o.OfferValue(0, tab.data)
		if err := o.Preload(t.Context()); err != nil {
			t.Error(err)
		}
		_, kept := o.AppendBlock(nil, 0)
		if gets := tab.readAll(t, o, cache.Demand); gets != 3 || kept || o.Value(0) != nil {
			t.Errorf("%d GETs for 3 reads, or a block was kept", gets)
		}
		o.Close(true)

		rows, key := c.Rows(), []byte("k")
		rows.Touch(1)
		rows.Add(key, 1, 0, cache.Row{})
		g := rows.Advance()
		rows.Invalidate(kv.RangeSet{{}})
		rows.Remove(key, 1)
		rows.Replace(key, 1, cache.Row{})
		if _, hit := rows.Get(key, 1, g, nil); hit {
			t.Error("a row was kept")
		}
		rows.Close()
		if s := c.Stats(); s.Rows.Bytes+s.Blocks.Bytes+s.Disk.Bytes+s.DiskErrors != 0 {
			t.Errorf("stats are %+v", s)
		}
	}
}

func BenchmarkNew(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		c, _ := cache.New(cache.Options{})
		_ = c.Close()
	}
}

func BenchmarkTryRead(b *testing.B) {
	tab := newTable(1, 256*mib)
	o := tab.open(newCache(b, cache.Options{Dir: b.TempDir()}))
	o.Fill(tab.data)
	dst := make([]byte, block)
	b.ReportAllocs()
	for b.Loop() {
		if !o.TryRead(dst, rand.Int64N(255*mib)) {
			b.Fatal("missed")
		}
	}
}

func BenchmarkFill(b *testing.B) {
	c, tab := newCache(b, cache.Options{Dir: b.TempDir(), Disk: 1 << 30}), newTable(1, 64*mib)
	b.SetBytes(int64(len(tab.data)))
	for b.Loop() {
		tab.key[1]++
		o := tab.open(c)
		o.Fill(tab.data)
		o.Close(false)
	}
}
