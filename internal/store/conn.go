// Package store connects one process to one database.
//
// A [Conn] holds the clients of the database's stores, the handle on its manifest, and the
// clock that the store sets. A database may span several stores: its own, one for its WAL,
// and those of the databases from which it was cloned. [Conn.Attach] opens the ones that a
// state names. A Conn reads no row, so it needs no hook and often no key.
//
// Failures that no call can return go to its [Monitor], which logs and counts them.
//
// Whoever opens a Conn closes it, after all work on it has stopped. It starts no goroutine.
//
//   - wal writes, reads and seals the slots of the write-ahead log.
//   - pin tells GC what this process may still read.
//   - budget shares memory, requests and compactions among many databases.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// Config says how to reach a database. Every field may be left zero.
type Config struct {
	Stores  objstore.Opener
	Limiter *objstore.Limiter
	Keyring *crypt.Keyring
	Logger  *slog.Logger
	Now     func() time.Time
}

// A Conn is one process's connection to one database. It is safe for concurrent use.
type Conn struct {
	Store    *objstore.Client // holds the manifest, the pins and the database's own tables
	Manifest *manifest.Object
	Clock    *kv.Clock // set by each read of the manifest
	Keyring  *crypt.Keyring
	Meter    objstore.Meter // counts the requests to every store
	Monitor  *Monitor

	config Config

	mu      sync.Mutex
	clients map[string]*objstore.Client // by URL
	owners  map[layout.ID]*objstore.Client
	wal     wal.Folder
	closers []func() error
}

// Open prepares to use the database at url. It reads nothing yet.
func Open(ctx context.Context, url string, c Config) (conn *Conn, err error) {
	if err := crypt.Validate(c.Keyring); err != nil {
		return nil, err
	}
	if c.Stores == nil {
		c.Stores = objstore.Open
	}
	conn = &Conn{
		config: c, Keyring: c.Keyring, Clock: kv.NewClock(c.Now),
		clients: map[string]*objstore.Client{}, owners: map[layout.ID]*objstore.Client{},
	}
	if conn.Store, err = conn.OpenStore(ctx, url); err != nil {
		return nil, err
	}
	conn.Monitor = &Monitor{Logger: cmp.Or(c.Logger, slog.Default()).With("database", conn.URL()), secret: c.Keyring != nil}
	conn.Manifest = manifest.Open(conn.Store, c.Keyring, conn.Clock)
	return conn, nil
}

// OpenRelative connects in the same way to a clone or an ancestor. It does so without
// keys, since that database may have gone on to keys of its own.
func (conn *Conn) OpenRelative(ctx context.Context, url string) (*Conn, error) {
	config := conn.config
	config.Keyring = nil
	return Open(ctx, url, config)
}

// URL returns the database's address, which holds no credentials.
func (conn *Conn) URL() string { return conn.Store.Traits().URL }

// OpenStore returns a client for any store, which the connection will close.
func (conn *Conn) OpenStore(ctx context.Context, url string) (*objstore.Client, error) {
	conn.mu.Lock()
	client := conn.clients[url]
	conn.mu.Unlock()
	if client != nil {
		return client, nil
	}
	store, err := conn.config.Stores(ctx, url)
	if err != nil {
		return nil, err
	}
	client = objstore.NewClient(store, objstore.ClientOptions{Limiter: conn.config.Limiter, Meter: &conn.Meter})
	conn.mu.Lock()
	defer conn.mu.Unlock()
	conn.clients[url], conn.closers = client, append(conn.closers, client.Close)
	return client, nil
}

// Attach opens the other stores that state names: its WAL's and its ancestors'.
func (conn *Conn) Attach(ctx context.Context, state *manifest.State) (err error) {
	log, owners := conn.Store, map[layout.ID]*objstore.Client{state.ID: conn.Store}
	if url := state.Settings.WALStore; url != "" {
		if log, err = conn.OpenStore(ctx, url); err == nil && log != conn.WAL().Store {
			err = checkMarker(ctx, log, state.ID)
		}
		if running := conn.WAL().Store != nil; running && (errors.Is(err, objstore.ErrDenied) || errors.Is(err, objstore.ErrInvalid)) {
			// The first writer chose that store after this process had opened. One refusal must not end it.
			return fmt.Errorf("%w: the WAL's store: %s", kv.ErrUnavailable, err.Error())
		} else if err != nil {
			return fmt.Errorf("the WAL's store: %w", err)
		}
	}
	for _, a := range state.Ancestors {
		if owners[a.ID], err = conn.OpenStore(ctx, a.URL); err != nil {
			return fmt.Errorf("the database that this one was cloned from: %w", err)
		}
	}
	conn.mu.Lock()
	defer conn.mu.Unlock()
	conn.wal = wal.Folder{Store: log, Database: state.ID, Values: conn.Store, Keyring: conn.Keyring}
	for id, store := range owners {
		conn.owners[id] = store
	}
	return nil
}

// WAL returns the folder of slots, once a state has been attached.
func (conn *Conn) WAL() wal.Folder {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.wal
}

// StoreOf returns the store that holds the tables of an attached owner.
func (conn *Conn) StoreOf(owner layout.ID) *objstore.Client {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.owners[owner]
}

// Name says what was being done, and to which database, when err occurred.
func (conn *Conn) Name(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, conn.URL(), err)
}

// Finish is deferred by a function that opened the connection for one task. It closes
// the connection, and names the task in the function's error.
func (conn *Conn) Finish(verb string, err *error) { *err = conn.Name(verb, cmp.Or(*err, conn.Close())) }

// OnClose has Close also call closer.
func (conn *Conn) OnClose(closer func() error) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	conn.closers = append(conn.closers, closer)
}

// Close releases the stores.
func (conn *Conn) Close() error {
	conn.mu.Lock()
	closers := conn.closers
	conn.closers = nil
	conn.mu.Unlock()
	var errs []error
	for _, closer := range closers {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}
