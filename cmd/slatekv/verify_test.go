//go:build unix

package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
)

func TestVerifyPrintsTheKeyOfARowThatCannotBeMerged(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	d, err := db.Open(ctx, dir, &db.Options{MergeOperator: db.Int64Add()})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(d.Put(ctx, []byte("visits"), []byte("7")), d.Merge(ctx, []byte("visits"), db.EncodeInt64(1)), d.Close(ctx)); err != nil {
		t.Fatal(err)
	}
	if report := start(t, "verify", dir).expect(2); !strings.Contains(report, "key visits: ") || !strings.Contains(report, "a put or a delete mends") {
		t.Fatal(report)
	}
	start(t, "export", dir).expect(2, "key visits: ")
	run(t, "delete", dir, "visits")
	run(t, "verify", dir)
}
