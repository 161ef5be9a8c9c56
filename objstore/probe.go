package objstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Probe proves that s enforces both conditions of a Put, in four round trips. It
// uses the object name, which must be new, and then deletes it. A store that
// fails the proof gets an ErrInvalid that names what it lacks.
func Probe(ctx context.Context, s Store, name string) error {
	ctx = whileProbing(ctx)
	err := probe(ctx, s, name)
	// A leftover does no harm, but a store that refuses deletes would fill up.
	if deleted := s.Delete(ctx, []string{name}); err == nil && !retryable(deleted) {
		return deleted
	}
	return err
}

func probe(ctx context.Context, s Store, name string) error {
	const create, swap = "If-None-Match (create if absent)", "If-Match (replace if unchanged)"
	lacks := func(verb, guarantee string) error {
		return fmt.Errorf("%w store: it %s %s, so two writers could overwrite each other; use a store with conditional writes", ErrInvalid, verb, guarantee)
	}
	accepts := func(content string, cond Condition, guarantee string) (Version, error) {
		v, err := s.Put(ctx, name, []byte(content), cond)
		if errors.Is(err, ErrCondition) { // perhaps against an earlier attempt of this very write
			var o Object
			o, err = s.Get(ctx, name, "")
			if errors.Is(err, ErrNotExist) || err == nil && string(o.Data) != content {
				return "", lacks("wrongly refuses", guarantee)
			}
			v = o.Version
		}
		if err != nil {
			return "", fmt.Errorf("test %s: %w", guarantee, err)
		}
		return v, nil
	}
	refuses := func(content string, cond Condition, guarantee string) error {
		switch _, err := s.Put(ctx, name, []byte(content), cond); {
		case err == nil:
			return lacks("ignores", guarantee)
		case !errors.Is(err, ErrCondition):
			return fmt.Errorf("test %s: %w", guarantee, err)
		}
		return nil
	}

	first, err := accepts("slatekv probe 1", Condition{Absent: true}, create)
	if err != nil {
		return err
	}
	if first == "" {
		return lacks("gives no version for", swap)
	}
	if err := kv.Sleep(ctx, s.Traits().RewriteGap, nil); err != nil {
		return err
	}
	var wg sync.WaitGroup
	var recreated error
	wg.Go(func() { recreated = refuses("slatekv probe 2", Condition{Absent: true}, create) })
	if s.Traits().RewriteGap > 0 {
		wg.Wait() // after the swap it would be turned away unseen, and sent again
	}
	_, swapped := accepts("slatekv probe 3", Condition{Match: first}, swap)
	wg.Wait()
	if err := cmp.Or(recreated, swapped); err != nil {
		return err
	}
	if err := kv.Sleep(ctx, s.Traits().RewriteGap, nil); err != nil {
		return err
	}
	return refuses("slatekv probe 4", Condition{Match: first}, swap)
}
