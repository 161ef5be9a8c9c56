// Package collection deletes the objects that a database no longer needs.
//
// The decision is made in plan.go: unneeded finds the garbage that the manifest names, and
// strays finds the objects that it never will. A pass (pass.go) reads what those need, in an
// order that makes the result safe, and then deletes. It begins by ending or archiving the
// chapters of history that are due (history.go).
package collection

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// A pass follows garbage after minPause, or later while pins keep all of it.
	minPause, maxPause = 10 * time.Second, 2 * time.Minute
	// shortPause is the longest between passes while the store is short of space.
	shortPause = time.Second
	// sweepEvery is how often the whole store is listed for what crashes left.
	sweepEvery = time.Hour
	// tidyEntries is the number of manifest entries from which a short-lived
	// writer collects before it goes on.
	catchUpEntries = 32
)

// A Report says what was deleted.
type Report struct {
	Tables      int      // that were replaced, or never published
	Bytes       int64    // in those tables
	Slots       int      // of the WAL
	Pins        int      // of processes that died
	Checkpoints int      // that had expired
	Objects     []string // the names of the objects, below the database's URL
}

// A result is what came of one pass.
type result struct {
	Report
	edited  bool
	again   bool      // another pass would find more
	hotList time.Time // when the hot list that it left was stored; zero for none
}

// A Collector is one process's collection of one database.
type Collector struct {
	conn *store.Conn
	pins *pin.Keeper
	// Polls is set if nothing else in the process reads the manifest.
	Polls bool

	shortages atomic.Int64 // the monitor's, when history last gave way
}

// New returns a collector for a connection that has read its manifest. The keeper is
// that of the process's own pin, if it has one.
func New(conn *store.Conn, pins *pin.Keeper) *Collector { return &Collector{conn: conn, pins: pins} }

// FirstSweep returns when a writer that has taken over with state should first list
// the store: soon if its predecessor was cut short, and may have left tables. Those cannot
// be told from the tables of archived history until that has passed them.
func FirstSweep(state *manifest.State) time.Duration {
	if state.History.First == state.History.End && slices.ContainsFunc(state.Streams, func(s manifest.Stream) bool { return s.Sealed || !s.Open && s.Epoch >= state.Replay.Epoch }) {
		return 3 * minPause
	}
	return sweepEvery
}

// Run collects until ctx ends, and first lists the store after firstSweep. While
// the manifest shows nothing that could go, it makes no other request.
func (c *Collector) Run(ctx context.Context, firstSweep time.Duration) {
	nextSweep, nextPass, pause := time.Now().Add(firstSweep), time.Time{}, minPause
	// Until a pass has looked, there may be a hot list that is halfway through its life.
	hotList := c.conn.Manifest.StoreTime().Std().Add(-c.conn.Manifest.Latest().Settings.HotListLife() / 2)
	for seen := c.conn.Manifest.Latest(); c.wait(ctx, min(minPause, time.Until(nextSweep))) == nil; {
		if c.Polls {
			_, _ = c.conn.Manifest.Read(ctx) // the next pass reports a lasting failure
		}
		state, d := c.conn.Manifest.Latest(), shallow
		if !time.Now().Before(nextSweep) {
			d, nextSweep = all, time.Now().Add(c.sweepInterval(state))
		} else if c.conn.Monitor.IsShort() && (state != seen || !time.Now().Before(nextPass)) {
			d = tables
		} else if !hotList.IsZero() && c.untilExpiry(state, hotList) <= 0 && !time.Now().Before(nextPass) {
			d = shallow
		} else if !c.hasWork(state) || state == seen && time.Now().Before(nextPass) {
			continue
		}
		report, err := c.pass(ctx, d, false)
		if err != nil && ctx.Err() == nil {
			c.conn.Monitor.Report("collect garbage", err)
			if d == all {
				nextSweep = time.Now().Add(maxPause)
			}
		}
		if err == nil {
			hotList = report.hotList
		}
		pause = min(max(2*pause, minPause), maxPause)
		if report.edited {
			pause = minPause
		}
		if c.conn.Monitor.IsShort() {
			pause = shortPause
		}
		seen, nextPass = c.conn.Manifest.Latest(), time.Now().Add(pause)
	}
}

// untilExpiry returns how long a hot list that was stored at the given time may yet stay.
func (c *Collector) untilExpiry(state *manifest.State, stored time.Time) time.Duration {
	return stored.Add(state.Settings.HotListLife()).Sub(c.conn.Manifest.StoreTime().Std())
}

// hasWork reports whether a pass might change anything, were it not for the pins.
func (c *Collector) hasWork(state *manifest.State) bool {
	g := unneeded(state, nil, c.conn.Manifest.StoreTime())
	return !g.empty() || state.Writer.Restoring != 0 || c.limits(state).due(state)
}

// sweepInterval returns the time between two listings. A listing takes in the tables of
// history, so a longer history is listed less often, and costs no more.
func (c *Collector) sweepInterval(state *manifest.State) time.Duration {
	if h := &state.History; h.First < h.End {
		return max(sweepEvery, min(c.conn.Manifest.StoreTime().Std().Sub(h.Oldest.Made.Std()), state.Settings.Retention))
	}
	return sweepEvery
}

// wait sleeps until the next look at the manifest, which comes soon if the store is
// short of space.
func (c *Collector) wait(ctx context.Context, pause time.Duration) error {
	wake := c.conn.Monitor.Short.Next()
	if c.conn.Monitor.IsShort() {
		pause, wake = shortPause, c.conn.Manifest.Changed()
	}
	return kv.Sleep(ctx, pause, wake)
}

// CatchUp collects once if garbage has piled up. That keeps a database in shape
// whose writers never live long enough to collect.
func (c *Collector) CatchUp(ctx context.Context) error {
	state := c.conn.Manifest.Latest()
	g := unneeded(state, nil, c.conn.Manifest.StoreTime())
	entries := len(g.tables) + len(g.pages) + len(g.streams)
	for _, segment := range g.segments {
		entries += int(segment.To - segment.From)
	}
	if entries < catchUpEntries && !c.limits(state).due(state) {
		return nil
	}
	d := tables
	if entries < catchUpEntries || state.History.First < state.History.End {
		d = shallow
	}
	_, err := c.pass(ctx, d, false)
	return err
}

// Once deletes all that the database does not need at present.
func (c *Collector) Once(ctx context.Context, dryRun bool) (total Report, err error) {
	for {
		r, err := c.pass(ctx, all, dryRun)
		total = Report{
			Tables: total.Tables + r.Tables, Bytes: total.Bytes + r.Bytes, Slots: total.Slots + r.Slots, Pins: total.Pins + r.Pins,
			Checkpoints: total.Checkpoints + r.Checkpoints, Objects: append(total.Objects, r.Objects...),
		}
		if err != nil || dryRun || !r.again {
			return total, err
		}
	}
}
