package rowcache

import (
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A Gen counts the changes to a database's tables, from zero.
type Gen uint32

// A Row is a key's value in a database's tables.
type Row struct {
	Value            []byte
	Seq              kv.Seq
	Written, Expires kv.Time
}

const (
	// A read is recent for this many generations.
	recentGens = 4
	// Each miss lets this many flushed rows that nobody has read take free room.
	guessesPerMiss = 64
	maxGuesses     = 1 << 20
)

// A Space holds the rows of one database. On a nil *Space every lookup misses.
//
// Get, Touch and Add may be called by any goroutine. To change its tables the
// engine calls Advance, then Replace, Remove and Invalidate from one goroutine,
// and only then gives the new generation to readers. No method keeps a reference
// to its arguments.
//
// A row carries the generation from which it is known to be right. It stays right
// because every later generation replaces, removes or invalidates what it changes
// before any reader uses that generation.
type Space struct {
	pool    *Pool
	id      uint64
	gen     atomic.Uint32
	readAt  atomic.Uint32 // 1 + the generation of the last miss or Touch
	history atomic.Pointer[history]
	closed  atomic.Bool
	shares  []share      // by shard
	_       [64]byte     // keeps the fields that readers load apart from rows
	rows    atomic.Int64 // rows cached or about to be
}

// A share is a space's part of one shard, under that shard's lock.
type share struct {
	bytes   int64
	guesses int32
}

// Space returns a new, empty namespace.
func (p *Pool) Space() *Space {
	return &Space{pool: p, id: p.lastID.Add(1), shares: make([]share, len(p.shards))}
}

func (sp *Space) locate(h kv.Hash) (*shard, tag) {
	x := uint64(h) + sp.id*golden
	return &sp.pool.shards[x&uint64(len(sp.pool.shards)-1)], tag(x >> (64 - tagBits))
}

// Get returns the row that key has in generation g, with its value appended to dst.
func (sp *Space) Get(key []byte, h kv.Hash, g Gen, dst []byte) (Row, bool) {
	if sp == nil {
		return Row{}, false
	}
	s, t := sp.locate(h)
	var rec record
	if r := s.enter(); r != nil {
		if i, ok := s.find(sp, key, t, &rec); ok && rec.gen <= g {
			if known, right := sp.history.Load().check(key, rec.gen, g); right && known == rec.gen {
				r.hit(s, i, rec.size)
				row := s.log.row(&rec, dst)
				s.leave(r)
				return row, true
			}
		}
		s.leave(r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, ok := s.find(sp, key, t, &rec); ok && rec.gen <= g {
		if known, right := sp.history.Load().check(key, rec.gen, g); right {
			if known != rec.gen {
				s.unshare()
				s.log.setGen(&rec, known)
			}
			s.promote(i, rec.size)
			s.countHits(1)
			s.served()
			return s.log.row(&rec, dst), true
		}
		s.remove(i, &rec, sp)
	}
	s.miss(t, sp)
	sp.noteRead()
	return Row{}, false
}

// Touch counts a read that was served elsewhere. It is lost if the shard is busy.
func (sp *Space) Touch(h kv.Hash) {
	if sp == nil {
		return
	}
	sp.noteRead()
	s, t := sp.locate(h)
	if r := s.enter(); r != nil {
		saturated := s.sketch.estimate(t) == maxCount
		if saturated {
			r.touches++
		}
		s.leave(r)
		if saturated {
			return
		}
	}
	if s.mu.TryLock() {
		s.count(t, hitTicks)
		s.served()
		s.mu.Unlock()
	}
}

func (sp *Space) noteRead() {
	if now := sp.gen.Load() + 1; sp.readAt.Load() != now {
		sp.readAt.Store(now)
	}
}

func (sp *Space) readLately() bool {
	at := sp.readAt.Load()
	return at != 0 && sp.gen.Load()+1-at <= recentGens
}

// Add offers a row that was read from the tables of generation g. It is dropped
// unless g is still the current generation.
func (sp *Space) Add(key []byte, h kv.Hash, g Gen, r Row) {
	if sp == nil {
		return
	}
	s, t := sp.locate(h)
	s.mu.Lock()
	if Gen(sp.gen.Load()) == g {
		s.fitSketch()
		if in := newRow(sp, key, t, g, &r); !s.overwrite(&in) {
			s.admit(&in, s.sketch.estimate(t))
		}
	}
	sp.unlockAfterOffer(s, len(key)+len(r.Value))
}

// Replace records that key has row r from the current generation on. A key that is not
// cached is admitted only if it was read lately, or if there is free room and reads
// have been missing, so a bulk load fills nothing.
func (sp *Space) Replace(key []byte, h kv.Hash, r Row) {
	if sp == nil {
		return
	}
	s, t := sp.locate(h)
	offered := 0
	s.mu.Lock()
	in := newRow(sp, key, t, Gen(sp.gen.Load()), &r)
	if s.overwrite(&in) {
		offered = in.size
	} else if sp.readLately() {
		offered = in.size
		if n, share := s.sketch.estimate(t), &sp.shares[s.number]; n > 0 {
			s.admit(&in, n)
		} else if share.guesses > 0 && s.fits(in.size) {
			share.guesses--
			s.insert(&in, 0)
		}
	}
	sp.unlockAfterOffer(s, offered)
}

func (sp *Space) unlockAfterOffer(s *shard, size int) {
	s.offered += int64(size)
	batch := s.offered
	if batch < s.log.pageSize()/8 {
		s.mu.Unlock()
		return
	}
	s.offered = 0
	s.mu.Unlock()
	sp.pool.offered(batch)
}

// Remove forgets key.
func (sp *Space) Remove(key []byte, h kv.Hash) {
	if sp == nil {
		return
	}
	s, t := sp.locate(h)
	s.mu.Lock()
	defer s.mu.Unlock()
	var rec record
	if i, ok := s.find(sp, key, t, &rec); ok {
		s.remove(i, &rec, sp)
	}
}

// Advance starts the next generation.
func (sp *Space) Advance() Gen {
	if sp == nil {
		return 0
	}
	return Gen(sp.gen.Add(1))
}

// Invalidate records that any key of set may have changed in the current generation.
func (sp *Space) Invalidate(set kv.RangeSet) {
	if sp != nil && len(set) > 0 {
		sp.history.Store(sp.history.Load().with(Gen(sp.gen.Load()), set))
	}
}

// Idle reports whether the space is empty and has had no recent reads. If so, after
// Advance, the engine may skip Replace and Remove for that generation.
func (sp *Space) Idle() bool { return sp == nil || sp.rows.Load() == 0 && !sp.readLately() }

// Close gives up the space's rows. From then on every lookup misses.
func (sp *Space) Close() {
	if sp == nil {
		return
	}
	sp.closed.Store(true)
	for i := range sp.pool.shards {
		s := &sp.pool.shards[i]
		s.mu.Lock()
		if s.owners[sp.id] != nil {
			s.orphaned += sp.shares[i].bytes
			delete(s.owners, sp.id)
		}
		s.mu.Unlock()
	}
}
