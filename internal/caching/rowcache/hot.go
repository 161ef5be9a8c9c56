package rowcache

import (
	"context"
	"iter"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// walkBatch is how many slots a walk visits each time that it takes a shard's lock.
const walkBatch = 256

// A hotRow is a row's count, and where its key ends in a buffer of keys.
type hotRow struct {
	end   int
	count count
}

// Hot yields the key and the count of each row that has been read, is still right, and has
// not expired by now. Rows that move meanwhile may be missed or repeated. A key is valid
// until the next. It ends early with ctx.
func (sp *Space) Hot(ctx context.Context, now kv.Time) iter.Seq2[[]byte, uint8] {
	return func(yield func([]byte, uint8) bool) {
		var keys []byte
		var rows []hotRow
		for i := range sp.pool.shards {
			for from, more := 0, true; more && ctx.Err() == nil; from += walkBatch {
				keys, rows, more = sp.pool.shards[i].hot(sp, now, from, keys[:0], rows[:0])
				start := 0
				for _, r := range rows {
					if !yield(keys[start:r.end], uint8(r.count)) {
						return
					}
					start = r.end
				}
			}
		}
	}
}

// hot appends the rows of one batch of slots, and reports whether more slots follow.
func (s *shard) hot(sp *Space, now kv.Time, from int, keys []byte, rows []hotRow) ([]byte, []hotRow, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sp.shares[s.number].bytes == 0 {
		return keys, rows, false
	}
	var rec record
	end := min(from+walkBatch, len(s.index.slots.at))
	for i := from; i < end; i++ {
		e := s.index.get(i)
		if e.count() == 0 {
			continue
		}
		s.log.decode(e.position(), &rec)
		if rec.space == sp.id && !rec.expires.Passed(now) && !s.invalidated(&rec, sp) {
			keys = append(keys, s.log.key(&rec)...)
			rows = append(rows, hotRow{len(keys), e.count()})
		}
	}
	return keys, rows, end < len(s.index.slots.at)
}

// PoolRows returns how many rows all the spaces of the pool hold, which is what Hot must visit.
func (sp *Space) PoolRows() (rows int64) {
	for i := range sp.pool.shards {
		s := &sp.pool.shards[i]
		s.mu.Lock()
		rows += int64(s.index.rows)
		s.mu.Unlock()
	}
	return rows
}

// Current reports whether rows that were read in generation g can still be added.
func (sp *Space) Current(g Gen) bool { return Gen(sp.gen.Load()) == g }

// Restore is like Add for a row that an earlier process read n times. It reports whether the
// row is cached now.
func (sp *Space) Restore(key []byte, h kv.Hash, g Gen, r Row, n uint8) (cached bool) {
	s, t := sp.locate(h)
	s.mu.Lock()
	if sp.Current(g) {
		s.fitSketch()
		reads := max(min(count(n), maxCount), s.sketch.estimate(t))
		var rec record
		if i, ok := s.find(sp, key, t, &rec); ok {
			s.recount(i, max(reads, s.index.get(i).count()), rec.size)
		} else {
			in := newRow(sp, key, t, g, &r)
			s.credit = min(s.credit+hitCredit, maxCredit)
			s.admit(&in, reads)
		}
		_, cached = s.find(sp, key, t, &rec)
	}
	sp.unlockAfterOffer(s, len(key)+len(r.Value))
	return cached
}
