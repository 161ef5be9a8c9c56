package db_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func TestMain(m *testing.M) {
	SeparateSmallValues()
	m.Run()
}

// inEverySetup runs a story on a plain database, and on an encrypted one whose WAL is elsewhere.
func inEverySetup(t *testing.T, story func(w *World)) {
	t.Run("plain", func(t *testing.T) { Story(t, story) })
	t.Run("encrypted with a WAL store", func(t *testing.T) {
		Story(t, func(w *World) {
			w.Base.Keyring = &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": bytes.Repeat([]byte{7}, 32)}}
			w.Base.WALStore = w.URLOf("log")
			story(w)
		})
	})
}

// loadRows flushes n numbered rows, over several tables, and returns them.
func loadRows(w *World, d *db.DB, prefix string, n int) (rows []string) {
	w.Helper()
	var b db.Batch
	for i := range n {
		key, value := fmt.Sprintf("%s%04d", prefix, i), fmt.Sprintf("%x", uint64(i+1)*0x9e3779b97f4a7c15)
		b.Put([]byte(key), []byte(value))
		rows = append(rows, key+"="+value)
	}
	_, err := d.Write(w.Ctx, &b, nil)
	w.OK(err)
	w.OK(d.Flush(w.Ctx))
	return rows
}

// churn replaces every table of a database, and collects all that can be.
func churn(w *World, name string, d *db.DB) {
	w.Helper()
	w.OK(d.Compact(w.Ctx, &db.CompactOptions{Full: true}))
	w.OK(d.Close(w.Ctx))
	w.Named(name).Collect()
}

func checkpointNames(w *World, name string) (names []string) {
	w.Helper()
	list, err := db.Checkpoints(w.Ctx, w.URLOf(name), w.Keyless())
	w.OK(err)
	for _, c := range list {
		names = append(names, strings.Replace(c.Name, w.URLOf(""), "", 1))
	}
	return names
}

// A busyWriter sets the rows a and z to 1, 2, 3 and so on, while it flushes, compacts
// and collects.
type busyWriter struct {
	*World
	durable atomic.Int64
	stop    func()
}

func startBusyWriter(w *World, name string) *busyWriter {
	o, faulty := w.Faulty(1)
	faulty.SetFaults(storetest.Faults{Delay: 4 * time.Millisecond})
	d, busy, done := w.OpenDBWith(name, o), &busyWriter{World: w}, make(chan struct{})
	w.Flushed(d, "a=0", "z=0")
	var running sync.WaitGroup
	running.Go(func() {
		for i := 1; ; i++ {
			select {
			case <-done:
				return
			case <-time.After(10 * time.Millisecond):
			}
			var b db.Batch
			b.Put([]byte("a"), fmt.Append(nil, i))
			b.Put([]byte("z"), fmt.Append(nil, i))
			_, err := d.Write(w.Ctx, &b, nil)
			busy.durable.Store(int64(i))
			if err == nil && i%4 == 0 {
				err = d.Flush(w.Ctx)
			}
			if err == nil && i%12 == 0 {
				err = d.Compact(w.Ctx, &db.CompactOptions{Full: true})
			}
			if err == nil && i%6 == 0 {
				_, err = gc.RunOnce(w.Ctx, w.URLOf(name), &gc.Options{Stores: w.Base.Stores})
			}
			if err != nil {
				w.Errorf("the writer was disturbed: %v", err)
				return
			}
		}
	})
	busy.stop = func() {
		close(done)
		running.Wait()
	}
	return busy
}

// captures checks that take makes, under the given name, a whole moment of the writer's
// database that is no older than the call.
func (w *busyWriter) captures(name string, take func() error) (rows []string) {
	w.Helper()
	owed := int(w.durable.Load())
	w.OK(take())
	rows, err := w.PairsAt(name)
	w.OK(err)
	var a, z int
	if _, err := fmt.Sscanf(strings.Join(rows, " "), "a=%d z=%d", &a, &z); err != nil || a != z || a < owed {
		w.Fatalf("%s holds %v, but write %d was durable", name, rows, owed)
	}
	return rows
}

// flaky returns the options of a process that is slow, and meets every passing fault.
func flaky(w *World, seed uint64) *db.Options {
	o, faulty := w.Faulty(seed)
	faulty.SetFaults(storetest.Faults{
		Delay: 10 * time.Millisecond, Unavailable: 0.03, Conflict: 0.03, LostReply: 0.15, CutBody: 0.03,
		Late: 0.05, LateBy: 500 * time.Millisecond, PageSize: 5,
	})
	w.Cleanup(faulty.Wait)
	return o
}
