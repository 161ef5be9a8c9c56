package db_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
)

// useKeys gives later processes these keys, of which the first is current.
func (e *estate) useKeys(ids ...db.KeyID) {
	e.base.Keyring = &db.Keyring{Current: ids[0], Keys: map[db.KeyID][]byte{}}
	for _, id := range ids {
		e.base.Keyring.Keys[id] = bytes.Repeat([]byte(id[:1]), 32)
	}
}

func (e *estate) compactFully(name string) error {
	_, err := compactor.RunOnce(e.ctx, e.url(name), &compactor.Options{Full: true, Keyring: e.base.Keyring, Stores: e.base.Stores})
	return err
}

// needs checks what Describe, with no key, says of each key.
func (e *estate) needs(name string, want ...string) {
	e.Helper()
	info, err := db.Describe(e.ctx, e.url(name), e.keyless())
	e.ok(err)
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
	e.same(got, want...)
}

func TestDescribeShowsWhenAKeyCanGo(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.base.Retention = time.Hour
		d := e.open("p")
		e.flushed(d, "a=1")
		e.ok(d.Close(e.ctx))
		e.useKeys("old")
		d = e.open("p")
		e.put(d, "b=1")
		e.ok(d.Release(e.ctx))
		e.checkpoint("p", "c")
		e.needs("p", "old: unflushed [c]", ": tables retained [c]")

		e.useKeys("new", "old")
		d = e.open("p")
		e.churn("p", d)
		e.needs("p", "new: tables", ": retained [c]", "old: retained [c]")
		time.Sleep(2 * time.Hour)
		e.ok(db.DeleteCheckpoint(e.ctx, e.url("p"), "c", e.keyless()))
		e.collect("p")
		e.needs("p", "new: tables")
		e.useKeys("new")
		e.holds("p", "a=1", "b=1")
	})
}

func TestFullCompactionNeverSucceedsWithRowsUnderAnOldKey(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.useKeys("old")
		d := e.open("p")
		e.flushed(d, "a=1")
		e.put(d, "b=1")
		e.ok(d.Release(e.ctx))
		e.useKeys("new", "old")
		e.fails(e.compactFully("p"), db.ErrInvalid, "open its writer with the new key")

		o, faulty := e.process(0)
		e.openWith("p", o)
		faulty.Kill()
		if e.describe("p").Flushed < 2 {
			e.fails(e.compactFully("p"), db.ErrConflict, `under key "old"`)
		}
		e.ok(e.open("p").Close(e.ctx))
		e.ok(e.compactFully("p"))
		e.useKeys("new")
		e.holds("p", "a=1", "b=1")
	})
}

func TestBackupAfterARotationNeedsOnlyTheNewKey(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.useKeys("old")
		d := e.open("p")
		e.flushed(d, "a=1", "z=1")
		e.backup("early", e.source("p", ""))
		e.backup("late", e.source("p", ""))
		e.backup("part", e.part("p", "", "m"))
		e.ok(d.Close(e.ctx))
		e.useKeys("new", "old")
		e.churn("p", e.open("p"))
		e.backup("early", e.source("p", ""))
		e.backup("part", e.part("p", "", "m"))

		e.useKeys("new")
		e.holds("early", "a=1", "z=1")
		e.holds("part", "a=1")
		e.needs("late", "old: tables")
		e.backup("late", e.source("p", ""))
		e.holds("late", "a=1", "z=1")
	})
}
