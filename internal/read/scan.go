package read

import (
	"bytes"
	"cmp"
	"context"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/internal/read/table"
)

// checkEvery is how many entries a scan may pass before it looks at its context.
const checkEvery = 64

// A Scan is a kv.Iterator over the rows that a read can see: every entry is a
// live value.
type Scan struct {
	ctx      context.Context
	snapshot Snapshot
	merger   run.MergingIterator
	loader   table.Loader
	keysOnly bool
	bounds   []byte // holds the range's two keys
	keys     kv.Range
	reverse  bool
	noFill   bool
	limit    int64 // of the rows after each seek; zero for none
	trace    *Trace
	passed   int
	rows     int64 // yielded since the last seek
	stretch  stretch
	size     int
	err      error
}

var scans = sync.Pool{New: func() any { return new(Scan) }}

// Scan starts a scan, which takes over the hold on m. If trace is not nil, the
// scan records there what it has read. With keysOnly it leaves separated values unread.
// The caller takes no more than options.Limit rows after a seek.
func (snap *Snapshot) Scan(ctx context.Context, options table.IterOptions, keysOnly bool, trace *Trace) *Scan {
	snap.now()
	snap.tree.noteTableRead()
	s := scans.Get().(*Scan)
	s.bounds = append(append(s.bounds[:0], options.Range.Start...), options.Range.End...)
	split := len(options.Range.Start)
	s.keys = kv.Range{Start: s.bounds[:split:split], End: s.bounds[split:]}
	s.ctx, s.snapshot, s.trace, s.passed, s.err = ctx, *snap, trace, 0, nil
	s.reverse, s.noFill, s.limit, s.keysOnly = options.Reverse, options.NoFill, options.Limit, keysOnly
	s.openSources()
	return s
}

func (s *Scan) openSources() {
	snap, options := &s.snapshot, table.IterOptions{Range: s.keys, Reverse: s.reverse, NoFill: s.noFill, Limit: s.limit}
	s.merger.Init(s.ctx, options)
	s.merger.ReadAt(snap.Now, snap.tree.hooks.Current().Operator)
	s.merger.ShowHidden = true
	s.loader.Init(s.ctx, snap.tree.tables.Limits(), options, s)
	if !options.Range.Empty() {
		if snap.own != nil {
			s.merger.AddMemtable(snap.own, snap.ownSeq)
		}
		for _, mem := range snap.view.mems {
			s.merger.AddMemtable(mem, snap.Seq)
		}
		for _, r := range snap.view.runs {
			s.merger.AddRun(r)
		}
	}
}

func (s *Scan) closeSources() {
	s.loader.Close()
	s.endStretch()
	s.snapshot.tree.visited.Add(s.merger.Visited)
	s.stretch.visited, s.stretch.stored = 0, 0
	s.merger.Close()
}

// Turn reverses the scan's direction. A Seek must follow.
func (s *Scan) Turn() {
	s.closeSources()
	s.reverse = !s.reverse
	s.openSources()
}

// Seek implements kv.Iterator.
func (s *Scan) Seek(key []byte) {
	if s.trace != nil {
		s.trace.begin(s.keys, key, s.reverse)
	}
	s.merger.Seek(key)
	s.beginStretch(key)
	s.loader.Reset()
}

// Next implements kv.Iterator.
func (s *Scan) Next() *kv.Entry {
	if s.err == nil {
		s.err = s.snapshot.tree.Err()
	}
	if s.err != nil {
		return nil
	}
	e, err := s.loader.Next()
	if err == nil && e != nil && e.Separated {
		s.size, err = table.SizeOf(e)
	} else if e != nil {
		s.size = len(e.Value)
	}
	if err != nil {
		s.err = s.snapshot.tree.Explain(s.ctx, err)
		return nil
	}
	s.trace.reach(e)
	return e
}

// Size returns the size of the value of the row that Next returned, even if it is unread.
func (s *Scan) Size() int { return s.size }

// Produce implements table.Source.
func (s *Scan) Produce() (e *kv.Entry, load bool, err error) {
	if s.rows == s.limit && s.limit > 0 {
		return nil, false, nil // so the loader fetches no value beyond the last row
	}
	for more := true; more && e == nil && err == nil; {
		s.passed++
		if s.passed%checkEvery == 1 {
			if err := cmp.Or(s.snapshot.tree.Err(), s.ctx.Err()); err != nil {
				return nil, false, err
			}
		}
		e, more, err = s.step()
	}
	if err != nil {
		return nil, false, err
	}
	s.rows++
	s.endStretch()
	return e, e != nil && e.Separated && !s.keysOnly, nil
}

// step takes the next key, and returns its row if it has one.
func (s *Scan) step() (e *kv.Entry, more bool, err error) {
	if e = s.merger.Next(); e == nil {
		return nil, false, s.merger.Err()
	}
	if e.Kind > kv.Tombstone {
		key, stack, err := s.merger.Gather()
		if err == nil {
			e, err = stack.Resolve(key, s.snapshot.tree.hooks.Current().ForReads, s.snapshot.Now)
		}
		if e == nil && err == nil {
			s.passDead(key)
		}
		return e, true, err
	}
	if !s.snapshot.live(e) {
		s.passDead(e.Key)
		return nil, true, nil
	}
	return e, true, nil
}

// Err implements kv.Iterator.
func (s *Scan) Err() error { return s.err }

// Close implements kv.Iterator.
func (s *Scan) Close() {
	s.closeSources()
	s.snapshot.Release()
	s.ctx, s.snapshot, s.trace = nil, Snapshot{}, nil
	scans.Put(s)
}

// A Trace records the keys that one scan has passed over, rows or not. A scan
// that is left early has read nothing beyond its last row.
type Trace struct {
	earlier []kv.Range
	ahead   kv.Range // from the last seek to the end of the scan's range
	last    []byte   // the last row since then
	reverse bool
	done    bool
}

func (t *Trace) begin(keys kv.Range, from []byte, reverse bool) {
	rest := kv.Range{Start: from}
	if reverse {
		rest = kv.Range{End: from}
	}
	*t = Trace{earlier: t.Ranges(), ahead: keys.Intersect(rest).Clone(), reverse: reverse}
}

func (t *Trace) reach(e *kv.Entry) {
	if t == nil {
		return
	}
	t.done = e == nil
	if e != nil {
		t.last = append(t.last[:0], e.Key...)
	}
}

// Ranges returns what has been read so far.
func (t *Trace) Ranges() []kv.Range {
	read := t.ahead
	switch {
	case t.done:
	case len(t.last) == 0:
		return t.earlier
	case t.reverse:
		read.Start = bytes.Clone(t.last)
	default:
		read.End = kv.After(t.last)
	}
	return append(t.earlier, read)
}
