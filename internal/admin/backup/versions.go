package backup

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
)

// defaultKeep is how many versions stay in a backup that was never given a number.
const defaultKeep = 7

// A version is a checkpoint of the backup with a name of this form. The random ending
// keeps rival backups from replacing each other's, and sets it apart from a user's names.
var versionName = regexp.MustCompile(`^backup-\d{8}T\d{6}Z-[0-9a-f]{4}$`)

func isVersion(c manifest.Checkpoint) bool { return versionName.MatchString(c.Name) }

// versions returns those of state that can be opened, newest first.
func (j *job) versions(state *manifest.State) []manifest.Checkpoint {
	list := slices.DeleteFunc(checkpoint.List(j.dst.Conn, state), func(c manifest.Checkpoint) bool { return !isVersion(c) })
	slices.Reverse(list)
	return list
}

// keepPresent returns the name of a version that holds the rows of state, which is the
// destination's latest. It makes one unless the newest has the very same tables.
func (j *job) keepPresent(ctx context.Context, state *manifest.State) (string, error) {
	present := manifest.Checkpoint{Version: state.Version, Flushed: state.Flushed}
	if list := j.versions(state); len(list) > 0 && sameTables(state, list[0], present) {
		return list[0].Name, nil
	}
	name := newVersionName(state, checkpoint.Now(j.dst.Conn).Std())
	_, err := checkpoint.Create(ctx, j.dst.Conn, name, 0)
	return name, err
}

// newVersionName returns a name that no checkpoint of state has.
func newVersionName(state *manifest.State, now time.Time) string {
	for {
		name := fmt.Sprintf("backup-%s-%04x", now.UTC().Format("20060102T150405Z"), rand.N(1<<16))
		if !slices.ContainsFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return c.Name == name }) {
			return name
		}
	}
}

// sameTables reports whether two moments that state keeps have the same last write and
// the same objects. The last write alone would not do: a filter or a repair changes rows
// without one.
func sameTables(state *manifest.State, a, b manifest.Checkpoint) bool {
	differs := func(added, removed layout.Version) bool {
		return (added <= a.Version && a.Version < removed) != (added <= b.Version && b.Version < removed)
	}
	for t := range state.Objects() {
		if differs(t.Added, state.Version+1) {
			return false
		}
	}
	return a.Flushed == b.Flushed && !slices.ContainsFunc(state.Retired, func(r manifest.Retired) bool { return differs(r.Added, r.Removed) })
}

// dropOldVersions lets GC have all but the newest versions. Rivals may each have made a
// version of one moment, and those count as one.
func (j *job) dropOldVersions(ctx context.Context) error {
	_, err := j.dst.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		if !state.Origin.Backup { // a writer has opened it, and it is no longer ours to change
			return manifest.ErrUnchanged
		}
		list, distinct := j.versions(state), 0
		keep, old := cmp.Or(max(state.Origin.Keep, 0), defaultKeep), map[layout.ID]bool{}
		for i, c := range list {
			if i == 0 || !sameTables(state, list[i-1], c) {
				distinct++
			}
			if distinct > keep {
				old[c.ID] = true
			}
		}
		j.report.Versions = len(list) - len(old)
		if len(old) == 0 {
			return manifest.ErrUnchanged
		}
		state.Checkpoints = slices.DeleteFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return old[c.ID] })
		return nil
	})
	return err
}
