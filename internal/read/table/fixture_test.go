package table_test

import (
	"bytes"
	"context"
	"slices"
	"sort"
	"sync"
	"testing"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

const (
	name      = "tables/1-1.sst"
	roundTrip = 25 * time.Millisecond
)

// A store holds one table, and records how it is read.
type store struct {
	objstore.Store
	data  []byte // nil if the object is missing
	local bool
	delay time.Duration

	mu                     sync.Mutex
	reads                  []sst.Span
	garble                 int // how many of the next replies to spoil
	inFlight, mostInFlight int // bytes
}

func (s *store) Traits() objstore.Traits { return objstore.Traits{Local: s.local} }

func (s *store) ReadAt(ctx context.Context, _ string, dst []byte, off int64) error {
	s.mu.Lock()
	s.reads = append(s.reads, sst.Span{Offset: off, End: off + int64(len(dst))})
	s.inFlight += len(dst)
	s.mostInFlight = max(s.mostInFlight, s.inFlight)
	s.mu.Unlock()
	if s.delay > 0 {
		select {
		case <-time.After(s.delay):
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.inFlight -= len(dst); {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.data == nil:
		return objstore.ErrNotExist
	case int(off)+len(dst) > len(s.data):
		return objstore.ErrShort
	}
	copy(dst, s.data[off:])
	if s.garble > 0 {
		s.garble--
		clear(dst)
	}
	return nil
}

// take returns and forgets the reads so far.
func (s *store) take() (reads []sst.Span) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reads, s.reads = s.reads, nil
	return reads
}

// A fixture is a table in a remote store, and the rows that it should have.
type fixture struct {
	testing.TB
	*store
	env  table.Env
	info sst.Info
	rows []kv.Entry
}

func newFixture(t testing.TB, o sst.WriterOptions, rows []kv.Entry, deleted ...kv.Range) *fixture {
	data, info := tabletest.Write(t, o, rows, deleted...)
	s := &store{data: data}
	return &fixture{t, s, table.Env{Store: s, Keyring: o.Keyring, Prefixes: o.Prefixes}, info, rows}
}

// numbered is a table of 420-byte rows behind a slow network, for use in synctest.
func numbered(t testing.TB, rows int) *fixture {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(rows, 400))
	f.delay = roundTrip
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) cached(o cache.Options) *fixture {
	c, err := cache.New(o)
	f.must(err)
	f.Cleanup(func() { f.must(c.Close()) })
	f.env.Cache = c
	return f
}

func (f *fixture) open() *table.Reader {
	r := table.Open(f.env, name, f.info)
	f.Cleanup(func() { r.Close(false) })
	return r
}

// loaded returns a reader that has its metadata, and forgets the reads.
func (f *fixture) loaded() *table.Reader {
	r := f.open()
	f.must(r.Load(f.Context()))
	f.take()
	return r
}

func (f *fixture) wantReads(n int, what string) []sst.Span {
	f.Helper()
	reads := f.take()
	if len(reads) != n {
		f.Fatalf("%s took %d reads, want %d: %v", what, len(reads), n, reads)
	}
	return reads
}

func (f *fixture) rank(key []byte) int {
	return sort.Search(len(f.rows), func(i int) bool { return bytes.Compare(f.rows[i].Key, key) >= 0 })
}

func (f *fixture) row(key []byte) *kv.Entry {
	if i := f.rank(key); i < len(f.rows) && bytes.Equal(f.rows[i].Key, key) {
		return &f.rows[i]
	}
	return nil
}

func (f *fixture) within(r kv.Range) []kv.Entry {
	first, end := f.rank(r.Start), len(f.rows)
	if len(r.End) > 0 {
		end = max(first, f.rank(r.End))
	}
	return f.rows[first:end]
}

// get, getMany and read fail the test on a wrong answer, and return any error.
func (f *fixture) get(r *table.Reader, key []byte) error {
	var l table.Lookup
	defer l.Release()
	l.Reset(key)
	e, err := r.Get(f.Context(), &l)
	if err == nil && !tabletest.Same(e, f.row(key)) {
		f.Errorf("Get(%q) = %v, want %v", key, e, f.row(key))
	}
	return err
}

func (f *fixture) getMany(r *table.Reader, keys [][]byte) error {
	slices.SortFunc(keys, bytes.Compare)
	found := make([]bool, len(keys))
	err := r.GetMany(f.Context(), keys, false, func(i int, e *kv.Entry) {
		if found[i] || !tabletest.Same(e, f.row(keys[i])) {
			f.Errorf("GetMany gave %q wrongly or twice", keys[i])
		}
		found[i] = true
	})
	for i, key := range keys {
		if err == nil && !found[i] && f.row(key) != nil {
			f.Errorf("GetMany missed %q", key)
		}
	}
	return err
}

// read seeks and reads up to n rows.
func (f *fixture) read(it kv.Iterator, o table.IterOptions, from []byte, n int) error {
	rest := kv.Range{Start: from}
	if o.Reverse {
		rest = kv.Range{End: from}
	}
	rows := f.within(o.Range.Intersect(rest))
	it.Seek(from)
	for i := range min(n, len(rows)+2) {
		var want *kv.Entry
		if i < len(rows) && o.Reverse {
			want = &rows[len(rows)-1-i]
		} else if i < len(rows) {
			want = &rows[i]
		}
		if e := it.Next(); it.Err() != nil && e == nil {
			return it.Err()
		} else if !tabletest.Same(e, want) {
			f.Fatalf("%+v from %q: row %d of %d is %v, want %v", o, from, i, len(rows), e, want)
		}
	}
	return nil
}

const all = 1 << 30

func (f *fixture) scan(r *table.Reader, o table.IterOptions, from []byte, n int) error {
	it := r.Iter(f.Context(), o)
	defer it.Close()
	return f.read(it, o, from, n)
}

var key = tabletest.NumberedKey
