// Package gc deletes the objects that a database no longer needs.
//
// It needs no grace period and trusts no local clock. It keeps whatever the
// manifest, a checkpoint, a clone, an unfinished upload or a running process may
// need, so it is safe at any time, from any number of processes. It needs no
// encryption key.
//
// Writers and standalone compactors collect by themselves. Errors are those of
// package db.
//
// The work itself is done in [github.com/slatekv/slatekv/internal/upkeep/collection].
package gc

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/objstore"
)

// Options configure a collector. The zero value, and nil, are the defaults.
type Options struct {
	// DryRun makes RunOnce report what it would delete, and change nothing. Run refuses it.
	DryRun bool
	// Stores opens URLs in place of objstore.Open.
	Stores objstore.Opener
	// Logger receives failures that are being retried. The default is slog.Default.
	Logger *slog.Logger
}

// A Report says what was deleted. It counts the Tables and their Bytes, the Slots of the
// WAL, the Pins of processes that died and the Checkpoints that had expired. Objects has
// their names, below the database's URL.
type Report = collection.Report

// RunOnce deletes all that the database at url does not need at present.
func RunOnce(ctx context.Context, url string, o *Options) (total Report, err error) {
	o = cmp.Or(o, &Options{})
	err = standalone(ctx, url, o, func(c *collection.Collector) (err error) {
		total, err = c.Once(ctx, o.DryRun)
		return err
	})
	return total, err
}

// Run collects until ctx ends, and then returns nil. Failures after the start
// are logged and retried.
func Run(ctx context.Context, url string, o *Options) error {
	if o = cmp.Or(o, &Options{}); o.DryRun {
		return fmt.Errorf("%w options: only RunOnce can make a dry run", kv.ErrInvalid)
	}
	return standalone(ctx, url, o, func(c *collection.Collector) error {
		c.Polls = true
		c.Run(ctx, 0)
		return nil
	})
}

func standalone(ctx context.Context, url string, o *Options, work func(*collection.Collector) error) (err error) {
	conn, err := store.Open(ctx, url, store.Config{Stores: o.Stores, Logger: o.Logger})
	if err != nil {
		return err
	}
	defer conn.Finish("collect", &err)
	if _, err := conn.Load(ctx); err != nil {
		return err
	}
	return work(collection.New(conn, nil))
}
