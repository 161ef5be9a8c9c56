package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/slatekv/slatekv/db"
)

// A relic is a checkpoint, a clone or a backup: something that must go on showing
// one moment of the database, whatever happens to that afterwards.
type relic struct {
	url        string
	checkpoint string // its name, if it is one
	keys       db.Range
	sight      *sight // nil if it was not finished, or has been dropped
	dropping   bool   // somebody has begun to drop it; guarded by history.book
}

func (r *relic) String() string { return r.url + " " + r.checkpoint }

// runTool does what an operator does with the command line.
func (p *process) runTool() {
	if p.retention > 0 && p.dice.oneIn(4) {
		p.revisit(p.clonePast())
		return
	}
	switch p.dice.IntN(6) {
	case 0:
		p.verify(p.url)
	case 1:
		p.backUp()
	case 2:
		p.revisit(p.clone(nil, p.someKeys(p.dice)))
	default:
		from := p.checkpoint(p.timeout(p.dice), func(ctx context.Context, name string) (db.Checkpoint, error) {
			return db.CreateCheckpoint(ctx, p.url, name, 0, p.options())
		})
		if from.sight != nil && p.dice.oneIn(2) && p.pause(p.storming, p.dice.upTo(10*time.Second)) {
			heir := pick(p.dice, p.splitAndJoin, p.cloneTwice)(from)
			p.drop(from)
			from = heir
		}
		p.revisit(from)
	}
}

// leave runs a call that makes r, which the last writer will read again and remove.
// Unless it copies another relic, r must hold every write acknowledged before.
func (p *process) leave(timeout time.Duration, r, from *relic, f func(context.Context) error, permitted ...error) *relic {
	h, what := &handle{process: p}, r.String()
	permitted = append(permitted, p.unborn()...)
	p.record(func() { h.durable, p.relics = p.acknowledged, append(p.relics, r) })
	s := h.look(what, durableOnly)
	if !p.call(timeout, what, f, permitted...) {
		return r
	}
	p.notef("has made %s", what)
	if from != nil {
		r.sight = from.sight
		return r
	}
	s.fix()
	s.submit()
	r.sight = s
	return r
}

func (p *process) newRelic(kind string, keys db.Range) *relic {
	return &relic{url: p.URLOf(fmt.Sprint(kind, p.tick())), keys: keys}
}

func (p *process) checkpoint(timeout time.Duration, create func(context.Context, string) (db.Checkpoint, error), permitted ...error) *relic {
	var made db.Checkpoint
	r := &relic{url: p.url, checkpoint: fmt.Sprint("checkpoint", p.tick()), keys: modelled}
	p.leave(timeout, r, nil, func(ctx context.Context) (err error) {
		made, err = create(ctx, r.checkpoint)
		return err
	}, permitted...)
	if r.sight != nil {
		r.sight.exact, r.sight.seq = true, made.Seq
		r.sight.by.told(made.Seq, false)
	}
	return r
}

func (r *relic) source(keys db.Range) db.Source {
	return db.Source{URL: r.url, Checkpoint: r.checkpoint, Keys: keys}
}

// clone forks a relic or, if that is nil, the database as it is now.
func (p *process) clone(from *relic, keys db.Range) *relic {
	r, source := p.newRelic("clone", keys), db.Source{URL: p.url, Keys: keys}
	if from != nil {
		if from.sight == nil {
			return from
		}
		source = from.source(keys)
	}
	return p.leave(p.timeout(p.dice), r, from, func(ctx context.Context) error { return db.Clone(ctx, r.url, source, p.options()) })
}

func (p *process) cloneTwice(from *relic) *relic {
	child := p.clone(from, modelled)
	defer p.drop(child)
	return p.clone(child, p.someKeys(p.dice))
}

func (p *process) splitAndJoin(from *relic) *relic {
	cut := []byte(pick(p.dice, p.names...))
	low, high := p.clone(from, db.Range{End: cut}), p.clone(from, db.Range{Start: cut, End: modelled.End})
	if low.sight == nil || high.sight == nil {
		return low
	}
	r := p.newRelic("union", modelled)
	return p.leave(p.timeout(p.dice), r, from, func(ctx context.Context) error {
		return db.Union(ctx, r.url, []db.Source{low.source(low.keys), high.source(high.keys)}, p.options())
	})
}

// backUp copies the database to one place again and again. After a failure that
// place must still hold a prefix, no older than the last backup.
func (p *process) backUp() {
	r := p.newRelic("backup", modelled)
	copyAll := func(ctx context.Context) error {
		_, err := db.Backup(ctx, r.url, db.Source{URL: p.url}, &db.AdminOptions{Options: *p.options()})
		return err
	}
	p.leave(p.timeout(p.dice), r, nil, copyAll, db.ErrConflict)
	for p.pause(p.storming, p.dice.upTo(10*time.Second)) && !p.dead() && !p.dice.oneIn(4) {
		again := &relic{url: r.url, keys: r.keys}
		p.leave(p.timeout(p.dice), again, nil, copyAll, db.ErrConflict)
		if again.sight == nil && r.sight != nil {
			again.sight = r.sight.by.look("interrupted "+r.url, durableOnly)
			again.sight.fix()
			again.sight.submit()
			p.pause(context.Background(), longestLate) // for its last write to land, if it is going to
		}
		r.sight, r = nil, again
		p.inspect(r)
	}
}

// revisit reads a relic a few times, lets a clone live a life of its own, and may
// then drop it.
func (p *process) revisit(r *relic) {
	for range 1 + p.dice.IntN(3) {
		if r.sight == nil || !p.pause(p.storming, p.dice.upTo(10*time.Second)) {
			return
		}
		if r.checkpoint == "" && p.dice.oneIn(2) {
			p.develop(r.url)
		}
		p.inspect(r)
	}
	if p.dice.oneIn(2) {
		p.drop(r)
	}
}

// develop writes to a clone outside the model's keys, and may cut it loose.
func (p *process) develop(url string) {
	p.call(patient, "write to "+url, p.excuseMood(func(ctx context.Context) error {
		o := p.options()
		d, err := db.Open(ctx, url, o)
		if err != nil {
			return err
		}
		err = d.Put(ctx, []byte("z"), nil)
		if err == nil && p.dice.oneIn(2) {
			err = d.Compact(ctx, &db.CompactOptions{Full: true})
		}
		if err = errors.Join(err, d.Close(ctx)); err == nil && p.dice.oneIn(3) {
			err = db.Detach(ctx, url, o)
		}
		return err
	}), db.ErrConflict, errExcused)
	p.collect(url)
}

// inspect reads a relic whole.
func (p *process) inspect(r *relic) {
	if r.sight == nil {
		return
	}
	p.call(patient, "read "+r.String(), func(ctx context.Context) (err error) {
		var reader *db.Reader
		from := time.Now()
		if r.checkpoint != "" {
			reader, err = db.OpenCheckpoint(ctx, r.url, r.checkpoint, p.options())
		} else {
			reader, err = db.OpenReader(ctx, r.url, p.options())
		}
		if err != nil {
			return err
		}
		cells, err := p.scan(ctx, reader, modelled, &db.ScanOptions{Reverse: p.dice.oneIn(2)})
		if err == nil {
			p.notef("reads %s %s: %v", r.url, r.checkpoint, cells)
			r.sight.add(slices.DeleteFunc(cells, func(c cell) bool {
				outside := !r.keys.Contains([]byte(c.key))
				if outside && c.found {
					p.failf("%s holds %v, which is outside its keys", r.url, c)
				}
				return outside
			}), from, time.Now())
		}
		return errors.Join(err, reader.Close(ctx))
	})
}

// drop removes a relic, unless a clone depends on it. It may be gone already.
func (p *process) drop(r *relic) bool {
	r.sight = nil
	p.record(func() { r.dropping = true })
	return p.call(patient, "drop "+r.String(), func(ctx context.Context) (err error) {
		if r.checkpoint != "" {
			err = db.DeleteCheckpoint(ctx, r.url, r.checkpoint, p.options())
		} else {
			err = db.Destroy(ctx, r.url, p.options())
		}
		if r.checkpoint != "" && errors.Is(err, db.ErrInvalid) || errors.Is(err, db.ErrNoDatabase) {
			return nil
		}
		return err
	}, db.ErrConflict)
}

func (p *process) verify(url string) {
	p.call(patient, "verify "+url, p.excuseMood(func(ctx context.Context) error {
		report, err := db.Verify(ctx, url, &db.AdminOptions{Options: *p.options()})
		if len(report.Damage) > 0 && !slices.ContainsFunc(report.Damage, p.unexplained) {
			return nil
		}
		return err
	}), append(p.unborn(), errExcused)...)
}

// unexplained reports whether damage is other than the trace of a deletion on a full store,
// which removes a checkpoint's object before it has room to change the manifest.
func (w *world) unexplained(damage *db.CorruptError) bool {
	var explained bool
	w.record(func() {
		explained = w.mayBeFull() && slices.ContainsFunc(w.relics, func(r *relic) bool {
			return r.dropping && strings.Contains(damage.Error(), fmt.Sprintf("if checkpoint %q was being deleted", r.checkpoint))
		})
	})
	return !explained
}

// clearRelics reads each relic for the last time, and removes them, newest first.
func (p *process) clearRelics() {
	for _, r := range slices.Backward(p.relics) {
		p.inspect(r)
		if r.sight != nil && r.checkpoint == "" {
			p.verify(r.url)
		}
		if !p.drop(r) {
			p.failf("%s %s cannot be removed", r.url, r.checkpoint)
		}
	}
}
