package db_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// useKeys gives later processes these keys, of which the first is current.
func useKeys(w *World, ids ...db.KeyID) {
	w.Base.Keyring = &db.Keyring{Current: ids[0], Keys: map[db.KeyID][]byte{}}
	for _, id := range ids {
		w.Base.Keyring.Keys[id] = bytes.Repeat([]byte(id[:1]), 32)
	}
}

func compactFully(w *World, name string) error {
	_, err := compactor.RunOnce(w.Ctx, w.URLOf(name), &compactor.Options{Full: true, Keyring: w.Base.Keyring, Stores: w.Base.Stores})
	return err
}

// needs checks what Describe, with no key, says of each key.
func needs(w *World, name string, want ...string) {
	w.Helper()
	info, err := db.Describe(w.Ctx, w.URLOf(name), w.Keyless())
	w.OK(err)
	var got []string
	for _, key := range info.Encryption {
		line := string(key.ID) + ":"
		for i, used := range []bool{key.Bytes > 0, key.UnflushedWAL, key.RetainedWAL, len(key.Checkpoints) > 0} {
			if used {
				line += " " + []string{"tables", "unflushed", "retained", fmt.Sprint(key.Checkpoints)}[i]
			}
		}
		got = append(got, line+info.EncryptionError)
	}
	w.SameList(got, want...)
}

func TestDescribeShowsWhenAKeyCanGo(t *testing.T) {
	Story(t, func(w *World) {
		w.Base.Retention = time.Hour
		d := w.OpenDB("p")
		w.Flushed(d, "a=1")
		w.OK(d.Close(w.Ctx))
		useKeys(w, "old")
		d = w.OpenDB("p")
		w.Put(d, "b=1")
		w.OK(d.Release(w.Ctx))
		w.Checkpoint("p", "c")
		needs(w, "p", "old: unflushed [c]", ": tables retained [c]")

		useKeys(w, "new", "old")
		d = w.OpenDB("p")
		churn(w, "p", d)
		needs(w, "p", "new: tables", ": retained [c]", "old: retained [c]")
		time.Sleep(2 * time.Hour)
		w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("p"), "c", w.Keyless()))
		w.Named("p").Collect()
		needs(w, "p", "new: tables")
		useKeys(w, "new")
		w.HoldsAt("p", "a=1", "b=1")
	})
}

func TestFullCompactionNeverSucceedsWithRowsUnderAnOldKey(t *testing.T) {
	Story(t, func(w *World) {
		useKeys(w, "old")
		d := w.OpenDB("p")
		w.Flushed(d, "a=1")
		w.Put(d, "b=1")
		w.OK(d.Release(w.Ctx))
		useKeys(w, "new", "old")
		w.Fails(compactFully(w, "p"), db.ErrInvalid, "open its writer with the new key")

		o, faulty := w.Faulty(0)
		w.OpenDBWith("p", o)
		faulty.Kill()
		if w.Describe("p").Flushed < 2 {
			w.Fails(compactFully(w, "p"), db.ErrConflict, `under key "old"`)
		}
		w.OK(w.OpenDB("p").Close(w.Ctx))
		w.OK(compactFully(w, "p"))
		useKeys(w, "new")
		w.HoldsAt("p", "a=1", "b=1")
	})
}

func TestBackupAfterARotationNeedsOnlyTheNewKey(t *testing.T) {
	Story(t, func(w *World) {
		useKeys(w, "old")
		d := w.OpenDB("p")
		w.Flushed(d, "a=1", "z=1")
		backup(w, "early", w.Source("p", ""))
		late := backup(w, "late", w.Source("p", ""))
		backup(w, "part", w.Part("p", "", "m"))
		w.OK(d.Close(w.Ctx))
		useKeys(w, "new", "old")
		churn(w, "p", w.OpenDB("p"))
		backupKeeping(w, "early", 1)
		w.OK(Failure(db.Backup(w.Ctx, w.URLOf("part"), w.Part("p", "", "m"), &db.AdminOptions{Options: w.Base, KeepVersions: 1})))

		useKeys(w, "new")
		w.HoldsAt("early", "a=1", "z=1")
		w.HoldsAt("part", "a=1")
		needs(w, "late", "old: tables ["+late.Version+"]")
		w.HoldsAt("late@"+backup(w, "late", w.Source("p", "")).Version, "a=1", "z=1")
		useKeys(w, "new", "old")
		w.HoldsAt("late@"+late.Version, "a=1", "z=1")
		backupKeeping(w, "late", 1)
		needs(w, "late", "new: tables "+fmt.Sprint(checkpointNames(w, "late")))
	})
}
