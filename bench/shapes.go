package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

// A shape is a kind of data or of use that slatebench's workloads do not have.
type shape struct {
	name     string
	keys     func(rows int64) generator
	values   func() generator
	shuffled bool // the load is in random order
	compress bool
	separate bool
	cold     bool // the reads are also timed from the disk
	ttl      time.Duration
	clients  int    // in place of the flag's
	reads    []read // in place of gets and short scans
	queue    bool   // in place of the load and the reads
}

// A read is a get, or a scan of some rows.
type read struct {
	step    string
	rows    int64 // zero for a get
	reverse bool
}

var shapes = []shape{
	{name: "tiny-values", keys: plainKeys, values: noise(16), shuffled: true},
	{name: "huge-values", keys: plainKeys, values: noise(1 << 20), shuffled: true, separate: true, cold: true},
	{name: "long-keys", keys: longKeys, values: noise(100), shuffled: true},
	{name: "uuid-keys", keys: uuidKeys, values: noise(400), shuffled: true},
	{name: "json", keys: plainKeys, values: jsonValues, shuffled: true, compress: true},
	{name: "time-ttl", keys: timeKeys, values: noise(200), ttl: 24 * time.Hour},
	{name: "queue", keys: plainKeys, values: noise(200), queue: true},
	{name: "reverse", keys: plainKeys, values: noise(400), reads: []read{{"scan-10", 10, true}, {"scan-1000", 1000, true}}},
	{name: "1-client", keys: plainKeys, values: noise(400), shuffled: true, clients: 1},
	{name: "1024-clients", keys: plainKeys, values: noise(400), shuffled: true, clients: 1024},
}

func (b *bench) compareShapes(ctx context.Context, names []string) {
	b.begin(ctx, "Shape", fmt.Sprintf("Up to %s rows or %s for each shape and %d clients, with slatekv on a folder",
		count(b.flags.Records), size(b.flags.Size), b.flags.Clients))
	for _, s := range shapes {
		if len(names) > 0 && !slices.Contains(names, s.name) {
			continue
		}
		b.compare(ctx, s.name, func(side side) ([]measurement, error) {
			dir := b.folderLocation(side).local
			measured, err := trial{Kind: shapeKind, Name: s.name, Local: dir, Flags: b.flags, Setup: setup{
				Side: side, URL: dir, Cache: b.flags.Cache, Writes: true, Compress: s.compress, Separate: s.separate, TTL: s.ttl,
			}}.spawn(ctx)
			return measured, errors.Join(err, os.RemoveAll(dir))
		})
	}
}

func (r *runner) shape(ctx context.Context) error {
	s := shapes[slices.IndexFunc(shapes, func(s shape) bool { return s.name == r.Name })]
	if s.reads == nil {
		s.reads = []read{{step: "get"}, {step: "scan-10", rows: 10}}
	}
	err := r.Setup.with(ctx, func(e engine) error {
		c := newGroup(e, s, r.Flags)
		if s.queue {
			return r.queues(ctx, c)
		}
		order := c.order(s.shuffled)
		err := r.measureLoad(ctx, "load", e, int64(len(order)), func(p *harness.Phase) error { return c.each(ctx, p, order, (*user).put) })
		if err == nil {
			err = pageIn(r.Local)
		}
		if err == nil { // this checks the whole load, and warms the cache
			err = c.each(ctx, harness.NewPhase(0), c.order(false), (*user).get)
		}
		for _, read := range s.reads {
			if err == nil {
				err = r.measureWarm(ctx, read.step, c.repeat(ctx, read.once))
			}
		}
		return err
	})
	for _, read := range s.reads {
		if err == nil && s.cold && canPageOut {
			err = r.Setup.with(ctx, func(e engine) error { return r.measureCold(ctx, newGroup(e, s, r.Flags), read) })
		}
	}
	return err
}

// measureCold times reads that fetch each row once, in random order. The engine has just been
// opened and the system's page cache holds none of its files, so all comes from the disk.
func (r *runner) measureCold(ctx context.Context, c group, read read) error {
	if err := eachFile(r.Local, pageOut); err != nil {
		return err
	}
	starts := slices.DeleteFunc(c.order(true), func(row dataset.Row) bool { return int64(row)%max(read.rows, 1) != 0 })
	// The load had the same order, in which a disk's read-ahead would foresee every read.
	rand.New(rand.NewPCG(3, 4)).Shuffle(len(starts), func(i, j int) { starts[i], starts[j] = starts[j], starts[i] })
	return r.measure(ctx, "cold "+read.step, 0, func(p *harness.Phase) (int64, error) {
		return int64(len(starts)), c.each(ctx, p, starts, func(u *user, ctx context.Context, row dataset.Row) error { return read.at(ctx, u, row) })
	})
}

func (r read) once(ctx context.Context, u *user) error {
	return r.at(ctx, u, dataset.Uniform(&u.random, u.rows))
}

func (r read) at(ctx context.Context, u *user, row dataset.Row) error {
	switch {
	case r.rows == 0:
		return u.get(ctx, row)
	case r.reverse:
		return u.scanBack(ctx, row, min(r.rows, int64(row)+1))
	}
	return u.scan(ctx, u.key(row), row, min(r.rows, u.rows-int64(row)))
}

// A group is all the clients of a shape.
type group []*user

func newGroup(e engine, s shape, f flags) group {
	rowSize := int64(len(s.keys(1)(0)) + len(s.values()(0)))
	rows := max(1, min(f.Records, f.Size/rowSize))
	c := make(group, cmp.Or(s.clients, f.Clients))
	sums, value := make([]uint64, rows), s.values()
	for row := range sums {
		sums[row] = maphash.Bytes(sumSeed, value(dataset.Row(row)))
	}
	for id := range c {
		u := &user{client: e.client(), id: id, rows: rows, sums: sums, key: s.keys(rows), value: s.values()}
		u.random.Seed(uint64(id), 0)
		u.visit = u.see
		c[id] = u
	}
	return c
}

// order lists every row. Both sides get the same shuffle.
func (c group) order(shuffled bool) []dataset.Row {
	rows := make([]dataset.Row, c[0].rows)
	for i := range rows {
		rows[i] = dataset.Row(i)
	}
	if shuffled {
		rand.New(rand.NewPCG(1, 2)).Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	}
	return rows
}

// each shares rows out among the clients.
func (c group) each(ctx context.Context, p *harness.Phase, rows []dataset.Row, do func(*user, context.Context, dataset.Row) error) error {
	var taken atomic.Int64
	return p.Run(ctx, len(c), func(ctx context.Context, id int) error {
		for i := taken.Add(1) - 1; i < int64(len(rows)) && ctx.Err() == nil; i = taken.Add(1) - 1 {
			if err := do(c[id], ctx, rows[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

// repeat returns the task in which every client does one thing over and over.
func (c group) repeat(ctx context.Context, do func(context.Context, *user) error) task {
	return func(p *harness.Phase) (int64, error) {
		var total atomic.Int64
		err := p.Run(ctx, len(c), func(ctx context.Context, id int) (err error) {
			var n int64
			for ; err == nil && p.Running(p.Now()); n++ {
				err = do(ctx, c[id])
			}
			total.Add(n)
			return err
		})
		return total.Load(), err
	}
}

// A user is one client of a shape. It checks every byte that it reads.
type user struct {
	client     client
	id         int
	rows       int64
	sums       []uint64 // of the values of those rows
	key, value generator
	random     rand.PCG
	buffer     []byte

	// The scan under way has yet to see left rows, from next on, in steps of direction.
	next            dataset.Row
	left, direction int64
	visit           func(key, value []byte) bool // made once, so that a scan allocates nothing
}

var sumSeed = maphash.MakeSeed()

// holds reports whether value is that of row. It goes by the hash if it can, since making
// a value again may take longer than either engine takes to read it.
func (u *user) holds(row dataset.Row, value []byte) bool {
	if uint64(row) < uint64(len(u.sums)) {
		return maphash.Bytes(sumSeed, value) == u.sums[row]
	}
	return bytes.Equal(value, u.value(row))
}

func (u *user) put(ctx context.Context, row dataset.Row) error {
	_, err := u.client.Put(ctx, u.key(row), u.value(row), false)
	return err
}

func (u *user) get(ctx context.Context, row dataset.Row) (err error) {
	var found bool
	u.buffer, found, err = u.client.Get(ctx, u.buffer[:0], u.key(row))
	if err == nil && (!found || !u.holds(row, u.buffer)) {
		return harness.Wrong("row %d is missing or has another value", row)
	}
	return err
}

// scan expects n rows, of which first is the first at or after the key start.
func (u *user) scan(ctx context.Context, start []byte, first dataset.Row, n int64) error {
	u.next, u.left, u.direction = first, n, 1
	u.buffer = append(u.buffer[:0], start...)
	return u.scanned(u.client.Scan(ctx, u.buffer, u.visit))
}

// scanBack expects n rows, from first downwards.
func (u *user) scanBack(ctx context.Context, first dataset.Row, n int64) error {
	u.next, u.left, u.direction = first, n, -1
	u.buffer = append(append(u.buffer[:0], u.key(first)...), 0)
	return u.scanned(u.client.scanBack(ctx, u.buffer, u.visit))
}

func (u *user) see(key, value []byte) bool {
	if !bytes.Equal(key, u.key(u.next)) || !u.holds(u.next, value) {
		return false
	}
	u.next += dataset.Row(u.direction)
	u.left--
	return u.left > 0
}

func (u *user) scanned(err error) error {
	if err == nil && u.left > 0 {
		return harness.Wrong("a scan did not find row %d in its place, with its value", u.next)
	}
	return err
}
