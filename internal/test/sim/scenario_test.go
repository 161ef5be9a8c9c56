package sim

import (
	"bytes"
	"math/rand/v2"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// dice are one goroutine's random draws.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) fork() dice                         { return newDice(d.Uint64()) }
func (d dice) oneIn(n int) bool                   { return d.IntN(n) == 0 }
func (d dice) upTo(t time.Duration) time.Duration { return time.Duration(d.Int64N(int64(t) + 1)) }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

// A scenario is what holds for a whole run. Each seed turns some hazards off and
// others up, which reaches more states than an even mix does.
type scenario struct {
	seed   uint64
	length time.Duration
	keys   int

	writers, readers, compactors, collectors, tools int

	faults storetest.Faults
	// The shares of a process's writes to the store at which it dies, stops whole, or
	// has that one request held up. Its reads meet them less often.
	crashes, freezes, stalls float64
	haste                    float64 // the share of calls that are given little time
	noWAL                    float64 // the share of writers that have no WAL

	skewed, encrypted, separateWAL, prefixes bool
	retention                                time.Duration

	pageUnit int // if not zero, one that gives the manifest pages

	filtered  bool // compaction has a filter
	diskCache bool // the processes have one, in the same folder, which is now and then damaged
	cramped   bool // memory holds only a few memtables
	crowded   bool // a writer shares its cache and its budget with another database

	bandwidth  int64         // of the link that all processes share, in bits a second; zero for no limit
	rewriteGap time.Duration // the least time between two writes to a name
	fills      bool          // the store has spells of being full
	smallDisk  bool          // the store tells its room, which now and then shrinks
	stepped    bool          // clocks are set ahead and back while their processes run
	moody      bool          // hooks misbehave on the touchy keys
	ordeal     ordeal
	separates  bool // every writer keeps values outside the tree, and not only some

	appends bool // the store is a folder, so slots grow
	// The shares of appends that write only a part, and of their steps at which the power fails.
	tears, powerCuts float64
}

func randomScenario(seed uint64) scenario {
	d := newDice(^seed)
	rate := func() float64 { return pick(d, 0, 0, 0.01, 0.03, 0.12) }
	s := scenario{
		seed: seed, length: 30*time.Second + d.upTo(time.Minute), keys: pick(d, 4, 12, 30, 60),
		writers: pick(d, 1, 1, 2, 2, 3), readers: d.IntN(3), compactors: d.IntN(3), collectors: 1 + d.IntN(2), tools: d.IntN(3),
		faults: storetest.Faults{
			Latency: pick[time.Duration](d, 0, 2, 30) * time.Millisecond, Delay: pick[time.Duration](d, 1, 20, 100, 300) * time.Millisecond,
			Unavailable: rate(), Conflict: rate(), LostReply: rate(), Late: rate(), CutBody: rate(), Hang: rate() / 8,
			LateBy: pick(d, 50*time.Millisecond, time.Second, longestLate), PageSize: pick(d, 0, 3, 10),
		},
		crashes: rate() / 10, freezes: rate() / 8, stalls: rate() / 2, haste: rate(), noWAL: pick(d, 0, 0.3),
		skewed: d.oneIn(3), encrypted: d.oneIn(4), separateWAL: d.oneIn(4), prefixes: d.oneIn(3),
		retention: pick(d, 0, 0, 20*time.Second, 2*time.Minute),
		filtered:  d.oneIn(4), diskCache: d.oneIn(5), cramped: d.oneIn(3), crowded: d.oneIn(5),

		bandwidth: pick[int64](d, 0, 0, 0, 0, 200_000, 1_000_000), rewriteGap: pick(d, 0, 0, 0, 0, 0, time.Second),
		fills: d.oneIn(4), smallDisk: d.oneIn(5), stepped: d.oneIn(4), moody: d.oneIn(4),
	}
	s.faults.Refused = rate()
	if d.oneIn(4) {
		s.ordeal = pick(d, thinLink, fullStore, brokenTable)
	}
	s.pageUnit = pick(d, 0, 0, 4, 16, 50)
	s.appends, s.tears, s.powerCuts = d.oneIn(3), rate(), rate()/12
	return s
}

func (s *scenario) mayBeFull() bool { return s.fills || s.smallDisk }

const (
	longestLate   = 20 * time.Second
	longestFreeze = 40 * time.Second
	longestLease  = time.Minute
	longestPoll   = 5 * time.Second
)

// options returns the options that every handle of the process needs.
func (p *process) options() *db.Options {
	o := &db.Options{
		Stores: p.stores, Logger: p.logger(), Now: p.now, Lease: p.lease, MaxStaleness: p.staleness, MergeOperator: db.Append(),
		CacheRAM: 1 << (14 + p.dice.IntN(8)), PollInterval: pick(p.dice, 500*time.Millisecond, 2*time.Second, longestPoll),
	}
	if p.encrypted {
		o.Keyring = &db.Keyring{Current: pick[db.KeyID](p.dice, "a", "b"), Keys: map[db.KeyID][]byte{
			"a": bytes.Repeat([]byte{1}, 32), "b": bytes.Repeat([]byte{2}, 32),
		}}
	}
	if p.prefixes {
		o.PrefixExtractor = db.FixedPrefix(2)
	}
	if p.filtered {
		o.CompactionFilter = sieve{}
	}
	if hooks := (temper{p.storming}); p.moody {
		o.MergeOperator, o.CompactionFilter, o.PrefixExtractor = hooks, hooks, hooks
	}
	if p.diskCache {
		// Tables this small reach the disk only when RAM has no room for them.
		o.CacheRAM, o.CacheDir, o.CacheDisk = pick(p.dice, 1, 1, o.CacheRAM), p.disk, pick[int64](p.dice, 256<<10, 8<<20)
	}
	return o
}

// writerOptions returns options that differ from one writer to the next.
func (p *process) writerOptions() *db.Options {
	o, d := p.options(), p.dice
	o.MemtableSize, o.BlockSize = 1<<(10+d.IntN(6)), 1<<(5+d.IntN(8))
	o.FlushInterval = pick(d, time.Millisecond, 100*time.Millisecond, 2*time.Second)
	o.ResetSettings = true
	if p.separates {
		o.BlockSize = 16 // with which nearly every value counts as large
	}
	o.MaxPutsPerSecond, o.NoCompression, o.NoUpkeep = pick(d, 0., 5, 1000), !d.oneIn(4), d.oneIn(4)
	o.NoWAL = !p.separateWAL && d.Float64() < p.noWAL
	o.Retention, o.EraseWithin = p.retention, eraseWithin
	if p.separateWAL {
		o.WALStore = p.URLOf("wal")
	}
	if p.cramped {
		o.Memory = o.MemtableSize << d.IntN(3)
	}
	return o
}
