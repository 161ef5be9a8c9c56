// Package site connects a process to one database: its stores, its manifest,
// its tables, and the hooks that its settings name. Writers, readers,
// compactors, collectors and tools all start from a Site.
package site

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/crypt"
	"github.com/slatekv/slatekv/internal/hook"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/internal/quota"
	"github.com/slatekv/slatekv/internal/table"
	"github.com/slatekv/slatekv/internal/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// Config is what the program supplies. Every field may be left zero.
type Config struct {
	Stores   objstore.Opener
	Limiter  *objstore.Limiter
	Upkeep   *quota.Upkeep
	Meter    *objstore.Meter
	Cache    *cache.Cache
	Keyring  *crypt.Keyring
	Operator kv.MergeOperator
	Filter   kv.CompactionFilter
	Prefixes kv.PrefixExtractor
	Logger   *slog.Logger
	Now      func() time.Time
}

// A Site is safe for concurrent use.
type Site struct {
	Config
	Store    *objstore.Client
	Manifest *manifest.Object
	Clock    *kv.Clock
	Counters Counters
	// Limits returns the working memory of reads. Cache must be set before the first call.
	Limits func() *table.Limits
	// Supervisor watches the hooks that flushes and compactions call.
	Supervisor hook.Supervisor

	hooks      atomic.Pointer[Hooks]
	shortUntil atomic.Int64 // in Unix nanoseconds
	// Short is notified when the store is found to be short of space.
	Short kv.Signal

	mu      sync.Mutex
	others  map[string]*objstore.Client // by URL
	owners  map[layout.ID]*objstore.Client
	wal     wal.Folder
	tables  map[layout.TableID]*Table
	closers []func() error
}

// Counters add up the work that this process has done on the database.
type Counters struct {
	Flushes, FlushedBytes       atomic.Int64
	Compactions, CompactedBytes atomic.Int64
	Collected, CollectedBytes   atomic.Int64
	Failures                    atomic.Int64
	lastFailure                 atomic.Pointer[failure]
	// FilterFailure is the latest error of the compaction filter.
	FilterFailure atomic.Pointer[error]
}

type failure struct {
	text string
	err  error
}

// Failure describes the last failure that was reported, and gives its error.
func (c *Counters) Failure() (text string, err error) {
	last := cmp.Or(c.lastFailure.Load(), new(failure))
	return last.text, last.err
}

// Open prepares to use the database at url. It reads nothing yet.
func Open(ctx context.Context, url string, c Config) (*Site, error) {
	if err := crypt.Validate(c.Keyring); err != nil {
		return nil, err
	}
	if c.Stores == nil {
		c.Stores = objstore.Open
	}
	c.Meter = cmp.Or(c.Meter, new(objstore.Meter))
	s := &Site{
		Config: c, Clock: kv.NewClock(c.Now),
		others: map[string]*objstore.Client{}, owners: map[layout.ID]*objstore.Client{}, tables: map[layout.TableID]*Table{},
	}
	s.Upkeep = cmp.Or(c.Upkeep, quota.ForUpkeep(0))
	s.Limits = sync.OnceValue(func() *table.Limits { return table.NewLimits(s.Cache.Reads(), s.Upkeep) })
	s.hooks.Store(&Hooks{Set: hook.Set{Operator: c.Operator, Prefixes: c.Prefixes}.Guarded()})
	s.Supervisor.Report = s.Report
	var err error
	if s.Store, err = s.OpenStore(ctx, url); err != nil {
		return nil, err
	}
	s.Logger = cmp.Or(c.Logger, slog.Default()).With("database", s.URL())
	s.Manifest = manifest.Open(s.Store, c.Keyring, s.Clock)
	leave := s.Upkeep.Join()
	s.closers = append(s.closers, func() error {
		leave()
		return nil
	})
	return s, nil
}

// URL returns the database's address, which holds no credentials.
func (s *Site) URL() string { return s.Store.Traits().URL }

// OpenStore returns a client for any store, which the site will close.
func (s *Site) OpenStore(ctx context.Context, url string) (*objstore.Client, error) {
	s.mu.Lock()
	client := s.others[url]
	s.mu.Unlock()
	if client != nil {
		return client, nil
	}
	store, err := s.Stores(ctx, url)
	if err != nil {
		return nil, err
	}
	client = objstore.NewClient(store, objstore.ClientOptions{Limiter: s.Limiter, Meter: s.Meter})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.others[url], s.closers = client, append(s.closers, client.Close)
	return client, nil
}

// Attach opens the other stores that state names: its WAL's and its ancestors'.
func (s *Site) Attach(ctx context.Context, state *manifest.State) (err error) {
	log, owners := s.Store, map[layout.ID]*objstore.Client{state.ID: s.Store}
	if url := state.Settings.WALStore; url != "" {
		if log, err = s.OpenStore(ctx, url); err == nil && log != s.WAL().Store {
			err = checkMarker(ctx, log, state.ID)
		}
		if err != nil {
			return fmt.Errorf("the WAL's store: %w", err)
		}
	}
	for _, a := range state.Ancestors {
		if owners[a.ID], err = s.OpenStore(ctx, a.URL); err != nil {
			return fmt.Errorf("the database that this one was cloned from: %w", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wal = wal.Folder{Store: log, Database: state.ID}
	for id, store := range owners {
		s.owners[id] = store
	}
	return nil
}

// WAL returns the folder of slots, once a state has been attached.
func (s *Site) WAL() wal.Folder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wal
}

// StoreOf returns the store that holds the tables of an attached owner.
func (s *Site) StoreOf(owner layout.ID) *objstore.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owners[owner]
}

// Report makes known a failure that no call will return. It names the key of the row
// that failed, unless keys are secret.
func (s *Site) Report(what string, err error) {
	if errors.Is(err, objstore.ErrFull) {
		s.NoteShort()
	}
	cause := err
	if row, ok := errors.AsType[*kv.KeyError](err); ok && s.Keyring == nil {
		cause = fmt.Errorf("key %.200q: %w", row.Key, err)
	}
	s.Counters.Failures.Add(1)
	s.Counters.lastFailure.Store(&failure{fmt.Sprintf("cannot %s: %v", what, cause), err})
	s.Logger.Warn("cannot "+what, "error", cause)
}

// NoteShort says that the store is short of space. For a while, compaction and GC then
// free what they can at once.
func (s *Site) NoteShort() {
	s.shortUntil.Store(time.Now().Add(10 * time.Second).UnixNano())
	s.Short.Notify()
}

// IsShort reports whether NoteShort was called a moment ago.
func (s *Site) IsShort() bool { return time.Now().UnixNano() < s.shortUntil.Load() }

// Persist repeats try for as long as the store is unavailable, so that
// background work outlasts an outage.
func (s *Site) Persist(ctx context.Context, what string, try func() error) error {
	for {
		err := try()
		if !errors.Is(err, kv.ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		s.Report(what, err)
		if err := kv.Sleep(ctx, time.Second, nil); err != nil {
			return err
		}
	}
}

// Name says what was being done, and to which database, when err occurred.
func (s *Site) Name(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, s.URL(), err)
}

// Finish is deferred by a function that opened the site for one task. It closes
// the site, and names the task in the function's error.
func (s *Site) Finish(verb string, err *error) { *err = s.Name(verb, cmp.Or(*err, s.Close())) }

// Close releases the stores and any operator that was loaded.
func (s *Site) Close() error {
	s.mu.Lock()
	closers := s.closers
	s.closers = nil
	s.mu.Unlock()
	var errs []error
	for _, closer := range closers {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}
