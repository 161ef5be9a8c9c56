package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// tables checks each table and value object of the views once.
func (c *check) tables(ctx context.Context, views []view) error {
	var todo []*manifest.TableMeta
	users := map[layout.TableID][]view{}
	for _, v := range views {
		for t := range v.Objects() {
			if len(users[t.ID]) == 0 && !c.sound[t.ID] {
				todo = append(todo, t)
			}
			users[t.ID] = append(users[t.ID], v)
		}
		c.references(v)
	}
	var listed map[layout.TableID]bool // by the manifest that resolves this round
	return c.Each(ctx, todo, func(ctx context.Context, t *manifest.TableMeta) error {
		err := c.table(ctx, t, users[t.ID][0].Settings)
		if err != nil {
			c.mu.Lock()
			c.unsound[t.ID.Name()] = t
			c.mu.Unlock()
		}
		return c.note(err, func(fresh *manifest.State) bool {
			if listed == nil {
				listed = fresh.Listed()
			}
			return listed[t.ID] || slices.ContainsFunc(users[t.ID], func(v view) bool { return v.kept(fresh) })
		})
	})
}

func (c *check) table(ctx context.Context, t *manifest.TableMeta, settings manifest.Settings) error {
	store := c.conn.StoreOf(t.ID.Owner)
	if store == nil {
		return kv.Corrupt(t.ID.Name(), fmt.Errorf("its owner is no longer an ancestor: %w", objstore.ErrNotExist))
	}
	env := table.Env{Store: store, Keyring: c.conn.Keyring, Prefixes: c.Prefixes}
	if env.Prefixes == nil {
		env.Prefixes = hook.Extractor(settings.Prefixes)
	}
	reader := table.Open(env, t.ID.Name(), t.Info)
	defer reader.Close(false)
	data, err := reader.Verified(ctx)
	if err != nil {
		return err
	}
	defer offheap.Free(data)
	if len(t.Values) > 0 {
		if err := checkUses(data, t, c.conn.Keyring); err != nil {
			return kv.Corrupt(t.ID.Name(), err)
		}
	}
	c.count(func(r *Report) {
		r.Tables, r.Rows, r.Bytes, c.sound[t.ID] = r.Tables+1, r.Rows+t.Rows, r.Bytes+t.Size, true
		if t.Operands > 0 {
			r.addOperands(t.Bounds)
		}
	})
	return nil
}

// checkUses checks that the references in a sound table add up to what the manifest says
// that it uses of each value object.
func checkUses(data []byte, t *manifest.TableMeta, keys *crypt.Keyring) error {
	file, err := sst.Parse(data, keys)
	if err != nil {
		return err
	}
	found, want := map[sst.Tag]int64{}, map[sst.Tag]int64{}
	for e, err := range file.All() {
		if err != nil {
			return err
		} else if !e.Separated {
			continue
		}
		ref, err := sst.ParseReference(e.Value)
		if err != nil {
			return err
		}
		found[ref.Tag] += int64(ref.Extent().Len())
	}
	for _, use := range t.Values {
		want[use.Tag] = use.Bytes
	}
	if !maps.Equal(found, want) {
		return errors.New("its references disagree with the value objects that the manifest lists for it")
	}
	return nil
}

// references checks that a state agrees with itself about its tables.
func (c *check) references(v view) {
	name := layout.Manifest
	if v.checkpoint != nil {
		name = v.ID.Checkpoint(v.checkpoint.ID)
	}
	listed := v.Listed()
	for _, r := range v.Retired {
		if listed[r.ID] {
			c.record(&kv.CorruptError{Object: name, Err: fmt.Errorf("it both uses %s and hands it to GC", r.ID.Name())}, nil)
		}
	}
	for t := range v.Tables() {
		if max(t.MaxSeq, t.Seq) > v.Flushed {
			c.record(&kv.CorruptError{Object: name, Err: fmt.Errorf("%s holds writes that it does not count as flushed", t.ID.Name())}, nil)
		}
	}
}

func (c *check) modules(ctx context.Context, views []view) error {
	seen := map[layout.ID]bool{{}: true}
	for _, v := range views {
		if hash := v.Settings.OperatorHash; !seen[hash] {
			seen[hash] = true
			c.count(nil)
			if _, err := c.conn.Module(ctx, v.State); c.note(err, nil) != nil {
				return err
			}
		}
	}
	return nil
}

// ancestor checks that a database whose tables the clone uses is keeping them.
func (c *check) ancestor(ctx context.Context, clone layout.ID, a manifest.Ancestor) error {
	state, err := manifest.Open(c.conn.StoreOf(a.ID), nil, nil).Read(ctx)
	if err == nil && !slices.ContainsFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return c.Holder == clone }) {
		err = fmt.Errorf("the checkpoint that keeps this clone's tables is gone: %w", objstore.ErrNotExist)
	} else if err == nil && slices.ContainsFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return c.Holder == clone && checkpoint.Released(&c) }) {
		err = fmt.Errorf("this clone was released, and will lose its tables unless a writer opens it soon: %w", objstore.ErrNotExist)
	}
	if !errors.Is(err, objstore.ErrNotExist) && !errors.Is(err, kv.ErrCorrupt) {
		return err
	}
	return c.note(kv.Corrupt(layout.Manifest+" of "+a.URL, err), func(fresh *manifest.State) bool {
		for t := range fresh.Objects() {
			if t.ID.Owner == a.ID {
				return true
			}
		}
		return false
	})
}

// pins checks the pins, any of which stops GC if it cannot be read.
func (c *check) pins(ctx context.Context, database layout.ID) error {
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for attrs, err := range c.conn.Store.ListAll(ctx, database.Pins()) {
		if err != nil {
			return errors.Join(err, group.Wait())
		}
		if object, ours := layout.Parse(attrs.Name); ours && object.Kind == layout.PinObject {
			group.Go(func() error {
				c.count(nil)
				_, err := pin.Read(reading, c.conn.Store, database, object.ID)
				return c.note(err, nil)
			})
		}
	}
	return group.Wait()
}

// history checks the chapters and the bases, but not the tables that only they use.
func (c *check) history(ctx context.Context, state *manifest.State) error {
	for n := state.History.First; ; n++ {
		needed := func(fresh *manifest.State) bool { return fresh.History.First <= n }
		chapter, err := c.conn.Manifest.ReadChapter(ctx, state, n)
		if n < state.History.End {
			c.count(nil)
		}
		if err != nil {
			if err := c.note(err, needed); err != nil {
				return err
			}
			continue
		} else if chapter == nil {
			return nil
		}
		group, ctx := errgroup.WithContext(ctx)
		for i := range chapter.Bases {
			group.Go(func() error {
				c.count(nil)
				_, err := c.conn.Manifest.ReadBases(ctx, state.ID, chapter.Bases[i:i+1])
				return c.note(err, needed)
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
}
