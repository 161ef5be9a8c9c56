package db_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func add(w *World, d *db.DB, keys ...string) {
	w.Helper()
	var b db.Batch
	for _, key := range keys {
		b.Merge([]byte(key), db.EncodeInt64(1))
	}
	_, err := d.Write(w.Ctx, &b, nil)
	w.OK(err)
}

// unmergeable returns the keys that Verify blames in the database p, or in a checkpoint of it.
func unmergeable(w *World, checkpoint string) (keys []string) {
	w.Helper()
	var report db.VerifyReport
	var err error
	if checkpoint == "" {
		report, err = db.Verify(w.Ctx, w.URLOf("p"), w.Admin())
	} else {
		report, err = db.VerifyCheckpoint(w.Ctx, w.URLOf("p"), checkpoint, w.Admin())
	}
	if _, typed := errors.AsType[*db.KeyError](err); !typed || strings.Contains(err.Error(), "secret") {
		w.Fatalf("got %v", err)
	}
	for _, row := range report.Unmergeable {
		keys = append(keys, string(row.Key))
	}
	return keys
}

func TestVerifyFindsRowsThatCannotBeMerged(t *testing.T) {
	inEverySetup(t, func(w *World) {
		o := w.Options()
		o.MergeOperator = db.Int64Add()
		d := w.OpenDBWith("p", o)
		w.Flushed(d, "secret1=7", "secret2=7", "secret3=7", "text=7")
		add(w, d, "good", "secret1", "secret2")
		w.OK(d.Flush(w.Ctx))
		w.Checkpoint("p", "c")
		w.Put(d, "secret2=mended", "secret4=7")
		add(w, d, "secret3", "secret4", "zgood")

		w.SameList(unmergeable(w, ""), "secret1", "secret3", "secret4")
		w.SameList(unmergeable(w, "c"), "secret1", "secret2")
		w.Put(d, "secret1=mended", "secret3=mended")
		w.OK(d.Delete(w.Ctx, []byte("secret4")))
		_, err := db.Verify(w.Ctx, w.URLOf("p"), w.Admin())
		w.OK(err)
	})
}

func TestVerifyListsOnlySoManyUnmergeableRows(t *testing.T) {
	Story(t, func(w *World) {
		w.Base.MergeOperator = db.Int64Add()
		d := w.OpenDB("p")
		var b db.Batch
		for i := range 1100 {
			b.Put(fmt.Append(nil, i), []byte("7"))
			b.Merge(fmt.Append(nil, i), db.EncodeInt64(1))
		}
		_, err := d.Write(w.Ctx, &b, nil)
		w.OK(err)
		if keys := unmergeable(w, ""); len(keys) != 1000 {
			w.Fatalf("got %d", len(keys))
		}
	})
}

func TestOverlapOfAUnionGivesItsKeyOnlyInAField(t *testing.T) {
	Story(t, func(w *World) {
		w.Put(w.OpenDB("p"), "secret=1")
		w.Put(w.OpenDB("q"), "secret=2")
		err := db.Union(w.Ctx, w.URLOf("u"), []db.Source{w.Source("p", ""), w.Source("q", "")}, w.Options())
		w.Fails(err, db.ErrInvalid, "overlap")
		if at, typed := errors.AsType[*db.KeyError](err); !typed || string(at.Key) != "secret" || strings.Contains(err.Error(), "secret") {
			w.Fatalf("got %v", err)
		}
	})
}
