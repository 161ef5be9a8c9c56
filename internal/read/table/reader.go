// Package table reads one stored table through the cache.
//
// Bytes are checked wherever they come from. If a check fails, the cached copy
// is dropped and the store is asked; only damage that the store repeats is
// reported, as a [kv.CorruptError] that names the table.
package table

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// Env is what the readers of one database share.
type Env struct {
	Store    objstore.Store // does its own retrying and hedging
	Cache    *cache.Cache   // if nil, each reader keeps its metadata and nothing else
	Limits   *Limits        // if nil, the reader has limits of its own
	Keyring  *crypt.Keyring
	Prefixes kv.PrefixExtractor
}

// A Reader reads one table. It is safe for concurrent use, and runs no goroutine
// outside a call or an open iterator.
type Reader struct {
	meta atomic.Pointer[meta] // nil until loaded

	object *cache.Object

	env  Env
	name string
	info sst.Info

	loading flight.Group

	chains chains
}

// Open returns a reader of the table that info describes. It does no I/O.
func Open(env Env, name string, info sst.Info) *Reader {
	if env.Limits == nil {
		env.Limits = NewLimits(env.Cache.Reads(), quota.ForUpkeep(0))
	}
	return &Reader{object: env.Cache.Object(info.Tag, info.Size, env.Store, name), env: env, name: name, info: info}
}

// Name returns the name of the stored object.
func (r *Reader) Name() string { return r.name }

// holdsValues reports whether the object is a value object, which has no metadata.
func (r *Reader) holdsValues() bool {
	object, _ := layout.Parse(r.name)
	return object.Table.Values
}

// Close releases the metadata and, if the table is obsolete, its bytes in the
// disk tier. All other use must have ended.
func (r *Reader) Close(obsolete bool) {
	r.meta.Store(nil)
	r.object.Close(obsolete)
}

// Load brings the metadata in now, if it has not been.
func (r *Reader) Load(ctx context.Context) error {
	_, err := r.load(ctx)
	return err
}

// Preload brings the metadata in, and the whole table into the disk tier.
func (r *Reader) Preload(ctx context.Context) error {
	if err := r.object.Preload(ctx); err != nil {
		return r.explain(err)
	}
	return r.Load(ctx)
}

// Seed takes the metadata from the bytes of a table that was just written, and
// writes them to the disk tier. It keeps no reference to data.
func (r *Reader) Seed(data []byte) {
	if r.holdsValues() {
		r.object.Fill(data)
		return
	}
	span, err := r.metaSpan()
	if err != nil || int64(len(data)) != r.info.Size {
		return
	}
	// If this fails, so will the first read, which can report it.
	if r.install(span.Cut(data, 0), span.Offset) == nil {
		r.object.Fill(data)
	}
}

// Deleted returns the table's range deletes, which the caller must not change.
func (r *Reader) Deleted(ctx context.Context) (kv.RangeSet, error) {
	if r.info.RangeDeletes == 0 {
		return nil, nil
	}
	m, err := r.load(ctx)
	if err != nil {
		return nil, err
	}
	return m.Deleted, nil
}

// Estimate returns the rows and stored bytes of the blocks that overlap keys. It
// reads no data.
func (r *Reader) Estimate(ctx context.Context, keys kv.Range) (rows, bytes int64, err error) {
	switch {
	case r.info.Rows == 0 || !keys.Overlaps(r.info.Bounds):
		return 0, 0, nil
	case keys.Covers(r.info.Bounds):
		return r.info.Rows, r.info.MetaOffset, nil
	}
	m, err := r.load(ctx)
	if err != nil {
		return 0, 0, err
	}
	first, err := r.partition(ctx, m, m.Find(keys.Start), cache.Metadata)
	if err != nil {
		return 0, 0, err
	}
	last, err := r.partition(ctx, m, m.FindBelow(keys.End), cache.Metadata)
	if err != nil {
		return 0, 0, err
	}
	i, j := first.Find(keys.Start), last.FindBelow(keys.End)
	return last.RowsBefore(j+1) - first.RowsBefore(i), last.Data(j).End - first.Data(i).Offset, nil
}

// Verify reads every byte from the store, past all caches, and checks the
// checksums, order, index and filters, and that the manifest describes them.
func (r *Reader) Verify(ctx context.Context) error {
	data, err := r.Verified(ctx)
	if err == nil {
		offheap.Free(data)
	}
	return err
}

// Verified is like Verify, but returns the bytes, for the caller to give to offheap.Free.
func (r *Reader) Verified(ctx context.Context) ([]byte, error) {
	if _, err := r.metaSpan(); err != nil {
		return nil, err
	}
	data := offheap.Alloc(int(r.info.Size))
	err := r.verify(ctx, data)
	if errors.Is(err, kv.ErrCorrupt) { // perhaps only in transit
		err = r.verify(ctx, data)
	}
	if err != nil {
		offheap.Free(data)
		return nil, r.explain(err)
	}
	return data, nil
}

func (r *Reader) verify(ctx context.Context, data []byte) error {
	const piece, parallel = 4 << 20, 8
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for off := 0; off < len(data); off += piece {
		group.Go(func() error {
			return r.env.Store.ReadAt(ctx, r.name, data[off:min(off+piece, len(data))], int64(off))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if r.holdsValues() {
		return sst.VerifyValues(data, &r.info, r.env.Keyring)
	}
	// The root comes first so that another table in this one's place is damage,
	// whatever key it names.
	if _, err := sst.ReadRoot(data[r.info.RootOffset:], &r.info, r.env.Keyring); err != nil {
		return err
	}
	t, err := sst.Parse(data, r.env.Keyring)
	if err != nil {
		return err
	}
	want := r.info
	if want.Bounds.Covers(t.Info.Bounds) { // the manifest shortens long bounds
		want.Bounds = t.Info.Bounds
	}
	if !t.Info.Equal(&want) {
		return kv.Corrupt(r.name, errors.New("its figures disagree with the manifest"))
	}
	return t.Verify(r.env.Prefixes)
}

// explain makes an error from the store or the format name the table.
func (r *Reader) explain(err error) error {
	if err == nil {
		return nil
	}
	if _, named := errors.AsType[*kv.CorruptError](err); named {
		return err
	}
	if errors.Is(err, kv.ErrCorrupt) || errors.Is(err, objstore.ErrShort) || errors.Is(err, objstore.ErrNotExist) {
		return kv.Corrupt(r.name, err)
	}
	return fmt.Errorf("read %s: %w", r.name, err)
}
