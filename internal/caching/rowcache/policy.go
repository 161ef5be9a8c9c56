package rowcache

import "math/bits"

// A count says how often a key has been read lately.
type count int8

const (
	maxCount count = 15
	noCount  count = -1 // below every row's count
)

// All counts are halved after period ticks for each row. The period is long
// because the rows at the edge of a skewed hot set are read only once in many
// turns of the cache. Misses tick faster, so a hot set that moves is soon followed.
const (
	period    = 80
	hitTicks  = 1
	missTicks = 8
)

// Making room moves the rows that stay and evicts others. Reads earn the credit
// for that work, hits more than misses, so a cache that is not helping costs
// almost nothing.
const (
	moveCost   = 16
	hitCredit  = 8
	missCredit = 1
	maxCredit  = 1024 * moveCost
)

const (
	victimShare = 8  // one byte in this many is open to eviction
	dregsShare  = 64 // or only one in this many, when there is credit to spare
	maxMoves    = 64 // rows copied for one admission of an average row
	patrolEvery = 64 // refusals between looks at the tail
)

// promote counts a read of the row in slot i.
func (s *shard) promote(i, size int) {
	if n := s.index.get(i).count(); n < maxCount {
		s.recount(i, n+1, size)
	}
}

func (s *shard) countHits(n int64) {
	s.hits += n
	s.credit = min(s.credit+n*hitCredit, maxCredit)
	s.tick(n * hitTicks)
}

func (s *shard) miss(t tag, sp *Space) {
	s.misses++
	s.streak = 0
	s.credit = min(s.credit+missCredit, maxCredit)
	share := &sp.shares[s.number]
	share.guesses = min(share.guesses+guessesPerMiss, maxGuesses)
	s.count(t, missTicks)
}

// count records a read that the shard did not serve.
func (s *shard) count(t tag, ticks int64) {
	if s.sketch.words.at == nil {
		s.fitSketch()
	}
	s.sketch.increment(t)
	s.tick(ticks)
}

// fitSketch keeps the sketch in proportion to the index. Resizing forgets the
// counts, which matters little while the shard is still filling.
func (s *shard) fitSketch() {
	if want := max(len(s.index.slots.at)/2, s.minSketch); want != len(s.sketch.words.at) && !s.closed {
		s.unshare()
		s.sketch.words.free()
		s.sketch.words = newWords(want)
	}
}

func (s *shard) tick(n int64) {
	s.ticks += n
	if s.ticks >= period*int64(max(s.index.rows, s.minSketch)) {
		s.age()
	}
}

func (s *shard) age() {
	s.ticks = 0
	s.unshare()
	s.collectAll() // the caller may be an unshare that has not yet passed every stripe
	s.sketch.halve()
	s.index.halveCounts()
	old := s.byCount
	clear(s.byCount[:])
	for n, size := range old {
		s.byCount[n/2] += size
	}
}

// bar returns the count up to which rows must be evicted to free one byte in share.
func (s *shard) bar(share int64) count {
	need := s.log.used()/share - s.dead - s.orphaned
	n := noCount
	for need > 0 && n < maxCount {
		n++
		need -= s.byCount[n]
	}
	return n
}

func (s *shard) meanSize() int {
	return max(int(s.log.used()-s.dead)/max(s.index.rows, 1), 1)
}

// admit inserts a row that has been read n times, if that beats the rows that
// would have to go.
func (s *shard) admit(in *incoming, n count) {
	if s.fits(in.size) {
		s.insert(in, n)
		return
	}
	bar := s.bar(victimShare)
	worth := n
	if bar != noCount { // a large row displaces many
		worth -= count(bits.Len(uint(in.size / (4 * s.meanSize()))))
	}
	if worth <= bar && s.credit > maxCredit/2 {
		bar = s.bar(dregsShare)
	}
	if worth > bar && (s.credit > 0 || worth > 2*bar+4) {
		if s.makeRoom(in.size, bar) {
			s.insert(in, n)
		}
		return
	}
	s.refusals++
	if s.refusals%patrolEvery == 0 {
		s.patrol()
	}
}

// makeRoom evicts rows read at most bar times until size bytes fit. It gives up
// after a bounded amount of copying; the next call carries on from there.
func (s *shard) makeRoom(size int, bar count) bool {
	if s.tooBig(size) {
		return false
	}
	moves := maxMoves + victimShare*size/s.meanSize()
	for !s.fits(size) {
		if s.log.used() == 0 || moves == 0 {
			return false
		}
		if s.advanceTail(bar) {
			moves--
		}
		if bar != noCount {
			s.credit = max(s.credit-moveCost, -maxCredit)
		}
	}
	return true
}

// patrol frees invalidated rows, whose old counts would otherwise keep newcomers out.
func (s *shard) patrol() {
	for range maxMoves {
		if s.log.used() == 0 || s.advanceTail(noCount) {
			return
		}
	}
}

// trim evicts until the shard is within its limit.
func (s *shard) trim() {
	for s.size() > s.limit && s.log.used() > 0 {
		s.advanceTail(max(s.bar(victimShare), 0))
		if s.index.shrink() {
			s.fitSketch()
		}
	}
}

// advanceTail drops the oldest row of the log or, if it is still right and has
// been read more than bar times, moves it to the head and returns true.
func (s *shard) advanceTail(bar count) (moved bool) {
	s.unshare()
	var rec record
	s.log.decode(s.log.tail, &rec)
	if !rec.dead {
		i, owner := s.index.slotAt(rec.tag, rec.pos), s.owners[rec.space]
		if n := s.index.get(i).count(); n > bar && owner != nil && !s.invalidated(&rec, owner) {
			s.index.set(i, newSlot(rec.tag, n, s.log.rotate(rec.size)))
			return true
		}
		s.remove(i, &rec, owner)
	}
	s.dead -= int64(rec.size)
	s.log.drop(rec.size)
	return false
}

func (s *shard) invalidated(rec *record, owner *Space) bool {
	_, right := owner.history.Load().check(s.log.key(rec), rec.gen, Gen(owner.gen.Load()))
	return !right
}
