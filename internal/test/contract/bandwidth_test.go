package contract

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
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
	Lengthy(t)
	const mib = 1 << 20
	value := Noise("value", mib)
	large := func(n int) Rows {
		r := Rows{}
		for i := range n * 16 {
			r[Key(i)] = value[i : i+mib/16]
		}
		return r
	}
	backup := func(p *Process, dst, src string) {
		p.World.OK(Failure(db.Backup(p.World.Ctx, dst, db.Source{URL: src}, &db.AdminOptions{Options: p.Options})))
	}
	// Each job prepares, and returns the work to be timed. That returns the bytes
	// that it must fetch, which count together with those that it stores.
	jobs := map[string]func(w *World, thin *Process) func() int64{
		"a load that does not wait": func(w *World, thin *Process) func() int64 {
			d := thin.Open()
			return func() int64 {
				for i := range 200 * 32 { // values this small go through the WAL itself
					d.MustWrite(Rows{Key(i): value[i : i+mib/32]}, noWait)
				}
				w.OK(d.Sync(w.Ctx))
				return 0
			}
		},
		"128 durable puts at once": func(w *World, thin *Process) func() int64 {
			d := thin.Open()
			return func() int64 {
				w.OK(Together(128, func(i int) error { return d.TryPut(Key(i), value) }))
				return 0
			}
		},
		"an ingest": func(w *World, thin *Process) func() int64 {
			d := thin.Open()
			return func() int64 {
				w.OK(Failure(d.Ingest(w.Ctx, large(48).Sorted())))
				return 0
			}
		},
		"a cold scan": func(w *World, thin *Process) func() int64 {
			w.OK(Failure(w.Open(defaults).Ingest(w.Ctx, large(48).Sorted())))
			r := thin.Follow()
			return func() int64 {
				found, err := TryScan(w.Ctx, r, all, false)
				w.OK(err)
				w.Expect(len(found) == 48*16, "the scan found %d rows", len(found))
				return w.Stored(Tables)
			}
		},
		"a reopen that replays the WAL": func(w *World, thin *Process) func() int64 {
			d := w.Process(defaults).Holding(Puts(".sst")).Open()
			for i := range 24 {
				d.MustPut(Key(i), value)
			}
			d.Kill()
			log := w.Stored(Slots) + w.Stored(Values)
			return func() int64 {
				w.Expect(w.Get(thin.Open(), Key(23)) == value, "a row is wrong")
				return log
			}
		},
		"a backup to the store": func(w *World, thin *Process) func() int64 {
			near := w.Elsewhere()
			w.OK(Failure(near.Open(defaults).Ingest(w.Ctx, large(48).Sorted())))
			return func() int64 {
				backup(thin, w.URL, near.URL)
				return 0
			}
		},
		"a backup from the store": func(w *World, thin *Process) func() int64 {
			w.OK(Failure(w.Open(defaults).Ingest(w.Ctx, large(48).Sorted())))
			return func() int64 {
				backup(thin, w.Elsewhere().URL, w.URL)
				return w.Stored(Tables)
			}
		},
	}
	for name, job := range jobs {
		for _, mbits := range []int64{1, 10, 100} {
			t.Run(fmt.Sprintf("%s at %d Mbit", name, mbits), func(t *testing.T) {
				Story(t, func(w *World) {
					bucket := &tally{Store: w.Store}
					w.Store = bucket
					thin := w.Process(defaults)
					thin.Link.SetFaults(storetest.Faults{Latency: RoundTrip, Link: storetest.NewLink(mbits * 1e6)})
					work := job(w, thin)
					began, before := time.Now(), bucket.bytes.Load()
					bytes := work()
					bytes += bucket.bytes.Load() - before
					took, need := time.Since(began).Seconds(), float64(bytes)*8/float64(mbits*1e6)
					w.Logf("%d MiB in %.0f s: %.2f times what they need", bytes/mib, took, took/need)
					w.Expect(took <= 1.5*need, "that is too long")
				})
			})
		}
	}
}
