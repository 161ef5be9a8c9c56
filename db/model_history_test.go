package db_test

import (
	"errors"
	"maps"
	"time"

	"github.com/slatekv/slatekv/db"
)

// A memory is what the model held at a moment.
type memory struct {
	at    db.Moment
	time  time.Time // by which rows expire at that moment
	model model
}

// memorize notes the moment after the last write: by its number, or else by the time.
func (h *history) memorize() {
	ctx := h.Context()
	if h.options.Retention == 0 {
		return
	}
	if h.noWAL || h.IntN(2) == 0 {
		h.check(h.db.Sync(ctx))
		time.Sleep(time.Millisecond)
		now := time.Now().Truncate(time.Millisecond)
		h.memories = append(h.memories, memory{db.AtTime(now), now, maps.Clone(h.model)})
		time.Sleep(time.Millisecond)
		return
	}
	// The next write may share this one's slot.
	var b db.Batch
	key := h.key()
	b.Delete(key)
	delete(h.model, string(key))
	now := time.Now()
	seq, err := h.db.Write(ctx, &b, &db.WriteOptions{NoWait: true})
	h.check(err)
	if time.Now().Unix() == now.Unix() { // or else it is unknown which rows had expired
		h.memories = append(h.memories, memory{db.AtSeq(seq), now, maps.Clone(h.model)})
	}
}

// revisit reads or restores a moment, which must work unless that is older than the retention.
func (h *history) revisit() {
	if len(h.memories) == 0 {
		return
	}
	ctx, m := h.Context(), h.memories[len(h.memories)-1-h.IntN(min(len(h.memories), 2<<h.IntN(6)))]
	h.check(h.db.Sync(ctx))
	window, err := db.History(ctx, h.url, &h.options)
	h.check(err)
	if m.time.Before(window.From) {
		if time.Since(m.time) < h.options.Retention {
			h.Fatalf("%v is outside %+v", m.at, window)
		}
		return
	}
	if h.IntN(2) == 0 {
		err = h.restore(m)
	} else {
		var r *db.Reader
		if r, err = db.OpenAt(ctx, h.url, m.at, &h.options); err == nil {
			h.compare(r, m.model, m.time, db.Range{})
			err = r.Close(ctx)
		}
	}
	if !errors.Is(err, db.ErrExpired) || time.Since(m.time) < h.options.Retention {
		h.check(err)
	}
}

func (h *history) restore(m memory) error {
	keys := h.keyRange()
	if h.IntN(4) == 0 || keys.Empty() {
		keys = db.Everything()
	}
	if _, err := h.db.Restore(h.Context(), m.at, keys); err != nil {
		return err
	}
	maps.DeleteFunc(h.model, func(key string, _ []part) bool { return keys.Contains([]byte(key)) })
	for key, parts := range m.model {
		if keys.Contains([]byte(key)) {
			h.model[key] = parts
		}
	}
	return nil
}
