package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
)

func (h *handle) client(ctx context.Context, d dice, s source) *client {
	writer, _ := s.(*db.DB)
	return &client{handle: h, dice: d.fork(), source: s, db: writer, ctx: ctx, lastSeen: map[string]string{}}
}

// takeOver runs a call that makes the process the writer, and returns nil if it fails.
func (p *process) takeOver(o *db.Options, open func(context.Context) (*db.DB, error)) *client {
	h := &handle{process: p, noWait: p.dice.oneIn(2), unlogged: o.NoWAL, pending: true, live: true}
	p.writer.Store(true)
	p.notef("takes over: %+v", *o)
	p.record(func() {
		for _, other := range p.tenures {
			other.rivalled, h.rivalled = true, h.rivalled || other.pending
		}
		h.opening, p.tenures = p.tick(), append(p.tenures, h)
	})
	var d *db.DB
	ok := h.catchUp(func() bool {
		return p.call(p.timeout(p.dice), "take over", func(ctx context.Context) (err error) {
			d, err = open(ctx)
			return h.excuse(err)
		}, errExcused)
	})
	p.record(func() {
		h.pending = false
		if ok {
			h.opened = p.tick()
		}
	})
	if !ok {
		return nil
	}
	p.notef("is the writer")
	return h.client(p.alive, p.dice, d)
}

func (p *process) open(o *db.Options) *client {
	return p.takeOver(o, func(ctx context.Context) (*db.DB, error) { return db.Open(ctx, p.url, o) })
}

// close ends a writer. If that succeeds, all its writes must be durable.
func (c *client) close(end func(context.Context) error) bool {
	var last db.Seq
	c.record(func() { c.closing, last = true, c.shown })
	c.notef("closes")
	ok := c.try("close", end)
	if ok {
		c.told(last, false)
	}
	return ok
}

func (p *process) runWriter() {
	o := p.writerOptions()
	defer p.shareWithNeighbour(o)()
	if c := p.open(o); c != nil {
		c.serve()
	}
}

// crowd runs clients that write and read, and one for the reads that last.
func (c *client) crowd(ctx context.Context, n int) (wait func()) {
	var clients sync.WaitGroup
	for i := range n + 1 {
		each, pace := c.client(ctx, c.dice, c.source), pick(c.dice, 500*time.Millisecond, time.Second, 3*time.Second)
		clients.Go(func() {
			for each.pause(ctx, each.dice.upTo(pace)*time.Duration(each.dice.IntN(2))) {
				if i == n {
					pick(each.dice, each.follow, each.holdSnapshot, each.holdSnapshot)()
				} else {
					each.act()
				}
			}
		})
	}
	return clients.Wait
}

func (c *client) act() {
	switch n := c.dice.IntN(100); {
	case n < 4:
		c.sync()
		c.read()
	case n < 9:
		c.inquire()
		c.read()
	case n < 13 && c.moody:
		c.readTouchy(pick(c.dice, touchy...))
	case n < 17 && c.retention > 0 && c.db != nil:
		c.restore()
	case n < 35 || c.db == nil:
		c.read()
	case n < 38 && c.filtered:
		c.sift()
	case n < 70:
		c.write(c.noWait && !c.dice.oneIn(3))
	case n < 82:
		c.useRegister()
	case n < 84:
		c.survey()
	case n < 92:
		c.transfer()
	case n < 94:
		c.ingest()
	case n < 95 && c.tools > 0 && c.dice.oneIn(3):
		c.checkpoint(c.timeout(c.dice), func(ctx context.Context, name string) (db.Checkpoint, error) {
			made, err := c.db.Checkpoint(ctx, name, 0)
			return made, c.excuse(err)
		}, errExcused)
	case n < 99:
		c.try("flush", c.db.Flush)
	default:
		o := &db.CompactOptions{Full: c.dice.oneIn(2)}
		if !o.Full && c.dice.oneIn(2) {
			o.Keys = new(c.someKeys(c.dice))
		}
		c.try("compact", c.excuseMood(func(ctx context.Context) error { return c.excuseRestores(c.db.Compact(ctx, o)) }))
	}
}

// serve keeps a writer busy, for a while also after it has been replaced, and ends it.
func (c *client) serve() {
	ctx, stop := c.lifetime(c.dice.upTo(c.length * 3 / 2))
	wait := c.crowd(ctx, 1+c.dice.IntN(3))
	select {
	case <-ctx.Done():
	case <-c.db.Done():
		sleep(ctx, c.dice.upTo(time.Second))
	}
	stop()
	if c.storming.Err() != nil || c.dice.oneIn(2) {
		wait()
	}
	if c.outlast() {
		c.goOn()
	} else if c.dice.oneIn(4) {
		c.crash()
	}
	c.checkAlive()
	c.close(pick(c.dice, c.db.Close, c.db.Release))
	wait()
}

// checkAlive makes sure that nothing but a rival has ended the handle.
func (c *client) checkAlive() {
	if err := c.excuse(c.source.Err()); err != nil && !c.dead() && !errors.Is(err, errExcused) {
		c.failf("%s has ended: %v", c.name, err)
	}
}

// goOn checks that a writer that has outlasted the faults either works, or has
// found out by itself that it was replaced.
func (c *client) goOn() {
	var replaced bool
	c.record(func() {
		replaced = slices.ContainsFunc(c.tenures, func(h *handle) bool { return h.opening > c.opened && h.opened != 0 && h.opened < c.calmed })
	})
	if err := c.db.Err(); replaced && !errors.Is(err, db.ErrFenced) {
		c.failf("%s was replaced long ago, but its Err is %v", c.name, err)
	}
	c.writeAndFlush()
	c.readAll()
}

// openReader returns nil if it fails.
func (p *process) openReader(o *db.Options) (c *client, r *db.Reader) {
	h := &handle{process: p, live: true}
	if !h.catchUp(func() bool {
		return p.call(p.timeout(p.dice), "open a reader", func(ctx context.Context) (err error) {
			r, err = db.OpenReader(ctx, p.url, o)
			return err
		}, p.unborn()...)
	}) {
		return nil, nil
	}
	return h.client(p.alive, p.dice, r), r
}

// unborn returns the errors of a process that may start before the database exists.
func (w *world) unborn() (permitted []error) {
	w.record(func() {
		if !slices.ContainsFunc(w.tenures, func(h *handle) bool { return h.opened != 0 }) {
			permitted = []error{db.ErrNoDatabase}
		}
	})
	return permitted
}

func (p *process) runReader() {
	o := p.writerOptions()
	p.readOnly.Store(p.dice.oneIn(4))
	c, r := p.openReader(o)
	if c == nil {
		return
	}
	ctx, stop := p.lifetime(p.dice.upTo(p.length))
	defer stop()
	c.crowd(ctx, 1)()
	c.checkAlive()
	if p.outlast() {
		c.sync()
		c.readAll()
	} else if p.writers > 1 && r.Pinned() && p.dice.oneIn(2) {
		for tries := 0; tries < 3 && r.Err() == nil; tries++ {
			if writer := p.takeOver(o, func(ctx context.Context) (*db.DB, error) { return r.Promote(ctx, nil) }); writer != nil {
				writer.serve()
			}
		}
	}
	c.try("close", r.Close)
}

func (p *process) compactorOptions(full bool) *compactor.Options {
	o := p.options()
	return &compactor.Options{
		Stores: o.Stores, Logger: o.Logger, Now: o.Now, Lease: o.Lease, Keyring: o.Keyring, CompactionFilter: o.CompactionFilter,
		PollInterval: o.PollInterval, Jobs: 1 + p.dice.IntN(2), Full: full,
		MergeOperator: o.MergeOperator, PrefixExtractor: o.PrefixExtractor,
	}
}

func (p *process) compactOnce(full bool) bool {
	return p.call(patient, "compact once", p.excuseMood(func(ctx context.Context) error {
		o := p.compactorOptions(full)
		_, err := compactor.RunOnce(ctx, p.url, o)
		// Each process has a current key of its own, but a full compaction needs the writer's.
		for errors.Is(err, db.ErrInvalid) && strings.Contains(err.Error(), "the current key here") {
			o.Keyring.Current = map[db.KeyID]db.KeyID{"a": "b", "b": "a"}[o.Keyring.Current]
			_, err = compactor.RunOnce(ctx, p.url, o)
		}
		if errors.Is(err, db.ErrConflict) && strings.Contains(err.Error(), "some rows are still stored") {
			return nil // the work is done, but writers have changed the key
		}
		return p.excuseRestores(err)
	}), append(p.unborn(), errExcused)...)
}

// excuseRestores lets a full compaction give up, if there were enough restores to stop each try.
func (p *process) excuseRestores(err error) error {
	if errors.Is(err, db.ErrConflict) && strings.Contains(err.Error(), "given up 6 times") && p.restores.Load() >= 6 {
		return fmt.Errorf("%w, %w", err, errExcused)
	}
	return err
}

func (p *process) runCompactor() {
	if p.dice.oneIn(3) {
		p.compactOnce(p.dice.oneIn(2))
		return
	}
	ctx, stop := p.lifetime(p.dice.upTo(p.length))
	defer stop()
	p.call(patient, "compact", func(context.Context) error { return compactor.Run(ctx, p.url, p.compactorOptions(false)) }, p.unborn()...)
}

func (p *process) collect(url string) bool {
	return p.call(patient, "collect", func(ctx context.Context) error {
		_, err := gc.RunOnce(ctx, url, &gc.Options{Stores: p.stores, Logger: p.logger()})
		return err
	}, p.unborn()...)
}

func (p *process) runCollector() {
	for p.storming.Err() == nil && p.pause(p.alive, p.dice.upTo(3*time.Second)) {
		p.collect(p.url)
	}
}
