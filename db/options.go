package db

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/budget"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// Options configure a writer, a reader, or a function that takes a database's URL.
// Each uses the fields that concern it. The zero value of a field is its default.
//
// The database remembers the fields that say so. A writer that leaves one of those
// zero, as a tool would, keeps what an earlier writer chose.
type Options struct {
	// MustExist makes Open fail with ErrNoDatabase rather than create a database.
	MustExist bool
	// RefuseLiveWriter makes Open fail with a [LiveWriterError] rather than take over
	// from a writer whose lease has not ended.
	RefuseLiveWriter bool
	// Generation makes Open fail with a [GenerationError] if a writer with a higher one has
	// ever opened the database, so that an old deployment cannot fence a new one.
	Generation uint64

	// Memory limits the bytes of writes that are not yet in tables. Writes slow down
	// as it fills. The default is 256 MiB.
	Memory int64
	// Budget, in place of Memory, shares limits among many databases.
	Budget *Budget

	// CacheRAM limits the memory for cached rows, blocks, filters and indexes. The
	// default is 256 MiB, taken only as it fills.
	CacheRAM int64
	// CacheDir turns on the cache's disk tier, in this folder.
	CacheDir string
	// CacheDisk limits the disk tier. The default is 8 GiB.
	CacheDisk int64
	// Cache, in place of those three, shares one cache among many databases. The
	// caller closes it after them.
	Cache *cache.Cache

	// FlushInterval is the longest that a NoWait write waits before it is sent to the
	// store. The default is 100 ms. A write that is waited for goes at once.
	FlushInterval time.Duration
	// MaxPutsPerSecond caps the WAL's PUTs, and so its bill, on a store that charges
	// for them. The default is 45.
	MaxPutsPerSecond float64
	// NoWAL turns the WAL off, for bulk writes that can be repeated. A write is then
	// durable once it is in a table: within seconds, or as soon as it is waited for.
	NoWAL bool
	// WALStore is the URL of a separate store for the WAL, such as a low-latency
	// bucket. It is chosen when the database is created or cloned, and remembered.
	WALStore string
	// Retention is how long every commit can be read with [OpenAt], restored with [DB.Restore]
	// and followed by a feed. The default is 24 hours, or none for mem://. It is remembered:
	// zero leaves it as it was, and a negative value turns it off. In a folder, the oldest
	// history gives way beyond a tenth of the disk, or when the disk runs short.
	Retention time.Duration
	// EraseWithin is how long bytes that were deleted, overwritten or have expired may stay in
	// the store, while a writer or a compactor runs. It is between 10 minutes and the default
	// of 7 days. Tables that such writes touch are rewritten about that often. It is
	// remembered: zero leaves it as it was.
	EraseWithin time.Duration

	// DefaultTTL is the lifetime of a write that is given no [Expiry]. It is remembered:
	// zero leaves it as it was, and a negative value turns it off.
	DefaultTTL time.Duration
	// MergeOperator enables Merge. Its name is remembered, and any other is refused.
	// Built-in and WebAssembly operators then load by themselves.
	MergeOperator MergeOperator
	// CompactionFilter deletes or rewrites rows during compaction. Its name is
	// remembered. A writer that lacks it logs a warning, and compacts without it.
	CompactionFilter CompactionFilter
	// PrefixExtractor adds prefixes to the filters of new tables. Its name is
	// remembered, as the filter's is. Built-in extractors then load by themselves.
	PrefixExtractor PrefixExtractor
	// Keyring encrypts all new objects. Once used, it is needed for every read.
	Keyring *Keyring
	// NoCompression stores blocks as they are, which spends storage to save CPU. It is
	// remembered. Without it, data that does not compress is noticed and left alone.
	NoCompression bool
	// ResetSettings makes a writer forget the remembered CompactionFilter,
	// PrefixExtractor, NoCompression and BlockSize, so that only its own apply.
	ResetSettings bool
	// ResetTime makes a writer put right a database whose stored time is ahead of the
	// store's. Rows that had expired too early, and are still stored, come back.
	ResetTime bool

	// NoUpkeep leaves compaction and GC to a standalone compactor even while none is
	// running. The writer still compacts rather than let writes slow down.
	NoUpkeep bool
	// PollInterval is how often a reader looks for new writes (2 s by default), and how
	// often an idle writer checks that it has not been replaced (5 s).
	PollInterval time.Duration
	// MaxStaleness is how long a handle serves reads without hearing from the store. After
	// that each read checks first, and fails with ErrUnavailable if it cannot. The default
	// is 30 s. A program that prefers old rows to none sets a long one.
	MaxStaleness time.Duration
	// NoPin makes a reader, or Verify, write nothing at all to the store. GC then does not
	// know of it; see [Reader.Pinned]. Such a reader cannot be promoted.
	NoPin bool
	// Lease is how long after this process stops GC keeps what it was reading. The
	// default is 5 minutes.
	Lease time.Duration

	// MemtableSize is the size at which recent writes are flushed to tables, each of
	// about a quarter of it. Tiny or often rewritten rows may fill twice as much first.
	// The default is a quarter of Memory, up to 64 MiB.
	MemtableSize int64
	// BlockSize is the unit in which tables are read. It is remembered. The default is 4 KiB.
	BlockSize int

	// Stores opens URLs in place of objstore.Open. See objstore.Use.
	Stores objstore.Opener
	// Logger receives background failures. The default is [slog.Default].
	Logger *slog.Logger
	// Now replaces the local clock, in tests.
	Now func() time.Time
}

const (
	maxMemory   = 64 << 30
	maxMemtable = 2 << 30
	maxBlock    = 64 << 10
)

// A Budget is the limits that many databases share. Each is sure of a small part,
// so one that floods or stalls cannot starve the others. It has no fields or methods.
type Budget = budget.Budget

// Limits size a [Budget]. The zero value of a field is its default.
type Limits struct {
	Memory   int64 // for writes that are not yet in tables; 256 MiB
	Requests int   // in flight; 512
	// Compactions is how many may run at once. One database runs up to three quarters of
	// them, and at most 64. The default is half of GOMAXPROCS, but no more than one for each
	// 32 MiB of Memory, and at least 2.
	Compactions int
}

// NewBudget returns a budget to put in the [Options] of many databases.
func NewBudget(l Limits) (*Budget, error) {
	if l.Memory < 0 || l.Memory > maxMemory || l.Requests < 0 || l.Compactions < 0 {
		return nil, fmt.Errorf("%w limits: none may be negative, nor Memory above 64 GiB", ErrInvalid)
	}
	return budget.Share(budget.New(l.Memory, l.Requests, l.Compactions)), nil
}

// resolved checks o, and returns a copy with the defaults that all roles share.
func (o *Options) resolved() (*Options, error) {
	r := *cmp.Or(o, &Options{})
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{r.Memory != 0 && r.Budget != nil, "Memory and Budget exclude each other"},
		{r.Memory < 0 || r.Memory > maxMemory, "Memory must be between 0 and 64 GiB"},
		{r.Cache != nil && (r.CacheRAM != 0 || r.CacheDir != "" || r.CacheDisk != 0), "Cache excludes CacheRAM, CacheDir and CacheDisk"},
		{r.CacheRAM < 0, "CacheRAM is negative"},
		{r.CacheDisk < 0, "CacheDisk is negative"},
		{r.CacheDisk > 0 && r.CacheDir == "", "CacheDisk needs a CacheDir"},
		{r.FlushInterval < 0, "FlushInterval is negative"},
		{r.MaxPutsPerSecond != 0 && !(r.MaxPutsPerSecond >= 0.001), "MaxPutsPerSecond must be at least 0.001"},
		{r.NoWAL && r.WALStore != "", "NoWAL excludes WALStore"},
		{r.EraseWithin != 0 && r.EraseWithin < 10*time.Minute || r.EraseWithin > manifest.DefaultEraseWithin, "EraseWithin must be between 10 minutes and 7 days"},
		{r.MaxStaleness < 0, "MaxStaleness is negative"},
		{r.MergeOperator != nil && r.MergeOperator.Name() == "", "the MergeOperator has no name"},
		{r.CompactionFilter != nil && r.CompactionFilter.Name() == "", "the CompactionFilter has no name"},
		{r.PrefixExtractor != nil && r.PrefixExtractor.Name() == "", "the PrefixExtractor has no name"},
		{r.PollInterval < 0, "PollInterval is negative"},
		{r.Lease != 0 && r.Lease < time.Second, "Lease must be at least a second"},
		{r.MemtableSize < 0 || r.MemtableSize > maxMemtable, "MemtableSize must be between 0 and 2 GiB"},
		{r.BlockSize < 0 || r.BlockSize > maxBlock, "BlockSize must be between 0 and 64 KiB"},
	} {
		if rule.broken {
			return nil, fmt.Errorf("%w options: %s", ErrInvalid, rule.text)
		}
	}
	r.Budget = budget.Share(budget.Of(r.Budget, r.Memory, 0))
	if memory := r.pool().Memory(); r.MemtableSize > memory {
		return nil, fmt.Errorf("%w options: MemtableSize (%d) is more than Memory (%d)", ErrInvalid, r.MemtableSize, memory)
	}
	r.MemtableSize = cmp.Or(r.MemtableSize, min(r.pool().Memory()/4+1, 64<<20))
	r.FlushInterval = cmp.Or(r.FlushInterval, 100*time.Millisecond)
	r.MaxPutsPerSecond = cmp.Or(r.MaxPutsPerSecond, 45)
	r.MaxStaleness = cmp.Or(r.MaxStaleness, 30*time.Second)
	r.Lease = cmp.Or(r.Lease, pin.DefaultLease)
	return &r, nil
}

// pool returns the limits of resolved options.
func (o *Options) pool() *budget.Pool { return budget.Of(o.Budget, 0, 0) }

func (o *Options) config() engine.Config {
	return engine.Config{
		Config: store.Config{Stores: o.Stores, Keyring: o.Keyring, Logger: o.Logger, Now: o.Now},
		Budget: o.pool(), Hooks: hook.Set{Operator: o.MergeOperator, Filter: o.CompactionFilter, Prefixes: o.PrefixExtractor},
	}
}
