package contract

import (
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/slatekv/slatekv/db"
)

var (
	// tiny makes a few rows cross every boundary, and leaves upkeep to the test.
	tiny = db.Options{MemtableSize: 64 << 10, BlockSize: 256, NoUpkeep: true}
	// uncached is tiny, with no room to cache anything.
	uncached = db.Options{MemtableSize: 64 << 10, BlockSize: 256, NoUpkeep: true, CacheRAM: 1}

	defaults = db.Options{}
	noWait   = &db.WriteOptions{NoWait: true}
	full     = &db.CompactOptions{Full: true}
	all      = db.Range{}
)

// rows maps keys to values.
type rows map[string]string

func key(i int) string { return fmt.Sprintf("k%06d", i) }

func between(start, end string) db.Range { return db.Range{Start: []byte(start), End: []byte(end)} }

// noise returns size bytes that depend only on seed, and do not compress.
func noise(seed string, size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(b)
	return string(b)
}

// numbered returns n rows whose values start with label and have about this size.
func numbered(n int, label string, size int) rows {
	r := rows{}
	for i := range n {
		r[key(i)] = label + noise(label+key(i), size)
	}
	return r
}

func (r rows) keys() []string { return slices.Sorted(maps.Keys(r)) }

func (r rows) with(more rows) rows {
	both := maps.Clone(r)
	maps.Copy(both, more)
	return both
}

func (r rows) batch() *db.Batch {
	b := new(db.Batch)
	for k, v := range r {
		b.Put([]byte(k), []byte(v))
	}
	return b
}

// sorted yields the rows as Ingest takes them.
func (r rows) sorted() iter.Seq2[db.Row, error] {
	return func(yield func(db.Row, error) bool) {
		for _, k := range r.keys() {
			if !yield(db.Row{Key: []byte(k), Value: []byte(r[k])}, nil) {
				return
			}
		}
	}
}

func (r rows) String() string {
	var b strings.Builder
	for _, k := range r.keys()[:min(len(r), 8)] {
		fmt.Fprintf(&b, "%.20q=%.20q ", k, r[k])
	}
	return fmt.Sprintf("%d rows [ %s]", len(r), &b)
}

func (d *writer) tryPut(k, v string) error { return d.Put(d.w.ctx, []byte(k), []byte(v)) }

func (d *writer) put(k, v string) {
	d.w.Helper()
	d.w.ok(d.tryPut(k, v))
}

func (d *writer) merge(k, operand string) {
	d.w.Helper()
	d.w.ok(d.Merge(d.w.ctx, []byte(k), []byte(operand)))
}

// write stores r in one batch.
func (d *writer) write(r rows, o *db.WriteOptions) db.Seq {
	d.w.Helper()
	seq, err := d.Write(d.w.ctx, r.batch(), o)
	d.w.ok(err)
	return seq
}

// load stores r in small batches, and flushes.
func (d *writer) load(r rows) {
	d.w.Helper()
	for chunk := range slices.Chunk(r.keys(), 100) {
		part := rows{}
		for _, k := range chunk {
			part[k] = r[k]
		}
		d.write(part, noWait)
	}
	d.flush()
}

func (d *writer) flush() {
	d.w.Helper()
	d.w.ok(d.Flush(d.w.ctx))
}

func (d *writer) compact(o *db.CompactOptions) {
	d.w.Helper()
	d.w.ok(d.Compact(d.w.ctx, o))
}

func (d *writer) close() {
	d.w.Helper()
	d.w.ok(d.Close(d.w.ctx))
}

// reopen closes the writer, and opens another with the same options.
func (d *writer) reopen() *writer {
	d.w.Helper()
	d.close()
	return d.w.open(d.Options)
}

func (d *writer) snapshot() *db.Snapshot {
	d.w.Helper()
	s, err := d.Snapshot(nil)
	d.w.ok(err)
	return s
}

func (d *writer) begin(o *db.TxnOptions) *db.Txn {
	d.w.Helper()
	tx, err := d.Begin(d.w.ctx, o)
	d.w.ok(err)
	return tx
}

// tryScan returns the rows in keys, and fails if they are out of order or repeat.
func tryScan(ctx context.Context, r db.Readable, keys db.Range, reverse bool) (rows, error) {
	found, last := rows{}, ""
	for row, err := range r.Scan(ctx, keys, &db.ScanOptions{Reverse: reverse}) {
		if err != nil {
			return found, err
		}
		k := string(row.Key)
		if last != "" && (k == last || k < last != reverse) {
			return found, fmt.Errorf("the scan yielded %q after %q", k, last)
		}
		found[k], last = string(row.Value), k
	}
	return found, nil
}

// scan returns the rows in keys, on which both directions must agree.
func (w *world) scan(r db.Readable, keys db.Range) rows {
	w.Helper()
	forward, err := tryScan(w.ctx, r, keys, false)
	w.ok(err)
	backward, err := tryScan(w.ctx, r, keys, true)
	w.ok(err)
	w.same(backward, forward)
	return forward
}

func (w *world) same(got, want rows) {
	w.Helper()
	for _, k := range got.with(want).keys() {
		g, found := got[k]
		v, wanted := want[k]
		w.expect(g == v && found == wanted, "got %v, want %v; they first differ at %.40q", got, want, k)
	}
}

func (w *world) get(r db.Readable, k string) string {
	w.Helper()
	value, err := r.Get(w.ctx, []byte(k))
	w.ok(err)
	return string(value)
}

// holds demands that scans show exactly want, and that gets agree.
func (w *world) holds(r db.Readable, want rows) {
	w.Helper()
	w.same(w.scan(r, all), want)
	keys := want.keys()
	for i := 0; i < len(keys); i += 1 + len(keys)/100 {
		got := w.get(r, keys[i])
		w.expect(got == want[keys[i]], "%.40q is %.40q, want %.40q", keys[i], got, want[keys[i]])
	}
}

func (w *world) lacks(r db.Readable, k string) {
	w.Helper()
	w.fails(failure(r.Get(w.ctx, []byte(k))), db.ErrNotFound)
}

// begunScan takes one row from a scan, and returns a function that finishes it.
func (w *world) begunScan(r db.Readable) (finish func() (rows, error)) {
	w.Helper()
	c := r.Cursor(w.ctx, all, nil)
	w.expect(c.Next(), "the scan has no first row: %v", c.Err())
	return func() (rows, error) {
		defer c.Close()
		found := rows{}
		for more := true; more; more = c.Next() {
			found[string(c.Row().Key)] = string(c.Row().Value)
		}
		return found, c.Err()
	}
}
