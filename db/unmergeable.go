package db

import (
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/admin/verify"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
)

const (
	// maxUnmergeable bounds the rows that one verification lists.
	maxUnmergeable = 1000
	// maxExpiries is how often a scan without a pin may lose its tables to GC at one key.
	maxExpiries = 8
)

// checkMerges completes a verification that has read the operands of a database, if this
// process has their operator. It reads their rows as a program would, through open.
func (r *VerifyReport) checkMerges(ctx context.Context, parts *engine.Parts, o *Options, found *verify.Report, open func(*Options) (*Reader, error)) error {
	damage := found.Err()
	if found.Operands == nil {
		return damage
	}
	err := parts.Prepare(ctx, parts.Manifest.Latest())
	if err == nil && parts.Hooks.Current().Operator != nil {
		err = r.scanMerges(ctx, Range(*found.Operands), o, open)
	}
	if damage != nil && errors.Is(err, ErrCorrupt) {
		err = nil // it is listed already
	}
	if n := len(r.Unmergeable); n > 0 {
		err = errors.Join(err, fmt.Errorf("a put or a delete mends each row whose operands cannot be merged; the first of %d: %w", n, r.Unmergeable[0]))
	}
	return errors.Join(damage, err)
}

func (r *VerifyReport) scanMerges(ctx context.Context, keys Range, o *Options, open func(*Options) (*Reader, error)) error {
	uncached := *o
	uncached.Memory, uncached.Cache, uncached.CacheDir, uncached.CacheDisk, uncached.CacheRAM = 0, nil, "", 0, 16<<20
	reader, err := open(&uncached)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := kv.Cleanup(ctx)
		defer cancel()
		_ = reader.Close(ctx) // at worst its pin lapses
	}()
	for expiries := 0; len(r.Unmergeable) < maxUnmergeable; {
		var failure error
		var next []byte
		for row, err := range reader.Scan(ctx, keys, &ScanOptions{Borrow: true, NoCache: true}) {
			failure = err
			if err == nil {
				next = append(append(next[:0], row.Key...), 0)
			}
		}
		bad, unmergeable := errors.AsType[*KeyError](failure)
		switch {
		case unmergeable:
			r.Unmergeable, keys.Start = append(r.Unmergeable, bad), kv.After(bad.Key)
		case !errors.Is(failure, ErrExpired) || expiries == maxExpiries:
			return failure
		case next != nil:
			keys.Start, expiries = next, 0
		default:
			expiries++
		}
	}
	return nil
}
