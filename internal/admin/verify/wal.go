package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// logs checks the WAL of each view, and what the current one retains.
func (c *check) logs(ctx context.Context, views []view) error {
	for _, v := range views {
		if err := c.unflushed(ctx, v); err != nil {
			return err
		}
		if v.checkpoint != nil {
			continue
		}
		if err := c.seals(ctx, v.State); err != nil {
			return err
		}
		for _, segment := range v.Segments {
			_, segment := v.Retained(segment, checkpoint.Now(c.conn))
			ch := chain{check: c, once: true, needs: func(p layout.Position) need {
				return func(fresh *manifest.State) bool { return c.retained(fresh, segment, p) }
			}}
			end := wal.SegmentEnd(v.State, segment)
			if err := ch.follow(ctx, layout.Position{Epoch: segment.Epoch, Slot: segment.From}, end); err != nil {
				return err
			}
		}
	}
	return nil
}

// retained reports whether the retention keeps slot p of a segment.
func (c *check) retained(state *manifest.State, segment manifest.Segment, p layout.Position) bool {
	_, kept := state.Retained(segment, checkpoint.Now(c.conn))
	return kept.From <= p.Slot && !state.Overdue(checkpoint.Now(c.conn))
}

// unflushed checks the slots that a view replays.
func (c *check) unflushed(ctx context.Context, v view) (err error) {
	ch := chain{check: c, next: v.Flushed + 1, needs: func(p layout.Position) need {
		return func(fresh *manifest.State) bool { return !p.Before(fresh.Replay) || v.kept(fresh) }
	}}
	for _, stream := range v.Unflushed() {
		start, end := v.StreamStart(stream.Epoch), wal.KnownEnd(v.State, &stream)
		if stream.Open {
			if end.Slot, err = c.openEnd(ctx, start); err != nil {
				return err
			}
		}
		if ch.next != 0 {
			ch.next = max(ch.next, stream.First)
		}
		if err := ch.follow(ctx, start, end); err != nil {
			return err
		}
	}
	return nil
}

// openEnd reads all that an open stream has from start on, and returns the end of
// the slots that are durable: by an unbroken run, or because a later one says so.
func (c *check) openEnd(ctx context.Context, start layout.Position) (layout.Slot, error) {
	log := c.conn.WAL()
	var listed []layout.Position
	for attrs, err := range log.Store.ListAll(ctx, log.Database.Stream(start.Epoch)) {
		if err != nil {
			return 0, err
		}
		if object, ours := layout.Parse(attrs.Name); ours && !object.Position.Before(start) {
			listed = append(listed, object.Position)
		}
	}
	headers, err := c.slots(ctx, listed, false)
	end, data := start.Slot, map[layout.Slot]bool{}
	for _, h := range headers {
		if h != nil && !h.Seal {
			end, data[h.Slot] = max(end, h.Durable), true
		}
	}
	for data[end] {
		end++
	}
	return end, err
}

// seals checks the seals that keep replaced writers stopped.
func (c *check) seals(ctx context.Context, state *manifest.State) error {
	var ends []layout.Position
	for _, stream := range state.Streams {
		if stream.Sealed {
			ends = append(ends, layout.Position{Epoch: stream.Epoch, Slot: stream.End})
		}
	}
	headers, err := c.slots(ctx, ends, false)
	for i, h := range headers {
		if err == nil && (h == nil || !h.Seal) {
			err = c.note(kv.Corrupt(state.ID.Slot(ends[i]), errors.New("the seal that ends its stream is missing")), nil)
		}
	}
	return err
}

// slots reads slots in parallel, and returns nil for each that is missing or damaged.
// Unless once is set, it remembers the sound ones.
func (c *check) slots(ctx context.Context, positions []layout.Position, once bool) ([]*wal.Slot, error) {
	headers := make([]*wal.Slot, len(positions))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, p := range positions {
		c.mu.Lock()
		headers[i] = c.headers[p]
		c.mu.Unlock()
		known := headers[i] != nil
		if known && !headers[i].Seal && !headers[i].Grows {
			continue
		}
		group.Go(func() error {
			slot, err := c.conn.WAL().Get(ctx, p)
			if slot != nil && !slot.Seal {
				err = c.batches(ctx, slot)
			}
			headers[i] = nil
			if err != nil || slot == nil {
				return c.note(err, nil)
			}
			headers[i] = &wal.Slot{Header: slot.Header, Grows: slot.Grows}
			c.count(func(r *Report) {
				if !known || slot.Seal {
					r.Slots, r.Bytes = r.Slots+1, r.Bytes+int64(slot.Size())
				}
				if !once {
					c.headers[p] = headers[i]
				}
			})
			return nil
		})
	}
	return headers, group.Wait()
}

// batches checks the content of a slot, and notes any damage to the values that it names.
func (c *check) batches(ctx context.Context, slot *wal.Slot) error {
	separated := false
	err := slot.Each(c.conn.Keyring, func(b *batch.Committed) {
		separated = separated || b.Separated
		c.noteOperands(b)
	})
	if err != nil || !separated {
		return err
	}
	_, err = c.conn.WAL().Load(ctx, slot)
	p := slot.Position()
	return c.note(err, func(fresh *manifest.State) bool {
		return !p.Before(fresh.Replay) || slices.ContainsFunc(fresh.Segments, func(s manifest.Segment) bool {
			keeps := func(entry manifest.Checkpoint) bool { return entry.Keeps(s) }
			return s.Epoch == p.Epoch && s.From <= p.Slot && p.Slot < s.To && (c.retained(fresh, s, p) || slices.ContainsFunc(fresh.Checkpoints, keeps))
		})
	})
}

func (c *check) noteOperands(b *batch.Committed) {
	for op, ops := (batch.Op{}), b.Ops; ops.Next(&op); {
		if op.Verb == batch.Merge {
			c.mu.Lock()
			c.report.addOperands(kv.Range{Start: op.Key, End: kv.After(op.Key)})
			c.mu.Unlock()
		}
	}
}

// A chain is slots whose batches must follow one another.
type chain struct {
	*check
	needs func(layout.Position) need
	once  bool   // no other chain will read these slots
	next  kv.Seq // the batch that is due; zero if there is no telling
}

// follow checks the slots from start up to end.
func (ch *chain) follow(ctx context.Context, start layout.Position, end wal.End) error {
	const window = 8 * parallel
	for start.Slot < end.Slot {
		var positions []layout.Position
		for ; start.Slot < end.Slot && len(positions) < window; start.Slot++ {
			positions = append(positions, start)
		}
		headers, err := ch.slots(ctx, positions, ch.once)
		if err != nil {
			return err
		}
		for i, h := range headers {
			ch.link(positions[i], h)
			if h != nil {
				_ = ch.note(end.Check(h), ch.needs(positions[i])) // it is damage or nil
			}
		}
	}
	return nil
}

func (ch *chain) link(p layout.Position, h *wal.Slot) {
	name := ch.conn.WAL().Database.Slot(p)
	if h == nil || h.Seal {
		ch.next = 0
		ch.record(&kv.CorruptError{Object: name, Err: objstore.ErrNotExist}, ch.needs(p))
		return
	}
	if due := ch.next; due != 0 && h.First != due {
		err := fmt.Errorf("it starts at write %d, but write %d is due", h.First, due)
		ch.record(&kv.CorruptError{Object: name, Err: err}, func(fresh *manifest.State) bool { return !bypassed(fresh, due, h.First) })
	}
	ch.next = h.Last() + 1
}

// bypassed reports whether the batches from first up to end may have gone straight
// into tables.
func bypassed(state *manifest.State, first, end kv.Seq) bool {
	next := first
	for skip := state.Skip(next); skip != nil && !skip.Lost; skip = state.Skip(next) {
		next = skip.Last + 1
	}
	return first < end && (first <= state.Horizon || next >= end)
}
