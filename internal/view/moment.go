package view

import (
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/memtable"
)

// Uncommitted is where the sequence numbers of a transaction's own writes start.
const Uncommitted = kv.Seq(1) << 63

// A Moment is the database as of one batch. Copies share one hold on it.
type Moment struct {
	Seq kv.Seq
	// Now is the time by which rows expire. Zero means "when it is first needed".
	Now kv.Time

	tree   *Tree
	view   *view
	own    *memtable.Table // a transaction's writes, above all the rest
	ownSeq kv.Seq
}

// Moment returns what a read sees now. The caller releases it.
func (t *Tree) Moment(durableOnly bool) (Moment, error) {
	for {
		m, err := t.MomentAt(0)
		if err != nil {
			return m, err
		}
		m.Seq = max(t.Durable.Load(), m.view.state.Flushed)
		if !durableOnly {
			m.Seq = max(m.Seq, kv.Seq(t.shown.Load()))
		}
		if t.current.Load() == m.view { // else it may lack the memtable that holds Seq
			return m, nil
		}
		m.Release()
	}
}

// MomentAt returns the database as of seq, which must be the last batch applied.
func (t *Tree) MomentAt(seq kv.Seq) (Moment, error) {
	if err := t.Err(); err != nil {
		return Moment{}, err
	}
	v := t.acquire()
	if v == nil {
		return Moment{}, t.Err()
	}
	return Moment{Seq: seq, tree: t, view: v}, nil
}

// Share returns a second hold on the moment, with own, if not nil, laid over it.
func (m *Moment) Share(own *memtable.Table) (Moment, error) {
	if err := m.tree.Err(); err != nil {
		return Moment{}, err
	}
	shared := *m
	shared.view.users.Add(1)
	if shared.own = own; own != nil {
		own.Ref()
		shared.ownSeq = own.Last()
	}
	return shared, nil
}

// Release ends the hold.
func (m *Moment) Release() {
	if m.own != nil {
		m.own.Unref()
	}
	m.tree.release(m.view)
}

func (m *Moment) now() kv.Time {
	if m.Now == 0 {
		m.Now = m.tree.Site.Clock.Now()
	}
	return m.Now
}

// live reports whether a value or tombstone is a row that a read can see.
func (m *Moment) live(e *kv.Entry) bool {
	return e.Kind == kv.Value && (e.Expires == 0 || !e.Expires.Passed(m.now()))
}
