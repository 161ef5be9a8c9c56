package contract

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// A tally is a bucket that counts the bytes that it stores.
type tally struct {
	objstore.Store
	bytes atomic.Int64
}

func (t *tally) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	version, err := t.Store.Put(ctx, name, data, cond)
	if err == nil {
		t.bytes.Add(int64(len(data)))
	}
	return version, err
}

func TestWorkOnAThinLinkTakesAboutWhatItsBytesNeed(t *testing.T) {
	lengthy(t)
	const mib = 1 << 20
	value := noise("value", mib)
	large := func(n int) rows {
		r := rows{}
		for i := range n * 16 {
			r[key(i)] = value[i : i+mib/16]
		}
		return r
	}
	backup := func(p *process, dst, src string) {
		p.w.ok(failure(db.Backup(p.w.ctx, dst, db.Source{URL: src}, &db.AdminOptions{Options: p.Options})))
	}
	// Each job prepares, and returns the work to be timed. That returns the bytes
	// that it must fetch, which count together with those that it stores.
	jobs := map[string]func(w *world, thin *process) func() int64{
		"a load that does not wait": func(w *world, thin *process) func() int64 {
			d := thin.open()
			return func() int64 {
				for i := range 200 * 16 {
					d.write(rows{key(i): value[i : i+mib/16]}, noWait)
				}
				w.ok(d.Sync(w.ctx))
				return 0
			}
		},
		"128 durable puts at once": func(w *world, thin *process) func() int64 {
			d := thin.open()
			return func() int64 {
				w.ok(together(128, func(i int) error { return d.tryPut(key(i), value) }))
				return 0
			}
		},
		"an ingest": func(w *world, thin *process) func() int64 {
			d := thin.open()
			return func() int64 {
				w.ok(failure(d.Ingest(w.ctx, large(48).sorted())))
				return 0
			}
		},
		"a cold scan": func(w *world, thin *process) func() int64 {
			w.ok(failure(w.open(defaults).Ingest(w.ctx, large(48).sorted())))
			r := thin.follow()
			return func() int64 {
				found, err := tryScan(w.ctx, r, all, false)
				w.ok(err)
				w.expect(len(found) == 48*16, "the scan found %d rows", len(found))
				return w.stored(tables)
			}
		},
		"a reopen that replays the WAL": func(w *world, thin *process) func() int64 {
			d := w.process(defaults).holding(puts(tables)).open()
			for i := range 24 {
				d.put(key(i), value)
			}
			d.kill()
			log := w.stored(slots)
			return func() int64 {
				w.expect(w.get(thin.open(), key(23)) == value, "a row is wrong")
				return log
			}
		},
		"a backup to the store": func(w *world, thin *process) func() int64 {
			near := w.elsewhere()
			w.ok(failure(near.open(defaults).Ingest(w.ctx, large(48).sorted())))
			return func() int64 {
				backup(thin, w.url, near.url)
				return 0
			}
		},
		"a backup from the store": func(w *world, thin *process) func() int64 {
			w.ok(failure(w.open(defaults).Ingest(w.ctx, large(48).sorted())))
			return func() int64 {
				backup(thin, w.elsewhere().url, w.url)
				return w.stored(tables)
			}
		},
	}
	for name, job := range jobs {
		for _, mbits := range []int64{1, 10, 100} {
			t.Run(fmt.Sprintf("%s at %d Mbit", name, mbits), func(t *testing.T) {
				story(t, func(w *world) {
					bucket := &tally{Store: w.bucket}
					w.bucket = bucket
					thin := w.process(defaults)
					thin.link.SetFaults(storetest.Faults{Latency: roundTrip, Link: storetest.NewLink(mbits * 1e6)})
					work := job(w, thin)
					began, before := time.Now(), bucket.bytes.Load()
					bytes := work()
					bytes += bucket.bytes.Load() - before
					took, need := time.Since(began).Seconds(), float64(bytes)*8/float64(mbits*1e6)
					w.Logf("%d MiB in %.0f s: %.2f times what they need", bytes/mib, took, took/need)
					w.expect(took <= 1.5*need, "that is too long")
				})
			})
		}
	}
}
