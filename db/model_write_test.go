package db_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/slatekv/slatekv/db"
)

func (h *history) writeOptions() *db.WriteOptions { return &db.WriteOptions{NoWait: h.IntN(3) > 0} }

// fill adds random writes to b, and applies them to m.
func (h *history) fill(b *db.Batch, m model) {
	for range 1 + h.IntN(8) {
		h.write(writable{b.PutExpiring, b.MergeExpiring, b.Delete, b.DeleteRange}, m)
	}
}

// writeBatch writes a batch, or the copy of it that reading it back makes.
func (h *history) writeBatch() {
	var b, copied db.Batch
	h.fill(&b, h.model)
	for change, err := range b.Changes() {
		h.check(err)
		repeat(&copied, change)
	}
	_, err := h.db.Write(h.Context(), []*db.Batch{&b, &copied}[h.IntN(2)], h.writeOptions())
	h.check(err)
}

func repeat(b *db.Batch, c db.Change) {
	switch c.Op {
	case db.OpPut:
		b.PutExpiring(c.Key, c.Value, c.Expiry)
	case db.OpMerge:
		b.MergeExpiring(c.Key, c.Value, c.Expiry)
	case db.OpDelete:
		b.Delete(c.Key)
	case db.OpDeleteRange:
		b.DeleteRange(c.Range)
	}
}

// writeIf writes a batch with conditions, most of which hold.
func (h *history) writeIf() {
	var b db.Batch
	var firstUntrue []byte
	pending := maps.Clone(h.model)
	h.fill(&b, pending)
	for range 1 + h.IntN(3) {
		key := h.key()
		value, found := h.model.get(string(key), time.Now())
		claimed, present := value, found
		switch h.IntN(10) {
		case 0:
			present = !found
		case 1:
			claimed, present = value+"x", true
		}
		if present {
			b.IfEqual(key, []byte(claimed))
		} else {
			b.IfAbsent(key)
		}
		if firstUntrue == nil && (present != found || claimed != value) {
			firstUntrue = key
		}
	}
	_, err := h.db.Write(h.Context(), &b, h.writeOptions())
	if firstUntrue == nil {
		h.check(err)
		h.model = pending
	} else if failed, ok := errors.AsType[*db.KeyError](err); !ok || !errors.Is(err, db.ErrConflict) || !slices.Equal(failed.Key, firstUntrue) {
		h.Fatalf("a batch with an untrue condition on %s gives %v", firstUntrue, err)
	}
}

func (h *history) writeOne() {
	key := h.key()
	p, _ := h.part()
	p.expires = time.Time{}
	var err error
	switch h.IntN(3) {
	case 0:
		_, err = h.db.PutWith(h.Context(), key, []byte(p.text), h.writeOptions())
		h.model[string(key)] = []part{p}
	case 1:
		_, err = h.db.MergeWith(h.Context(), key, []byte(p.text), h.writeOptions())
		h.model[string(key)] = append(slices.Clip(h.model[string(key)]), p)
	default:
		_, err = h.db.DeleteWith(h.Context(), key, h.writeOptions())
		delete(h.model, string(key))
	}
	h.check(err)
}

// follow checks that the changes from a feed of one range, and no others, take the model
// from before some writes to after them.
func (h *history) follow() {
	if h.noWAL {
		return
	}
	ctx, keys := h.Context(), h.keyRange()
	h.check(h.db.Sync(ctx))
	feed, err := []db.Handle{h.db, h.reader}[h.IntN(2)].Feed(ctx, h.db.Stats().Durable)
	h.check(err)
	defer feed.Close()
	feed.Only(keys)
	followed, want := maps.Clone(h.model), maps.Clone(h.model)
	for range 4 {
		h.writeBatch()
	}
	h.check(errors.Join(h.db.Sync(ctx), h.reader.Sync(ctx)))
	maps.DeleteFunc(want, func(key string, _ []part) bool { return keys.Contains([]byte(key)) })
	for key, parts := range h.model {
		if keys.Contains([]byte(key)) {
			want[key] = parts
		}
	}
	soon, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	for {
		commit, err := feed.Next(soon)
		if errors.Is(err, context.DeadlineExceeded) {
			break
		}
		h.check(err)
		if len(commit.Changes) == 0 {
			h.Fatalf("a feed of %q delivers the empty commit %d", keys, commit.Seq)
		}
		for _, change := range commit.Changes {
			followed.apply(change)
		}
	}
	if got, want := followed.rows(db.Range{}, false, time.Now()), want.rows(db.Range{}, false, time.Now()); !slices.Equal(got, want) {
		h.Fatalf("a feed of %q leads to\n%q\nwant\n%q", keys, got, want)
	}
}

func (m model) apply(c db.Change) {
	switch key, p := string(c.Key), (part{string(c.Value), c.Expires}); c.Op {
	case db.OpPut:
		m[key] = []part{p}
	case db.OpMerge:
		m[key] = append(slices.Clip(m[key]), p)
	case db.OpDelete:
		delete(m, key)
	case db.OpDeleteRange:
		maps.DeleteFunc(m, func(key string, _ []part) bool { return c.Range.Contains([]byte(key)) })
	}
}
