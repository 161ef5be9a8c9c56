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

// source is what a DB and a Reader share.
type source interface {
	db.Readable
	Snapshot(*db.SnapshotOptions) (*db.Snapshot, error)
	Feed(context.Context, db.Seq) (*db.Feed, error)
	Sync(context.Context) error
	Err() error
	WaitDurable(context.Context, db.Seq) error
}

// A client is one goroutine that uses a handle.
type client struct {
	*handle
	dice     dice
	source   source
	db       *db.DB          // nil on a reader
	ctx      context.Context // ends when it should stop
	lastSeen map[string]string
}

// try makes a call, which may fail if the handle is closing or has been replaced.
func (c *client) try(what string, f func(context.Context) error, permitted ...error) bool {
	return c.call(c.timeout(c.dice), what, func(ctx context.Context) error { return c.excuse(f(ctx)) }, append(permitted, errExcused)...)
}

var errExcused = errors.New("as it may")

func (h *handle) excuse(err error) error {
	var excused bool
	h.record(func() {
		excused = h.rivalled && errors.Is(err, db.ErrFenced) || h.closing && errors.Is(err, db.ErrClosed)
	})
	// Only a writer that has lost its pin can have lost the history that it was restoring.
	if errors.Is(err, db.ErrFenced) && strings.Contains(err.Error(), "the history that it was restoring") && h.unpinned.Load() {
		excused = true
	}
	if excused {
		return fmt.Errorf("%w, %w", err, errExcused)
	}
	return err
}

func (s *scenario) someKeys(d dice) db.Range {
	from := d.IntN(s.keys)
	switch d.IntN(4) {
	case 0:
		return modelled
	case 1:
		return db.Prefix([]byte(keyName(from)[:2]))
	}
	return db.Range{Start: []byte(keyName(from)), End: []byte(keyName(from + 1 + d.IntN(s.keys-from)))}
}

// query makes a random read.
func (c *client) query(ctx context.Context, r db.Readable, durable bool) ([]cell, error) {
	o := &db.ReadOptions{Durable: durable, NoCache: c.dice.oneIn(6)}
	switch c.dice.IntN(5) {
	case 0, 1:
		found, err := get(ctx, r, pick(c.dice, c.names...), o)
		return []cell{found}, err
	case 2:
		keys := make([][]byte, 1+c.dice.IntN(8))
		for i := range keys {
			keys[i] = []byte(pick(c.dice, c.names...))
		}
		values, err := r.GetMany(ctx, keys, o)
		cells := make([]cell, len(values))
		for i, value := range values {
			cells[i] = cell{string(keys[i]), string(value), value != nil}
		}
		return cells, err
	}
	return c.scan(ctx, r, c.someKeys(c.dice), &db.ScanOptions{Reverse: c.dice.oneIn(2), Borrow: c.dice.oneIn(2), Durable: durable, NoCache: o.NoCache})
}

func get(ctx context.Context, r db.Readable, key string, o *db.ReadOptions) (cell, error) {
	row, err := r.GetRow(ctx, []byte(key), o)
	if errors.Is(err, db.ErrNotFound) {
		return cell{key: key}, nil
	}
	return cell{key, string(row.Value), true}, err
}

// scan returns a cell for every key of the model in keys.
func (w *world) scan(ctx context.Context, r db.Readable, keys db.Range, o *db.ScanOptions) (cells []cell, _ error) {
	for _, key := range w.names {
		if keys.Contains([]byte(key)) {
			cells = append(cells, cell{key: key})
		}
	}
	if o.Reverse {
		slices.Reverse(cells)
	}
	rest := cells
	for row, err := range r.Scan(ctx, keys, o) {
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(rest, func(c cell) bool { return c.key == string(row.Key) })
		if i < 0 {
			return nil, fmt.Errorf("%w: a scan of %q gave %q out of turn", db.ErrCorrupt, keys, row.Key)
		}
		rest[i].value, rest[i].found, rest = string(row.Value), true, rest[i+1:]
	}
	return cells, nil
}

func (c *client) level() level { return pick(c.dice, durableOnly, byDefault, byDefault) }

func (c *client) read() {
	l := c.level()
	c.see("read", l, func(ctx context.Context) ([]cell, error) { return c.query(ctx, c.source, l == durableOnly) })
}

func (c *client) readAll() bool {
	return c.see("full scan", byDefault, func(ctx context.Context) ([]cell, error) {
		return c.scan(ctx, c.source, modelled, &db.ScanOptions{})
	})
}

// see makes one read of the present.
func (c *client) see(what string, l level, read func(context.Context) ([]cell, error)) bool {
	s, from := c.look(what, l), time.Now()
	return c.try(what, func(ctx context.Context) error {
		cells, err := read(ctx)
		s.fix()
		if err == nil {
			s.add(cells, from, time.Now())
			s.submit()
		}
		return err
	})
}

// snapshot takes one, or returns nil.
func (c *client) snapshot(l level) (snapshot *db.Snapshot, s *sight) {
	s = c.look("snapshot", l)
	if !c.try(s.what, func(context.Context) (err error) {
		snapshot, err = c.source.Snapshot(&db.SnapshotOptions{Durable: l == durableOnly})
		return err
	}) {
		return nil, nil
	}
	s.fix()
	s.exact, s.seq = true, snapshot.Seq()
	if s.level == durableOnly {
		c.told(s.seq, false)
	}
	return snapshot, s
}

// holdSnapshot reads one snapshot again and again, while upkeep goes on beneath it.
func (c *client) holdSnapshot() {
	asked := time.Now()
	snapshot, s := c.snapshot(c.level())
	if snapshot == nil {
		return
	}
	taken := time.Now()
	defer snapshot.Close()
	defer s.submit()
	for n := 1 + c.dice.IntN(4); n > 0 && c.pause(c.ctx, c.dice.upTo(8*time.Second)); n-- {
		c.try("read a snapshot", func(ctx context.Context) error {
			cells, err := c.query(ctx, snapshot, false)
			if err == nil {
				s.add(cells, asked, taken)
			}
			return err
		})
	}
}

func (c *client) sync() bool {
	return c.catchUp(func() bool { return c.try("sync", c.source.Sync) })
}

// inquire asks what became of a recent write, whoever made it.
func (c *client) inquire() {
	var seq db.Seq
	c.record(func() {
		if n := len(c.writes); n > 0 {
			seq = c.writes[n-1-c.dice.IntN(min(n, pick(c.dice, 3, 30)))].seq
		}
	})
	c.await(seq)
}

func (c *client) await(seq db.Seq) (lost, answered bool) {
	answered = c.try(fmt.Sprint("wait for ", seq), func(ctx context.Context) error {
		err := c.source.WaitDurable(ctx, seq)
		if lost = errors.Is(err, db.ErrLost); lost || err == nil {
			c.notef("is told that write %d is lost: %v", seq, lost)
			c.told(seq, lost)
			return nil
		}
		return err
	})
	return lost, answered
}

// follow reads a feed, now and then too slowly to keep up. One that starts from a
// durable snapshot must miss nothing; one from further back may find the WAL gone.
func (c *client) follow() {
	snapshot, s := c.snapshot(durableOnly)
	if snapshot == nil {
		return
	}
	defer snapshot.Close()
	d, permitted := &delivery{by: c.handle, after: s.seq}, []error(nil)
	if c.dice.oneIn(3) {
		c.record(func() {
			if len(c.verdicts) > 0 {
				if v := c.verdicts[c.dice.IntN(len(c.verdicts))]; !v.lost && v.seq < d.after {
					d.after, permitted = v.seq, []error{db.ErrExpired}
				}
			}
		})
	}
	defer c.record(func() { c.feeds = append(c.feeds, d) })
	c.pause(c.ctx, c.dice.upTo(3*time.Second))
	for after := d.after; ; {
		var feed *db.Feed
		if !c.try(fmt.Sprint("open a feed from ", after), func(ctx context.Context) (err error) {
			feed, err = c.source.Feed(ctx, after)
			return err
		}, permitted...) {
			return
		}
		snapshot.Close()
		defer feed.Close() // it holds the WAL until the next feed does
		bypass := c.drain(feed, d, permitted)
		if bypass == nil {
			return
		}
		after, d.bypasses = bypass.Last, append(d.bypasses, *bypass)
	}
}

func (c *client) drain(feed *db.Feed, d *delivery, permitted []error) (bypass *db.BypassError) {
	for failures := 0; failures < 3 && bypass == nil && !c.dice.oneIn(100); {
		if !c.pause(c.ctx, c.dice.upTo(5*time.Second)*time.Duration(c.dice.IntN(16)/15)) {
			break
		}
		if !c.try("read a feed", func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			commit, err := feed.Next(ctx)
			if err == nil {
				c.notef("is fed write %d", commit.Seq)
				c.told(commit.Seq, false)
				if lead := time.Until(commit.Time); lead > clockLead {
					c.failf("write %d has a time that is %v ahead of the store's", commit.Seq, lead)
				}
				d.commits = append(d.commits, commit)
			} else if errors.As(err, &bypass) {
				return nil
			}
			return err
		}, append(permitted, context.DeadlineExceeded)...) {
			failures++
		}
	}
	return bypass
}

// unique returns a value that nobody else writes.
func (c *client) unique() string { return fmt.Sprint(c.tick(), ";") }

func (c *client) padded() string {
	return c.unique() + strings.Repeat(".", c.dice.IntN(1<<c.dice.IntN(9)))
}
