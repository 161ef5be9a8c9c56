package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/slatekv/slatekv/db"
)

// The touchy keys are those on which hooks misbehave while the faults last. Batches
// change them along with other keys, but only readTouchy reads them.
const failing, panicking, dawdling = "x-fails", "x-panics", "x-dawdles"

var (
	touchy  = []string{dawdling, failing, panicking}
	errMood = errors.New("the hook is in a mood")
)

// A temper is a merge operator, a compaction filter and a prefix extractor. For other
// keys it is db.Append, a sieve and db.FixedPrefix(2).
type temper struct{ storming context.Context }

func (temper) Name() string { return "temper" }

func (t temper) misbehave(key []byte) error {
	if t.storming.Err() != nil {
		return nil
	}
	switch string(key) {
	case failing:
		return errMood
	case panicking:
		panic(errMood)
	case dawdling:
		sleep(t.storming, 1500*time.Millisecond)
	}
	return nil
}

func (t temper) Merge(dst, key []byte, parts [][]byte) ([]byte, error) {
	if err := t.misbehave(key); err != nil {
		return append(dst, "junk"...), err
	}
	return db.Append().Merge(dst, key, parts)
}

func (t temper) Filter(key, value []byte) ([]byte, bool, error) {
	if err := t.misbehave(key); err != nil {
		return nil, false, err
	}
	return sieve{}.Filter(key, value)
}

func (t temper) Prefix(key []byte) int {
	_ = t.misbehave(key) // an extractor cannot fail
	return db.FixedPrefix(2).Prefix(key)
}

// excuseMood turns the error of a hook into errExcused, if it names a key on which hooks
// fail and f began while they did.
func (w *world) excuseMood(f func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		moody := w.moody && w.storming.Err() == nil
		err := f(ctx)
		if row, ok := errors.AsType[*db.KeyError](err); ok && moody && slices.Contains([]string{failing, panicking}, string(row.Key)) {
			return errors.Join(err, errExcused)
		}
		return err
	}
}

// provoke puts a change to a touchy key in the midst of a batch.
func (c *client) provoke(changes []change) []change {
	op := pick(c.dice, db.OpMerge, db.OpMerge, db.OpMerge, db.OpPut)
	return slices.Insert(changes, 1+c.dice.IntN(len(changes)), change{op: op, key: pick(c.dice, touchy...), value: c.unique()})
}

// readTouchy demands a KeyError, or else all that was written to the key. It uses a scan
// within one prefix, which skips the tables in which the extractor has not put that.
func (c *client) readTouchy(key string) {
	c.see("read "+key, byDefault, func(ctx context.Context) ([]cell, error) {
		found := cell{key: key}
		err := c.excuseMood(func(ctx context.Context) error {
			for row, err := range c.source.Scan(ctx, db.Prefix([]byte(key)), nil) {
				if err != nil {
					return err
				}
				found = cell{string(row.Key), string(row.Value), true}
			}
			return nil
		})(ctx)
		return []cell{found}, err
	})
}
