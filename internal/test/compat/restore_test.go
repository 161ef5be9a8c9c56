package compat

import (
	"errors"
	"testing"

	"github.com/slatekv/slatekv/db"
)

func TestBackupOfTheFirstReleaseIssuesNoNumberOfItsSource(t *testing.T) {
	load(t, "testdata/v1")
	ctx := t.Context()
	source, restored := must(db.Open(ctx, root+"plain", nil)), must(db.Open(ctx, root+"plain-backup", nil))
	check(t, source.Put(ctx, []byte("k"), nil))
	check(t, restored.Put(ctx, []byte("k"), nil))
	if err := restored.WaitDurable(ctx, source.Stats().Durable); !errors.Is(err, db.ErrLost) {
		t.Errorf("got %v", err)
	}
	check(t, errors.Join(source.Close(ctx), restored.Close(ctx)))
}
