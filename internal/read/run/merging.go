package run

import (
	"bytes"
	"context"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/fold"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/read/table"
)

// A source is a memtable or a run.
type source struct {
	kv.Iterator
	entry *kv.Entry
	age   int // its place among the sources, from the newest

	mem     *memtable.Memtable
	memIter memtable.Iterator
	run     *Run
	runIter iterator
}

func (s *source) covering(ctx context.Context, key []byte) (kv.Range, bool, error) {
	if s.mem == nil {
		return s.run.Covering(ctx, key)
	}
	r, ok := s.memIter.Covering(key)
	return r, ok, nil
}

// A MergingIterator is a kv.Iterator over several sources. For each key it yields the
// newest entry, unless a range delete hides it. The zero value is ready for
// Init, and may be reused after Close.
type MergingIterator struct {
	// ShowHidden makes Next yield a tombstone wherever it passes over keys that hold
	// nothing, so that the caller knows where its time goes.
	ShowHidden bool
	// Visited counts the entries taken from all sources since Init, and Stored those of
	// them that came from runs.
	Visited, Stored int64

	ctx     context.Context
	options table.IterOptions
	sources []*source // newest first; those beyond the length are kept for reuse
	hiders  []*source // the sources that have range deletes
	heap    []*source // the sources that have an entry, by key and then age
	sought  bool      // the sources have yet to seek key
	yielded bool      // key has been yielded, and sources may still stand on it
	fresh   bool      // the top of the heap is the entry that was yielded
	key     []byte
	runs    int // among the sources
	start   table.Start
	stack   fold.Stack
	reading fold.Reading // zero unless ReadAt was called
	nothing kv.Entry     // the tombstone that ShowHidden asks for
	omitted kv.Range     // what Skip was given while sought, if spared is not negative
	spared  int
	err     error
}

// Init starts a merger with no sources. Add them, newest first, and then Seek.
func (m *MergingIterator) Init(ctx context.Context, options table.IterOptions) {
	m.ctx, m.options, m.runs, m.err = ctx, options, 0, nil
	m.reading = fold.Reading{}
	m.Visited, m.Stored = 0, 0
	m.options.Background = options.Pace == table.Bulk
	if !m.options.Background {
		m.options.Start = &m.start
	}
}

func (m *MergingIterator) add(hides bool) *source {
	n := len(m.sources)
	if n < cap(m.sources) && m.sources[:n+1][n] != nil {
		m.sources = m.sources[:n+1]
	} else {
		m.sources = append(m.sources, &source{age: n})
	}
	if hides {
		m.hiders = append(m.hiders, m.sources[n])
	}
	return m.sources[n]
}

// AddMemtable adds mem as it was at seq.
func (m *MergingIterator) AddMemtable(mem *memtable.Memtable, seq kv.Seq) {
	s := m.add(mem.HasRangeDeletes())
	s.memIter.Init(mem, seq, m.options.Range, m.options.Reverse)
	s.memIter.ReadAt(m.reading.Now)
	s.memIter.ShowAbsent = m.ShowHidden
	s.Iterator, s.mem = &s.memIter, mem
}

// AddRun adds r.
func (m *MergingIterator) AddRun(r *Run) {
	if members := r.within(m.options.Range); len(members) > 0 {
		s := m.add(r.deletes)
		s.runIter = iterator{ctx: m.ctx, members: members, options: m.options, memory: r.limits.Ahead(&m.options)}
		m.runs++
		s.Iterator, s.run = &s.runIter, r
	}
}

// Seek implements kv.Iterator. The work is left to Next, so that a merger holds no
// turn while its caller is away.
func (m *MergingIterator) Seek(key []byte) {
	m.key, m.heap, m.sought, m.yielded = append(m.key[:0], key...), m.heap[:0], true, false
	m.spared = -1
}

// Skip makes all but the newest few sources pass over keys unread. The range must hold the
// place that was last sought or yielded, and must not change.
func (m *MergingIterator) Skip(keys kv.Range, spared int) {
	if m.sought {
		m.omitted, m.spared = keys, spared
		return
	}
	m.noteKey()
	m.skip(keys, spared-1)
}

// beyond returns the key to seek in order to pass r. It is empty if nothing lies beyond.
func (m *MergingIterator) beyond(r kv.Range) []byte {
	if m.options.Reverse {
		return r.Start
	}
	return r.End
}

// position moves the sources to key. They all start their fetches together.
func (m *MergingIterator) position() {
	m.start.Begin(m.runs)
	defer m.start.End()
	if m.options.Limit > 0 {
		m.shareLimit()
	}
	sources, edge := m.sources, m.beyond(m.omitted)
	if m.spared >= 0 && len(edge) == 0 {
		sources = sources[:m.spared]
	}
	for _, s := range sources {
		if 0 <= m.spared && m.spared <= s.age {
			s.Seek(edge)
		} else {
			s.Seek(m.key)
		}
	}
	for _, s := range sources {
		if m.read(s) {
			m.heap = append(m.heap, s)
		}
	}
	m.reorder()
}

// shareLimit tells each run to expect twice its part of the rows. So a run that holds most
// of them fetches all that the Limit may need, and a small one fetches little.
func (m *MergingIterator) shareLimit() {
	runs := m.sources[len(m.sources)-m.runs:]
	var rows int64
	for _, s := range runs {
		rows += s.run.rows
	}
	for _, s := range runs {
		s.runIter.options.Share = min(1, 2*float64(s.run.rows)/float64(max(rows, 1)))
	}
}

// Next implements kv.Iterator. If the entry is an operand or a chain, Gather
// adds what lies beneath it.
func (m *MergingIterator) Next() *kv.Entry {
	if m.sought {
		m.sought = false
		m.position()
	}
	if m.yielded && m.fresh && len(m.heap) == 1 && len(m.hiders) == 0 {
		// A lone source needs no merging, and the copy of its key can wait for noteKey.
		if top := m.heap[0]; !m.read(top) {
			m.heap = m.heap[:0]
		} else if top.entry.Kind != memtable.Absent {
			return top.entry
		}
		m.yielded = false
	} else if m.yielded && m.fresh {
		top := m.heap[0]
		m.advance()
		m.yielded = len(m.heap) > 0 && m.heap[0] != top // if it still leads, all have passed the key
	}
	for m.yielded && m.onKey() {
		m.advance()
	}
	for m.yielded = false; len(m.heap) > 0 && m.err == nil; {
		top := m.heap[0]
		m.key = append(m.key[:0], top.entry.Key...)
		if len(m.hiders) == 0 && top.entry.Kind != memtable.Absent || !m.pass(top) {
			m.yielded, m.fresh = true, true
			return top.entry
		}
		if m.ShowHidden && m.err == nil && !m.onKey() {
			m.nothing = kv.Entry{Key: m.key, Kind: kv.Tombstone}
			return &m.nothing
		}
	}
	return nil
}

// noteKey copies the key that was last yielded, before any source moves on from it.
func (m *MergingIterator) noteKey() {
	if m.yielded && m.fresh {
		m.key = append(m.key[:0], m.heap[0].entry.Key...)
	}
	m.fresh = false
}

// pass moves on if the entry at the top of the heap does not count. It reports whether it
// has, or has failed.
func (m *MergingIterator) pass(top *source) bool {
	if hidden, by := m.hidden(m.key, 0, top.age); by != nil {
		m.skip(hidden, by.age)
	} else if top.entry.Kind == memtable.Absent {
		m.advance()
	} else {
		return m.err != nil
	}
	return true
}

// Gather stacks the entry that Next returned with the older ones that matter.
// That entry is then invalid, and the key is valid until the next call.
func (m *MergingIterator) Gather() ([]byte, *fold.Stack, error) {
	m.stack.Reset()
	m.noteKey()
	for {
		top := m.heap[0]
		e, err := table.Inline(m.ctx, top.entry, m.options.NoFill || m.options.Background)
		if err != nil {
			return nil, nil, err
		}
		top.entry = e
		if top.entry.Kind != memtable.Absent {
			m.push(top)
		}
		if m.stack.Complete() {
			break
		}
		m.advance()
		more, older := m.onKey(), len(m.sources)
		if more {
			older = m.heap[0].age
		}
		if _, by := m.hidden(m.key, top.age, older); by != nil {
			m.stack.Floor()
		}
		if !more || m.stack.Complete() {
			break
		}
	}
	return m.key, &m.stack, m.err
}

func (m *MergingIterator) onKey() bool {
	return len(m.heap) > 0 && m.err == nil && bytes.Equal(m.heap[0].entry.Key, m.key)
}

// hidden finds a range delete over key, in a source whose age is in [from, to).
func (m *MergingIterator) hidden(key []byte, from, to int) (kv.Range, *source) {
	for _, s := range m.hiders {
		if from <= s.age && s.age < to {
			r, ok, err := s.covering(m.ctx, key)
			if err != nil {
				m.err = err
				break
			} else if ok {
				return r, s
			}
		}
	}
	return kv.Range{}, nil
}

// skip moves every source older than age past r, without reading what r hides.
func (m *MergingIterator) skip(r kv.Range, age int) {
	edge := m.beyond(r)
	for _, s := range m.heap {
		if s.age > age && r.Contains(s.entry.Key) {
			s.entry = nil
			if len(edge) > 0 {
				s.Seek(edge)
			}
		}
	}
	left := m.heap[:0]
	for _, s := range m.heap {
		if s.entry != nil || len(edge) > 0 && m.read(s) {
			left = append(left, s)
		}
	}
	m.heap = left
	m.reorder()
}

func (m *MergingIterator) read(s *source) bool {
	m.Visited++
	if s.mem == nil {
		m.Stored++
	}
	s.entry = s.Next()
	if s.entry == nil && m.err == nil {
		m.err = s.Err()
	}
	return s.entry != nil
}

// advance moves the source at the top of the heap to its next entry.
func (m *MergingIterator) advance() {
	if !m.read(m.heap[0]) {
		last := len(m.heap) - 1
		m.heap[0], m.heap = m.heap[last], m.heap[:last]
	}
	if len(m.heap) > 1 {
		m.sink(0)
	}
}

func (m *MergingIterator) reorder() {
	for i := len(m.heap)/2 - 1; i >= 0; i-- {
		m.sink(i)
	}
}

func (m *MergingIterator) sink(i int) {
	for h := m.heap; ; {
		child := 2*i + 1
		if child+1 < len(h) && m.before(h[child+1], h[child]) {
			child++
		}
		if child >= len(h) || !m.before(h[child], h[i]) {
			return
		}
		h[i], h[child], i = h[child], h[i], child
	}
}

func (m *MergingIterator) before(a, b *source) bool {
	if order := bytes.Compare(a.entry.Key, b.entry.Key); order != 0 {
		return order < 0 != m.options.Reverse
	}
	return a.age < b.age
}

// Err implements kv.Iterator.
func (m *MergingIterator) Err() error { return m.err }

// Close implements kv.Iterator.
func (m *MergingIterator) Close() {
	for _, s := range m.sources {
		s.Close()
		s.entry, s.mem, s.run, s.runIter = nil, nil, nil, iterator{}
	}
	m.ctx, m.sources, m.hiders, m.heap = nil, m.sources[:0], m.hiders[:0], m.heap[:0]
}
