package harness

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

// Rows maps keys to values.
type Rows map[string]string

// Key returns the key of a numbered row.
func Key(i int) string { return fmt.Sprintf("k%06d", i) }

// Between returns the keys from start up to, but not including, end.
func Between(start, end string) db.Range { return db.Range{Start: []byte(start), End: []byte(end)} }

// Noise returns size bytes that depend only on seed, and do not compress.
func Noise(seed string, size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(b)
	return string(b)
}

// Numbered returns n rows whose values start with label and have about this size.
func Numbered(n int, label string, size int) Rows {
	r := make(Rows, n)
	for i := range n {
		k := Key(i)
		r[k] = label + Noise(label+k, size)
	}
	return r
}

// Keys returns the keys in order.
func (r Rows) Keys() []string { return slices.Sorted(maps.Keys(r)) }

// With returns a copy of the rows, with more laid over them.
func (r Rows) With(more Rows) Rows {
	both := maps.Clone(r)
	maps.Copy(both, more)
	return both
}

// Batch returns a batch that puts the rows.
func (r Rows) Batch() *db.Batch {
	b := new(db.Batch)
	for k, v := range r {
		b.Put([]byte(k), []byte(v))
	}
	return b
}

// Sorted yields the rows as Ingest takes them.
func (r Rows) Sorted() iter.Seq2[db.Row, error] {
	return func(yield func(db.Row, error) bool) {
		for _, k := range r.Keys() {
			if !yield(db.Row{Key: []byte(k), Value: []byte(r[k])}, nil) {
				return
			}
		}
	}
}

func (r Rows) String() string {
	var b strings.Builder
	for _, k := range r.Keys()[:min(len(r), 8)] {
		fmt.Fprintf(&b, "%.20q=%.20q ", k, r[k])
	}
	return fmt.Sprintf("%d rows [ %s]", len(r), &b)
}

// TryScan returns the rows in keys, and fails if they are out of order or repeat.
func TryScan(ctx context.Context, r db.Readable, keys db.Range, reverse bool) (Rows, error) {
	found, last := Rows{}, ""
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

// Scan returns the rows in keys, on which both directions must agree.
func (w *World) Scan(r db.Readable, keys db.Range) Rows {
	w.Helper()
	forward, err := TryScan(w.Ctx, r, keys, false)
	w.OK(err)
	backward, err := TryScan(w.Ctx, r, keys, true)
	w.OK(err)
	w.Same(backward, forward)
	return forward
}

// Pairs returns every row, in order, as "key=value".
func (w *World) Pairs(r db.Readable) (pairs []string) {
	w.Helper()
	rows, err := TryScan(w.Ctx, r, db.Range{}, false)
	w.OK(err)
	for _, k := range rows.Keys() {
		pairs = append(pairs, k+"="+rows[k])
	}
	return pairs
}

// Same demands the same rows.
func (w *World) Same(got, want Rows) {
	w.Helper()
	if maps.Equal(got, want) {
		return
	}
	for _, k := range slices.Concat(want.Keys(), got.Keys()) {
		g, found := got[k]
		v, wanted := want[k]
		w.Expect(g == v && found == wanted, "got %v, want %v; they differ at %.40q", got, want, k)
	}
}

// Get returns the value of a key that must exist.
func (w *World) Get(r db.Readable, k string) string {
	w.Helper()
	value, err := r.Get(w.Ctx, []byte(k))
	w.OK(err)
	return string(value)
}

// Holds demands that scans show exactly want, and that gets agree.
func (w *World) Holds(r db.Readable, want Rows) {
	w.Helper()
	w.Same(w.Scan(r, db.Range{}), want)
	keys := want.Keys()
	for i := 0; i < len(keys); i += 1 + len(keys)/100 {
		got := w.Get(r, keys[i])
		w.Expect(got == want[keys[i]], "%.40q is %.40q, want %.40q", keys[i], got, want[keys[i]])
	}
}

// Lacks demands that a key does not exist.
func (w *World) Lacks(r db.Readable, k string) {
	w.Helper()
	w.Fails(Failure(r.Get(w.Ctx, []byte(k))), db.ErrNotFound)
}

// BegunScan takes one row from a scan, and returns a function that finishes it.
func (w *World) BegunScan(r db.Readable) (finish func() (Rows, error)) {
	w.Helper()
	c := r.Cursor(w.Ctx, db.Range{}, nil)
	w.Expect(c.Next(), "the scan has no first row: %v", c.Err())
	return func() (Rows, error) {
		defer c.Close()
		found := Rows{}
		for more := true; more; more = c.Next() {
			found[string(c.Row().Key)] = string(c.Row().Value)
		}
		return found, c.Err()
	}
}
