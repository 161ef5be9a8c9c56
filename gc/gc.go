// Package gc deletes the objects that a database no longer needs.
//
// It needs no grace period and trusts no local clock. It keeps whatever the
// manifest, a checkpoint, a clone, an unfinished upload or a running process may
// need, so it is safe at any time, from any number of processes. It needs no
// encryption key.
//
// Writers and standalone compactors collect by themselves.
package gc

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/pin"
	"github.com/slatekv/slatekv/internal/site"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

const (
	// A pass follows garbage after minPause, or later while pins keep all of it.
	minPause, maxPause = 10 * time.Second, 2 * time.Minute
	// sweepEvery is how often the whole store is listed for what crashes left.
	sweepEvery = time.Hour
	// tidyEntries is the number of manifest entries from which a short-lived
	// writer collects before it goes on.
	tidyEntries = 32
)

// Options configure a collector. The zero value, and nil, are the defaults.
type Options struct {
	// DryRun makes RunOnce report what it would delete, and change nothing.
	DryRun bool
	// Stores opens URLs in place of objstore.Open.
	Stores objstore.Opener
	// Logger receives failures that are being retried. The default is slog.Default.
	Logger *slog.Logger
}

// A Report says what was deleted.
type Report struct {
	Tables      int
	Bytes       int64 // in those tables
	Slots       int   // of the WAL
	Pins        int   // of processes that died
	Checkpoints int   // that had expired
	Objects     []string

	edited bool
	again  bool // another pass would find more
}

// RunOnce deletes all that the database at url does not need at present.
func RunOnce(ctx context.Context, url string, o *Options) (total Report, err error) {
	o = cmp.Or(o, &Options{})
	err = standalone(ctx, url, o, func(c *Collector) error {
		for {
			r, err := c.pass(ctx, all, o.DryRun)
			total = Report{
				Tables: total.Tables + r.Tables, Bytes: total.Bytes + r.Bytes, Slots: total.Slots + r.Slots, Pins: total.Pins + r.Pins,
				Checkpoints: total.Checkpoints + r.Checkpoints, Objects: append(total.Objects, r.Objects...),
			}
			if err != nil || o.DryRun || !r.again {
				return err
			}
		}
	})
	return total, err
}

// Run collects until ctx ends, and then returns nil. Failures after the start
// are logged and retried.
func Run(ctx context.Context, url string, o *Options) error {
	return standalone(ctx, url, cmp.Or(o, &Options{}), func(c *Collector) error {
		c.polls = true
		c.Run(ctx, 0)
		return nil
	})
}

func standalone(ctx context.Context, url string, o *Options, work func(*Collector) error) (err error) {
	s, err := site.Open(ctx, url, site.Config{Stores: o.Stores, Logger: o.Logger})
	if err != nil {
		return err
	}
	defer s.Finish("collect", &err)
	if _, err := s.Load(ctx); err != nil {
		return err
	}
	return work(Embed(s, nil))
}

// A Collector is one process's collection of one database. Packages db and
// compactor embed one; programs call [Run] or [RunOnce].
type Collector struct {
	site  *site.Site
	pins  *pin.Keeper
	polls bool // nothing else in the process reads the manifest
}

// Embed returns a collector for a site that has read its manifest. It narrows
// the process's own pin, if there is one, before each pass.
func Embed(s *site.Site, pins *pin.Keeper) *Collector { return &Collector{site: s, pins: pins} }

// FirstSweep returns when a writer that has taken over with state should first list
// the store: soon if its predecessor was cut short, and may have left tables.
func FirstSweep(state *manifest.State) time.Duration {
	if slices.ContainsFunc(state.Streams, func(s manifest.Stream) bool { return s.Sealed || !s.Open && s.Epoch >= state.Replay.Epoch }) {
		return 3 * minPause
	}
	return sweepEvery
}

// Run collects until ctx ends, and first lists the store after firstSweep. While
// the manifest shows nothing that could go, it makes no other request.
func (c *Collector) Run(ctx context.Context, firstSweep time.Duration) {
	nextSweep, nextPass, pause := time.Now().Add(firstSweep), time.Time{}, minPause
	for seen := c.site.Manifest.Latest(); kv.Sleep(ctx, min(minPause, time.Until(nextSweep)), nil) == nil; {
		if c.polls {
			_, _ = c.site.Manifest.Read(ctx) // the next pass reports a lasting failure
		}
		state, d := c.site.Manifest.Latest(), shallow
		if !time.Now().Before(nextSweep) {
			d, nextSweep = all, time.Now().Add(sweepEvery)
		} else if g := unneeded(state, nil, c.site.Manifest.StoreTime()); g.empty() || state == seen && time.Now().Before(nextPass) {
			continue
		}
		report, err := c.pass(ctx, d, false)
		if err != nil && ctx.Err() == nil {
			c.site.Report("collect garbage", err)
			if d == all {
				nextSweep = time.Now().Add(maxPause)
			}
		}
		if pause = min(2*pause, maxPause); report.edited {
			pause = minPause
		}
		seen, nextPass = c.site.Manifest.Latest(), time.Now().Add(pause)
	}
}

// Tidy collects once if garbage has piled up. That keeps a database in shape
// whose writers never live long enough to collect.
func (c *Collector) Tidy(ctx context.Context) error {
	state := c.site.Manifest.Latest()
	g := unneeded(state, nil, c.site.Manifest.StoreTime())
	entries := len(g.tables) + len(g.streams)
	for _, segment := range g.segments {
		entries += int(segment.To - segment.From)
	}
	if entries < tidyEntries {
		return nil
	}
	_, err := c.pass(ctx, tables, false)
	return err
}
