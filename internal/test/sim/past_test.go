package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/slatekv/slatekv/db"
)

// A memory is a write that its caller was told is durable, and when that call began and ended.
type memory struct {
	*write
	began, ended time.Time
}

// A restoration gives some keys the rows that they had after an earlier write.
type restoration struct {
	seq  db.Seq
	keys db.Range
}

// restored returns s with the keys of r as they were in the last surviving step up to its write.
func (s state) restored(r *restoration, steps []step) state {
	var past state
	for _, each := range steps {
		if !each.lost && each.seq <= r.seq {
			past = each.state
		}
	}
	next := s.after(nil)
	maps.DeleteFunc(next, func(key string, _ []change) bool { return r.keys.Contains([]byte(key)) })
	for key, parts := range past {
		if r.keys.Contains([]byte(key)) {
			next[key] = parts
		}
	}
	return next
}

// remember picks a write for a visit to the past, most often a recent one.
func (w *world) remember(d dice) (m memory, ok bool) {
	w.record(func() {
		if n := len(w.memories); n > 0 && w.retention > 0 {
			m, ok = w.memories[n-1-d.IntN(min(n, pick(d, 3, 20, n)))], true
		}
	})
	return m, ok
}

// excusePast forgives the refusal of a moment that history need not have.
func (w *world) excusePast(m memory, err error) error {
	old := time.Since(m.began) > w.retention-clockLag || w.mayBeFull() // a store that is full says so as a disk does
	switch {
	case errors.Is(err, db.ErrExpired) && old, errors.Is(err, db.ErrInvalid) && m.by.unlogged:
		return errExcused
	case errors.Is(err, db.ErrExpired):
		w.failf("write %d is gone after %v: %v", m.seq, time.Since(m.began), err)
	}
	return err
}

// recall reads the database as it was after some write, perhaps much later.
func (p *process) recall() {
	d := p.dice
	m, ok := p.remember(d)
	if !ok {
		return
	}
	what := fmt.Sprint("the moment of write ", m.seq)
	s := (&handle{process: p}).look(what, durableOnly)
	s.exact, s.seq = true, m.seq
	p.call(patient, "read "+what, func(ctx context.Context) error {
		r, err := db.OpenAt(ctx, p.url, db.AtSeq(m.seq), p.options())
		if err != nil {
			return p.excusePast(m, err)
		}
		// A write from before the window is shown as of the window's start.
		latest := time.Now()
		if !p.mayBeFull() {
			latest = latest.Add(-p.retention)
		}
		if m.ended.After(latest) {
			latest = m.ended
		}
		p.pause(p.storming, d.upTo(pick(d, 0, 30*time.Second)))
		cells, err := p.scan(ctx, r, modelled, &db.ScanOptions{Reverse: d.oneIn(2)})
		if err == nil {
			s.add(cells, m.began, latest)
			s.fix()
			s.submit()
		}
		return errors.Join(p.excusePast(m, err), r.Close(ctx))
	}, errExcused)
}

// clonePast forks the database as it was after some write.
func (p *process) clonePast() *relic {
	r := p.newRelic("clone", p.someKeys(p.dice))
	m, ok := p.remember(p.dice)
	if !ok {
		return r
	}
	p.leave(p.timeout(p.dice), r, nil, func(ctx context.Context) error {
		return p.excusePast(m, db.Clone(ctx, r.url, db.Source{URL: p.url, At: db.AtSeq(m.seq), Keys: r.keys}, p.options()))
	}, errExcused)
	if r.sight != nil {
		r.sight.exact, r.sight.seq, r.sight.floor = true, m.seq, 0
	}
	return r
}

// restore takes some keys back to an earlier write. Without history it does nothing.
func (c *client) restore() bool {
	m, ok := c.remember(c.dice)
	if !ok {
		return true
	}
	first := c.dice.IntN(c.keys) * c.dice.IntN(2)
	keys := db.Range{Start: []byte(keyName(first)), End: []byte(keyName(first + 1 + c.dice.IntN(c.keys-first)))}
	w, refused := &write{unlogged: true, restores: &restoration{m.seq, keys}}, false
	return c.commit(fmt.Sprintf("restore %q to %d as", keys, m.seq), w, false, func(ctx context.Context) (db.Seq, error) {
		c.restores.Add(1)
		seq, err := c.db.Restore(ctx, db.AtSeq(m.seq), keys)
		if seq == 0 {
			err = c.excusePast(m, err)
			refused = errors.Is(err, errExcused)
		}
		return seq, err
	}, errExcused) || refused
}

// outliveHistory waits until history needs nothing but the present.
func (p *process) outliveHistory() {
	for i := 0; i < 2 && p.retention > 0; i++ { // the first round ends the open chapter
		time.Sleep(p.retention + clockLead)
		p.collect(p.url)
	}
}
