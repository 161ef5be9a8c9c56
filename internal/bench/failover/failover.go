// Package failover is the workload that runs three nodes as real processes, and kills,
// freezes and restarts them under load.
package failover

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/internal/bench/service"
	"github.com/slatekv/slatekv/objstore"
)

// OpPut is a durable write through any of the nodes.
const OpPut = "put"

const (
	nodes = 3
	// light is each node's writers while nodes fail.
	light = 16
	// patience bounds the wait for the nodes to reach a state.
	patience = time.Minute
)

// A Config sizes the workload.
type Config struct {
	Command  []string // starts a process that calls [Node]; a URL and a name are added
	URL      string
	Clients  int
	Duration time.Duration
}

// A Failover is the workload.
type Failover struct {
	Config
	host     service.Host
	children [nodes]*child
	started  int
	table    result.Table
	notes    []string

	mu           sync.Mutex
	phase        *harness.Phase // if set, it gets the puts
	puts, gets   *harness.Histogram
	requests     objstore.Usage
	acknowledged map[stream]int64
	failure      error
}

// Start replaces the host's writer with three nodes. The caller must Stop them.
func Start(ctx context.Context, h service.Host, c Config) (*Failover, error) {
	f := &Failover{Config: c, host: h, acknowledged: map[stream]int64{}}
	f.table = result.Table{Title: "Calls through three nodes", Heading: "call", Columns: []string{"p50 ms", "p99 ms", "max ms"}}
	f.reset()
	err := errors.Join(h.DB().Put(ctx, []byte(hotKey), []byte(hotKey)), h.DB().Close(ctx))
	for i := 0; i < nodes && err == nil; i++ {
		err = f.start(ctx, i, load{})
	}
	return f, err
}

func (f *Failover) start(ctx context.Context, i int, l load) error {
	f.started++
	c, err := spawn(append(slices.Clip(f.Command), f.URL, fmt.Sprintf("%03d", f.started)), f.take, f.exit)
	if err != nil {
		return err
	}
	f.children[i] = c
	return f.assign(ctx, c, l)
}

func (f *Failover) take(c *child, r report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = f.requests.Sub(c.last.Requests.Sub(r.Requests))
	c.last = r
	maps.Copy(f.acknowledged, r.Acknowledged)
	for _, took := range r.Puts {
		f.puts.Record(took, 1)
		if f.phase != nil {
			f.phase.Op(OpPut).Record(f.phase.Now(), took, 1, valueSize)
		}
	}
	for _, took := range r.Gets {
		f.gets.Record(took, 1)
	}
	if len(r.Failed) > 0 {
		f.failure = cmp.Or(f.failure, fmt.Errorf("a call failed: %s", r.Failed[0]))
	}
}

func (f *Failover) exit(c *child, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !c.killed {
		f.failure = cmp.Or(f.failure, err)
	}
}

// await polls done, under the lock, until it holds or something has failed.
func (f *Failover) await(ctx context.Context, what string, done func() bool) error {
	for began := time.Now(); time.Since(began) < patience; time.Sleep(reportEvery) {
		f.mu.Lock()
		finished, err := done(), cmp.Or(ctx.Err(), f.failure)
		f.mu.Unlock()
		if finished || err != nil {
			return err
		}
	}
	return fmt.Errorf("waited %v in vain for %s", patience, what)
}

func (f *Failover) pass(ctx context.Context, d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(min(time.Until(end), reportEvery)) {
		if err := f.await(ctx, "time", func() bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

// assign gives a node a load, and returns once the calls of the one before have ended.
func (f *Failover) assign(ctx context.Context, c *child, l load) error {
	_ = c.loads.Encode(l) // if the child has gone, await says why
	return f.await(ctx, "a node to take its load", func() bool { return c.last.Load == l && c.last.Role != "" })
}

func (f *Failover) assignAll(ctx context.Context, writers int) (err error) {
	for i, c := range f.children {
		err = cmp.Or(err, f.assign(ctx, c, load{Writers: (writers + i) / nodes}))
	}
	return err
}

// leader waits until one node is the writer and the others follow, and returns its place.
func (f *Failover) leader(ctx context.Context) (leader int, err error) {
	err = f.await(ctx, "the nodes to agree on a writer", func() bool {
		roles := map[db.Role]int{}
		for i, c := range f.children {
			roles[c.last.Role]++
			if c.last.Role == db.RoleWriter {
				leader = i
			}
		}
		return roles[db.RoleWriter] == 1 && roles[db.RoleFollower] == nodes-1
	})
	return leader, err
}

// reset starts new histograms, and returns the old ones.
func (f *Failover) reset() (puts, gets *harness.Histogram) {
	f.mu.Lock()
	defer f.mu.Unlock()
	puts, gets = f.puts, f.gets
	f.puts, f.gets = new(harness.Histogram), new(harness.Histogram)
	return puts, gets
}

// Stats returns the requests of all nodes together.
func (f *Failover) Stats() db.Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return db.Stats{Requests: f.requests}
}

// Warm is like Measure.
func (f *Failover) Warm(ctx context.Context, p *harness.Phase) error { return f.Measure(ctx, p) }

// Measure has the clients write through all three nodes.
func (f *Failover) Measure(ctx context.Context, p *harness.Phase) error {
	record := func(p *harness.Phase) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.phase = p
	}
	record(p)
	defer record(nil)
	if err := f.assignAll(ctx, f.Clients); err != nil {
		return err
	}
	return f.pass(ctx, p.Length()-p.Now())
}

// Stop ends the nodes that are left.
func (f *Failover) Stop() {
	for _, c := range f.children {
		if c != nil {
			f.kill(c)
		}
	}
}

func (f *Failover) kill(c *child) {
	f.mu.Lock()
	c.killed = true
	f.mu.Unlock()
	_ = c.cmd.Process.Kill() // it may have ended
	<-c.exited
}

// Audit checks that each stream has every acknowledged write, with no gap, and that none counted twice.
func (f *Failover) Audit(ctx context.Context) (writes int64, detail string, err error) {
	d, counts := f.host.DB(), map[stream]int64{}
	for row, err := range d.Scan(ctx, db.Prefix([]byte(countPrefix)), nil) {
		if err == nil {
			counts[stream(row.Key[len(countPrefix):])], err = db.DecodeInt64(row.Value)
		}
		if err != nil {
			return 0, "", err
		}
	}
	for s, acknowledged := range f.acknowledged {
		if counts[s] < acknowledged {
			return 0, "", harness.Wrong("stream %s has %d writes, but %d were acknowledged", s, counts[s], acknowledged)
		}
	}
	rows := d.Cursor(ctx, db.Prefix([]byte("row/")), &db.ScanOptions{Borrow: true})
	defer rows.Close()
	var value []byte
	for _, s := range slices.Sorted(maps.Keys(counts)) {
		for i := range counts[s] {
			key := s.rowKey(i + 1)
			value = rowValue(value[:0], key)
			if !rows.Next() || !bytes.Equal(rows.Row().Key, key) || !bytes.Equal(rows.Row().Value, value) {
				return writes, "", cmp.Or(rows.Err(), harness.Wrong("stream %s counts %d writes, but its row %d is missing or wrong", s, counts[s], i+1))
			}
			writes++
		}
	}
	if rows.Next() {
		return writes, "", harness.Wrong("the row %q was never counted", rows.Row().Key)
	}
	return writes, fmt.Sprintf("each of %d writes was applied once, and no call failed", writes), rows.Err()
}

// Report adds the pauses, and the latencies through a follower.
func (f *Failover) Report(run *result.Run) {
	run.Notes = append(run.Notes, f.notes...)
	run.Notes = append(run.Notes, "The requests are those of all three nodes. Memory and CPU are only the benchmark's own.")
	if len(f.table.Rows) > 0 {
		run.Tables = append(run.Tables, f.table)
	}
}
