// Package backup keeps a self-contained copy of a database in another store.
//
// Tables are copied as they are, each under a name that is made from its tag, so a
// listing tells what has arrived. Two roles in the copy's manifest keep GC from the
// tables in flight: one for the copies, which lasts through any number of killed
// attempts, and one for the tables that this attempt builds from the WAL. A single
// commit then ends both roles and swaps the old rows for the new.
//
// Each state of the copy is also kept by a checkpoint, called a version. It is made after
// that commit or, if the process was killed first, before the next backup sends anything.
// Old versions are dropped last, so a backup that fails costs none.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/slatekv/slatekv/internal/admin/bulk"
	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/admin/clone"
	"github.com/slatekv/slatekv/internal/admin/destroy"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/lineage"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// maxRounds stops a backup that has no checkpoint from chasing compaction for ever.
const maxRounds = 64

var errRival = fmt.Errorf("%w: another backup, or a compactor, is at work there", kv.ErrConflict)

// A Report says what a backup holds, and how much of it had to be sent. It encodes
// as JSON.
type Report struct {
	Seq         kv.Seq `json:"seq"`          // the last write that it holds
	Tables      int    `json:"tables"`       // that it holds, value objects included
	Bytes       int64  `json:"bytes"`        // in those
	Copied      int    `json:"copied"`       // the tables that were not there already
	CopiedBytes int64  `json:"copied_bytes"` // in those
	Version     string `json:"version"`      // the name of the checkpoint that keeps it
	Versions    int    `json:"versions"`     // that the destination now has, with this one
}

// Options configure a backup.
type Options struct {
	bulk.Options
	MemtableSize int64 // for the rows that the source has only in its WAL
	Keep         int   // how many versions stay; zero for as many as before
}

// A job is one attempt at a backup.
type job struct {
	Options
	dst     *engine.Parts
	src     clone.Source
	origin  layout.ID   // tells this source from any other
	aliases []layout.ID // what origin is, or was, under each key

	base            *manifest.State // the destination, once it lists the roles
	copies, attempt layout.Epoch
	names           *build.Namer // of the attempt
	report          Report
}

// Run brings the backup at dst up to src.
func Run(ctx context.Context, dst *engine.Parts, src clone.Source, o Options) (Report, error) {
	if o.Keep < 0 {
		return Report{}, fmt.Errorf("%w: a backup keeps at least 1 version, not %d", kv.ErrInvalid, o.Keep)
	}
	ctx = lineage.Follow(ctx)
	j := &job{Options: o, dst: dst, src: src}
	state, entry, err := src.Load(ctx)
	if err != nil {
		return Report{}, err
	}
	if err := j.takeRoles(ctx, state, entry); err != nil {
		return Report{}, err
	}
	if j.base.Status == manifest.Live {
		if _, err := j.keepPresent(ctx, j.base); err != nil {
			return Report{}, fmt.Errorf("keep the previous backup: %w", err)
		}
	}
	j.names = build.NewNamer(j.base.ID, j.attempt)
	if entry != nil {
		err = j.send(ctx, entry)
	} else {
		err = j.sendCurrent(ctx, state)
	}
	if err != nil {
		return Report{}, err
	}
	if j.report.Version, err = j.keepPresent(ctx, dst.Manifest.Latest()); err != nil {
		return Report{}, fmt.Errorf("the backup is whole, but is not yet listed as a version; repeat it: %w", err)
	}
	if err := j.dropOldVersions(ctx); err != nil {
		return Report{}, fmt.Errorf("the backup is whole, but old versions remain; repeat it: %w", err)
	}
	if _, err := collection.New(dst.Conn, nil).Once(ctx, false); err != nil {
		dst.Monitor.Report("delete the tables of old versions", err)
	}
	return j.report, nil
}

// prepare stores a draft at the destination, unless there is a database.
func (j *job) prepare(ctx context.Context, source *manifest.State) error {
	state, err := j.dst.Find(ctx)
	switch {
	case errors.Is(err, kv.ErrNoDatabase):
		err = j.checkEmpty(ctx)
	case err == nil && state.Status == manifest.Destroyed:
		err = destroy.Unfinished(ctx, j.dst.Conn, state)
	default:
		return err
	}
	if err != nil {
		return err
	}
	draft := manifest.New()
	draft.Status, draft.Settings.KeyID = manifest.Building, source.Settings.KeyID
	draft.Origin = manifest.Origin{Backup: true, Source: j.origin}
	_, err = j.dst.Create(ctx, draft)
	return err
}

func (j *job) checkEmpty(ctx context.Context) error {
	for attrs, err := range j.dst.Store.ListAll(ctx, "") {
		if err != nil {
			return err
		}
		if id, _ := layout.ParseID(strings.TrimPrefix(attrs.Name, "probe-")); attrs.Name != id.Probe() {
			return fmt.Errorf("%w: the destination is not empty: it holds %q", kv.ErrInvalid, attrs.Name)
		}
	}
	return nil
}

// admissible refuses any state but an untouched backup of the source, as of a write
// no later than seq.
func (j *job) admissible(state *manifest.State, seq kv.Seq) error {
	switch {
	case !state.Origin.Backup:
		return fmt.Errorf("%w: the destination holds a database that is no backup, or one that a writer has opened; choose an empty location", kv.ErrInvalid)
	case !slices.Contains(j.aliases, state.Origin.Source):
		return fmt.Errorf("%w: the destination holds a backup of another database or key range; choose an empty location", kv.ErrInvalid)
	case state.Flushed > seq:
		return fmt.Errorf("%w: the backup there is newer than the source, and would lose writes; choose an empty location", kv.ErrInvalid)
	}
	return nil
}

// takeRoles takes the two roles. It takes an earlier attempt's place, and its copies.
func (j *job) takeRoles(ctx context.Context, source *manifest.State, entry *manifest.Checkpoint) error {
	j.origin = j.src.Fingerprint(layout.ID{}, source.ID, source.Settings.KeyID)
	j.aliases = []layout.ID{j.src.Fingerprint(layout.ID{}, source.ID, "")}
	if keys := j.src.Conn.Keyring; keys != nil {
		for key := range keys.Keys {
			j.aliases = append(j.aliases, j.src.Fingerprint(layout.ID{}, source.ID, key))
		}
	}
	if err := j.prepare(ctx, source); err != nil {
		return err
	}
	seq := source.Ceiling
	if entry != nil {
		seq = entry.Seq
	}
	var err error
	j.base, err = j.dst.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		if err := j.admissible(state, seq); err != nil {
			return err
		}
		if was := state.Origin.Source; was != j.origin { // the source has a new key
			state.Compactors = slices.DeleteFunc(state.Compactors, func(r manifest.Role) bool { return r.Pin == was })
			state.Origin.Source = j.origin
		}
		state.Checkpoints = slices.DeleteFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return isVersion(c) && !c.Ready })
		// The roles have no pins, and are told from compactors' by what stands for one.
		state.Compactors = slices.DeleteFunc(state.Compactors, func(r manifest.Role) bool { return r.Pin == state.ID })
		if i := slices.IndexFunc(state.Compactors, func(r manifest.Role) bool { return r.Pin == j.origin }); i >= 0 {
			j.copies = state.Compactors[i].Epoch
		} else {
			j.copies = state.AddCompactor(j.origin, false)
		}
		j.attempt = state.AddCompactor(state.ID, false)
		return nil
	})
	return err
}

// sendCurrent sends a checkpoint of its own, which it keeps alive meanwhile.
func (j *job) sendCurrent(ctx context.Context, source *manifest.State) error {
	src, prefix := j.src.Conn, fmt.Sprintf("backup %s-", j.base.ID)
	for _, earlier := range source.Checkpoints {
		if strings.HasPrefix(earlier.Name, prefix) { // of an attempt that this one has fenced
			checkpoint.Drop(ctx, src, earlier.ID)
		}
	}
	entry, err := checkpoint.Create(ctx, src, fmt.Sprint(prefix, j.attempt), checkpoint.Provisional)
	if errors.Is(err, objstore.ErrDenied) || errors.Is(err, objstore.ErrFull) || errors.Is(err, manifest.ErrOldFormat) {
		return j.sendWithoutCheckpoint(ctx)
	} else if err != nil {
		return src.Name("checkpoint", err)
	}
	defer checkpoint.Drop(ctx, src, entry.ID)
	defer checkpoint.Renew(ctx, src, entry)()
	if err := j.send(ctx, &entry); !errors.Is(err, kv.ErrExpired) {
		return err
	}
	return j.sendWithoutCheckpoint(ctx) // the source has refused the renewals
}

// sendWithoutCheckpoint sends the present without writing to the source. Whenever GC takes something
// first, it starts again from a later state, and sends only the tables that are new.
func (j *job) sendWithoutCheckpoint(ctx context.Context) (err error) {
	src := j.src.Conn
	for range maxRounds {
		var frozen *manifest.State
		if frozen, err = checkpoint.ReadCurrent(ctx, src); err != nil {
			err = src.Name("read", err)
		} else {
			err = checkpoint.ExplainMissing(ctx, src, j.sendState(ctx, frozen))
		}
		if !errors.Is(err, checkpoint.ErrCollected) {
			break
		}
	}
	return err
}

// send makes the backup hold what a checkpoint keeps.
func (j *job) send(ctx context.Context, entry *manifest.Checkpoint) error {
	src := j.src.Conn
	frozen, err := checkpoint.Read(ctx, src, entry)
	if err != nil {
		return src.Name("read", err)
	}
	return checkpoint.Explain(ctx, src, entry, j.sendState(ctx, frozen))
}

// sendState makes the backup hold the rows of frozen, whose streams have all ended.
func (j *job) sendState(ctx context.Context, frozen *manifest.State) error {
	src := j.src.Conn
	j.report = Report{}
	if err := src.Attach(ctx, frozen); err != nil {
		return src.Name("read", err)
	}
	if err := clone.Prepare(ctx, j.dst, j.base, frozen.Settings); err != nil {
		return err
	}
	if err := clone.CopyModule(ctx, j.dst.Conn, src, frozen); err != nil {
		return err
	}
	target := clone.Target{Parts: j.dst, Namer: j.names, MemtableSize: j.MemtableSize}
	image, err := target.Image(ctx, src, frozen, j.src.Keys)
	if err == nil {
		err = j.copyTables(ctx, image)
	}
	if err != nil {
		return err
	}
	image.Settings.WALStore, j.report.Seq = "", image.Flushed
	return j.swap(ctx, image)
}

// swap publishes image, all of whose tables are at the destination.
func (j *job) swap(ctx context.Context, image *manifest.State) error {
	_, err := j.dst.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		hasRoles, listed := state.Role(j.attempt) != nil && state.Role(j.copies) != nil, state.Listed()
		missing := slices.DeleteFunc(slices.Collect(image.Objects()), func(t *manifest.TableMeta) bool {
			return listed[t.ID] || hasRoles && (t.ID.Epoch == j.attempt || t.ID.Epoch == j.copies)
		})
		if !hasRoles && len(missing) == 0 && state.Status == manifest.Live && state.Flushed == image.Flushed {
			return manifest.ErrUnchanged // the reply to this commit was lost
		}
		if err := j.admissible(state, image.Flushed); err != nil {
			return err
		} else if !hasRoles || len(missing) > 0 {
			return errRival
		}
		state.RemoveCompactor(j.attempt)
		state.RemoveCompactor(j.copies)
		state.Become(image)
		state.Origin.Keep = cmp.Or(j.Keep, state.Origin.Keep)
		return nil
	})
	return err
}
