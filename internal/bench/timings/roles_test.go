package timings

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var silent = slog.New(slog.DiscardHandler)

// reopen returns how long Open takes.
func (l *database) reopen(ctx context.Context) (took time.Duration, err error) {
	start := time.Now()
	err = l.write(ctx, func(*db.DB) error {
		took = time.Since(start)
		return nil
	})
	return took, err
}

func (l *database) open(ctx context.Context) (err error) {
	times := make([]time.Duration, 9)
	for i := range times {
		if times[i], err = l.reopen(ctx); err != nil {
			return err
		}
	}
	summarise("Open after a clean close", times)
	return nil
}

// reader times writes from durable until a reader's own polling shows them.
func (l *database) reader(ctx context.Context) error {
	return l.write(ctx, func(d *db.DB) error {
		r, err := db.OpenReader(ctx, l.url, nil)
		if err != nil {
			return err
		}
		defer r.Close(ctx)
		var times []time.Duration
		for range 12 {
			if err := errors.Join(kv.Sleep(ctx, rand.N(time.Second), nil), d.Put(ctx, []byte("probe"), nil)); err != nil {
				return err
			}
			start, seq := time.Now(), d.Stats().Last
			for r.Stats().Durable < seq {
				if err := errors.Join(r.Err(), kv.Sleep(ctx, 2*time.Millisecond, nil)); err != nil {
					return err
				}
			}
			times = append(times, time.Since(start))
		}
		summarise("until a reader that polls every 2 s shows a write", times)
		return nil
	})
}

// A load is 64 clients that read and write popular rows, with a pause of 2 ms.
type load struct {
	writer   atomic.Pointer[db.DB]
	stop     func()
	reads    atomic.Int64 // of whichever is the writer, or has become it
	promoted atomic.Bool

	mu           sync.Mutex
	lastAck      time.Time
	longestPause time.Duration
}

// startLoad also has one client write durably, and sends half the reads to mirror.
func (l *database) startLoad(ctx context.Context, d *db.DB, mirror db.Readable) *load {
	ld := &load{lastAck: time.Now()}
	ld.writer.Store(d)
	ctx, cancel := context.WithCancel(ctx)
	var clients sync.WaitGroup
	ld.stop = func() { cancel(); clients.Wait() }
	rows := dataset.NewZipfian(l.shape.Records)
	for id := range uint64(64) {
		clients.Go(func() {
			random, codec := rand.NewPCG(id, 1), l.shape.Codec()
			// Calls fail around a takeover, and that pause is what is being measured.
			for b := new(db.Batch); kv.Sleep(ctx, 2*time.Millisecond, nil) == nil; b.Reset() {
				d, row := ld.writer.Load(), rows.Row(random)
				b.Put(codec.Key(row), codec.Value(row, dataset.Loaded))
				if _, err := d.Write(ctx, b, &db.WriteOptions{NoWait: id > 0}); err == nil && id == 0 {
					ld.acknowledge()
				} else if key := codec.Key(rows.Row(random)); id%2 == 1 && mirror != nil {
					_, _ = mirror.Get(ctx, key)
					if ld.promoted.Load() {
						ld.reads.Add(1)
					}
				} else if id > 0 {
					_, _ = d.Get(ctx, key)
					ld.reads.Add(1)
				}
			}
		})
	}
	return ld
}

func (ld *load) acknowledge() {
	ld.mu.Lock()
	defer ld.mu.Unlock()
	ld.longestPause, ld.lastAck = max(ld.longestPause, time.Since(ld.lastAck)), time.Now()
}

// hitRate returns the share of the next seconds' reads that need no table.
func (ld *load) hitRate(ctx context.Context, d *db.DB) float64 {
	misses, reads := d.Stats().Cache.Rows.Misses, ld.reads.Load()
	_ = kv.Sleep(ctx, 3*time.Second, nil)
	return 1 - float64(d.Stats().Cache.Rows.Misses-misses)/float64(ld.reads.Load()-reads)
}

func (l *database) handover(ctx context.Context) error {
	o := l.options()
	o.Logger = silent
	old, err := db.Open(ctx, l.url, o)
	if err != nil {
		return err
	}
	defer old.Close(ctx)
	standby, err := db.OpenReader(ctx, l.url, l.options())
	if err != nil {
		return err
	}
	defer standby.Close(ctx)
	ld := l.startLoad(ctx, old, standby)
	defer ld.stop()
	_ = kv.Sleep(ctx, 25*time.Second, nil)
	before := ld.hitRate(ctx, old)
	d, err := standby.Promote(ctx, nil)
	if err != nil {
		return err
	}
	ld.writer.Store(d)
	ld.promoted.Store(true)
	after := ld.hitRate(ctx, d)
	ld.stop()
	fmt.Printf("promotion under load: durable writes paused %v; the hit rate went from %.1f%% to %.1f%%\n",
		ld.longestPause.Round(time.Millisecond), 100*before, 100*after)
	return d.Close(ctx)
}

func (l *database) kill(ctx context.Context) error {
	store, err := objstore.Open(ctx, l.url)
	if err != nil {
		return err
	}
	defer store.Close()
	var times []time.Duration
	for _, lifetime := range []time.Duration{3 * time.Second, 7 * time.Second, 11 * time.Second} {
		faulty := storetest.NewFaulty(store, 1)
		d, err := db.OpenStore(ctx, faulty, &db.Options{Logger: silent})
		if err != nil {
			return err
		}
		ld := l.startLoad(ctx, d, nil)
		_ = kv.Sleep(ctx, lifetime, nil)
		faulty.Kill()
		ld.stop()
		_ = d.Close(ctx) // it can reach the store no more, so this only frees its memory
		took, err := l.reopen(ctx)
		if err != nil {
			return err
		}
		times = append(times, took)
	}
	summarise("Open after a kill under load", times)
	return nil
}
