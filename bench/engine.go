package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/slatekv/slatekv/internal/bench/pattern"
	"github.com/slatekv/slatekv/internal/bench/workload"
)

// writeMemory is what each side may hold in memtables, beside its cache.
const writeMemory = 256 << 20

// A side is one of the two engines.
type side string

const (
	ours side = "slatekv"
	peer side = "pebble"
)

// A setup says how to open an engine. Both sides get the same one, but for its places.
type setup struct {
	Side     side
	URL      string // a folder, for Pebble
	CacheDir string // slatekv's disk tier, if it has one
	Cache    int64
	Disk     int64
	Writes   bool // memtables will be in use
	NoWAL    bool
	Sync     bool // Pebble syncs its WAL as often as slatekv
	Compress bool
	Counts   bool // it will hold counters
	Separate bool // Pebble keeps large values in blob files, as slatekv always does
	TTL      time.Duration
}

func (s setup) open(ctx context.Context) (engine, error) {
	if s.Side == peer {
		return openPebble(s)
	}
	return openSlatekv(ctx, s)
}

// An engine is an open database of either side.
type engine interface {
	workload.Target
	pattern.Store
	client() client
	// flush puts all writes into tables, and compact then brings those into shape.
	flush(ctx context.Context) error
	compact(ctx context.Context) error
	// preload brings the data to the local disk.
	preload(ctx context.Context) error
	// cloneTo makes a database that shares this one's tables.
	cloneTo(ctx context.Context, url string) error
	close(ctx context.Context) error
}

// A client is a session with the further calls that loads and shapes need. None of
// its writes waits for durability.
type client interface {
	workload.Session
	// scanBack lends visit the rows below end, highest first, until it returns false.
	scanBack(ctx context.Context, end []byte, visit func(key, value []byte) bool) error
	delete(ctx context.Context, key []byte) error
	// stage adds a put to the batch that commit writes.
	stage(key, value []byte) error
	commit(ctx context.Context) error
}

// pageIn reads every file below a folder, so that the system's page cache holds it.
func pageIn(dir string) error {
	return eachFile(dir, func(f *os.File) error {
		_, err := io.Copy(io.Discard, f)
		return err
	})
}

// eachFile opens every file below a folder in turn. Files may vanish meanwhile.
func eachFile(dir string, use func(*os.File) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var f *os.File
			if f, err = os.Open(path); err == nil {
				return errors.Join(use(f), f.Close())
			}
		}
		if os.IsNotExist(err) {
			return nil
		}
		return err
	})
}
