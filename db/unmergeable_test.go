package db_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
)

func (e *estate) add(d *db.DB, keys ...string) {
	e.Helper()
	var b db.Batch
	for _, key := range keys {
		b.Merge([]byte(key), db.EncodeInt64(1))
	}
	_, err := d.Write(e.ctx, &b, nil)
	e.ok(err)
}

func (e *estate) unmergeable(report db.VerifyReport, err error) (keys []string) {
	e.Helper()
	if _, typed := errors.AsType[*db.KeyError](err); !typed || strings.Contains(err.Error(), "secret") {
		e.Fatalf("got %v", err)
	}
	for _, row := range report.Unmergeable {
		keys = append(keys, string(row.Key))
	}
	return keys
}

func TestVerifyFindsRowsThatCannotBeMerged(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		o := e.options()
		o.MergeOperator = db.Int64Add()
		d := e.openWith("p", o)
		e.flushed(d, "secret1=7", "secret2=7", "secret3=7", "text=7")
		e.add(d, "good", "secret1", "secret2")
		e.ok(d.Flush(e.ctx))
		e.checkpoint("p", "c")
		e.put(d, "secret2=mended", "secret4=7")
		e.add(d, "secret3", "secret4", "zgood")

		e.same(e.unmergeable(db.Verify(e.ctx, e.url("p"), e.admin())), "secret1", "secret3", "secret4")
		e.same(e.unmergeable(db.VerifyCheckpoint(e.ctx, e.url("p"), "c", e.admin())), "secret1", "secret2")
		e.put(d, "secret1=mended", "secret3=mended")
		e.ok(d.Delete(e.ctx, []byte("secret4")))
		_, err := db.Verify(e.ctx, e.url("p"), e.admin())
		e.ok(err)
	})
}

func TestVerifyListsOnlySoManyUnmergeableRows(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.base.MergeOperator = db.Int64Add()
		d := e.open("p")
		var b db.Batch
		for i := range 1100 {
			b.Put(fmt.Append(nil, i), []byte("7"))
			b.Merge(fmt.Append(nil, i), db.EncodeInt64(1))
		}
		_, err := d.Write(e.ctx, &b, nil)
		e.ok(err)
		if keys := e.unmergeable(db.Verify(e.ctx, e.url("p"), e.admin())); len(keys) != 1000 {
			e.Fatalf("got %d", len(keys))
		}
	})
}

func TestOverlapOfAUnionGivesItsKeyOnlyInAField(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.put(e.open("p"), "secret=1")
		e.put(e.open("q"), "secret=2")
		err := db.Union(e.ctx, e.url("u"), []db.Source{e.source("p", ""), e.source("q", "")}, e.options())
		e.fails(err, db.ErrInvalid, "overlap")
		if at, typed := errors.AsType[*db.KeyError](err); !typed || string(at.Key) != "secret" || strings.Contains(err.Error(), "secret") {
			e.Fatalf("got %v", err)
		}
	})
}
