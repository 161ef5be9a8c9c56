package rowcache

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// A shard holds the rows whose hashes end in its number. Every row in the log is
// either marked dead or has exactly one slot in the index.
type shard struct {
	index    index
	log      log
	sketch   sketch
	lastSize int // of the row last inserted: a guess at the size of any row
	shared   atomic.Bool
	stripes  []stripe // nil until it is first shared
	_        [64]byte // counting reads writes only what is below

	mu           sync.Mutex
	streak       int // reads served since the last miss or change
	hits, misses int64
	ticks        int64               // reads since the counts were last halved, weighted
	credit       int64               // for copying rows; see moveCost
	byCount      [maxCount + 1]int64 // bytes of indexed rows, by their count of reads
	dead         int64               // bytes of rows marked dead
	orphaned     int64               // bytes of indexed rows whose space is closed
	refusals     uint
	offered      int64
	limit        int64

	owners    map[uint64]*Space // the open spaces that have had rows here
	number    int
	cores     int
	minSketch int
	closed    bool
	_         [64]byte // no cache line is shared with the next shard
}

// size is the memory held, counting the part-filled pages at the log's ends as one.
func (s *shard) size() int64 {
	n := s.log.used() + 8*int64(len(s.index.slots.at)+len(s.sketch.words.at))
	if s.log.used() > 0 {
		n += s.log.pageSize()
	}
	return n
}

// fits reports whether a row can be inserted without evicting another.
func (s *shard) fits(size int) bool {
	return s.size()+int64(size)+s.index.growth() <= s.limit && !s.tooBig(size)
}

func (s *shard) tooBig(size int) bool { return int64(size) > s.limit/4 }

// find returns the slot of a key, and decodes its row into rec.
func (s *shard) find(sp *Space, key []byte, t tag, rec *record) (int, bool) {
	if s.index.rows == 0 {
		return 0, false
	}
	s.sketch.prefetch(t)
	for i := s.index.home(t); ; i = s.index.next(i) {
		e := s.index.get(i)
		if e == 0 {
			return 0, false
		}
		if e.tag() != t {
			continue
		}
		runtime.KeepAlive(s.log.prefetch(e.position(), s.lastSize))
		s.log.decode(e.position(), rec)
		if rec.space == sp.id && s.log.hasKey(rec, key) {
			return i, !sp.closed.Load()
		}
	}
}

// overwrite replaces the cached row of in's key, and reports whether there was
// one. The old row is gone even if the new one finds no room.
func (s *shard) overwrite(in *incoming) bool {
	var old record
	i, ok := s.find(in.owner, in.key, in.tag, &old)
	if !ok {
		return false
	}
	s.unshare()
	n := max(s.index.get(i).count(), s.sketch.estimate(in.tag))
	if old.size == in.size {
		s.log.encode(old.pos, in)
		s.recount(i, n, in.size)
		return true
	}
	s.remove(i, &old, in.owner)
	if s.makeRoom(in.size, min(s.bar(victimShare), n)) {
		s.insert(in, n)
	}
	return true
}

// insert appends a row for which there is room.
func (s *shard) insert(in *incoming, n count) {
	s.unshare()
	sp := in.owner
	// The row is announced before the generation is checked, so after an Advance
	// either Idle sees the row or the row is dropped here.
	sp.rows.Add(1)
	if Gen(sp.gen.Load()) != in.gen || sp.closed.Load() {
		sp.rows.Add(-1)
		return
	}
	share := &sp.shares[s.number]
	if share.bytes == 0 {
		if s.owners == nil {
			s.owners = map[uint64]*Space{}
		}
		s.owners[sp.id] = sp
	}
	pos := s.log.extend(in.size)
	s.log.encode(pos, in)
	s.index.insert(newSlot(in.tag, n, pos))
	s.byCount[n] += int64(in.size)
	share.bytes += int64(in.size)
	s.lastSize = in.size
}

// remove unlinks the row in slot i, whose owner is nil if closed. Its count goes
// back to the sketch, and its bytes stay in the log until the tail reaches them.
func (s *shard) remove(i int, rec *record, owner *Space) {
	s.unshare()
	n, size := s.index.get(i).count(), int64(rec.size)
	s.index.delete(i)
	s.log.markDead(rec)
	s.byCount[n] -= size
	s.dead += size
	if owner == nil {
		s.orphaned -= size
		return
	}
	s.sketch.raise(rec.tag, n)
	owner.shares[s.number].bytes -= size
	owner.rows.Add(-1)
}

func (s *shard) recount(i int, n count, size int) {
	e := s.index.get(i)
	s.byCount[e.count()] -= int64(size)
	s.byCount[n] += int64(size)
	s.index.publish(i, newSlot(e.tag(), n, e.position()))
}
