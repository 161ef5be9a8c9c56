package wasm_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/wasm"
	"github.com/slatekv/slatekv/wasm/example"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// deposit merges 1, 2 and 3 into each key, in a table apiece.
func deposit(t *testing.T, url string, op db.MergeOperator, keys ...string) {
	t.Helper()
	ctx := t.Context()
	d, err := db.Open(ctx, url, &db.Options{MergeOperator: op, NoUpkeep: true})
	check(t, err)
	for amount := range int64(3) {
		var b db.Batch
		for _, key := range keys {
			b.Merge([]byte(key), db.EncodeInt64(amount+1))
		}
		_, err := d.Write(ctx, &b, nil)
		check(t, errors.Join(err, d.Flush(ctx)))
	}
	check(t, d.Close(ctx))
}

func balance(t *testing.T, url, key string, o *db.Options) (int64, error) {
	t.Helper()
	r, err := db.OpenReader(t.Context(), url, o)
	check(t, err)
	defer r.Close(t.Context())
	value, err := r.Get(t.Context(), []byte(key))
	if err != nil {
		return 0, err
	}
	return db.DecodeInt64(value)
}

// A lastPart takes the example's name, to show how many parts are stored.
type lastPart struct{}

func (lastPart) Name() string { return example.Name }
func (lastPart) Merge(dst, _ []byte, parts [][]byte) ([]byte, error) {
	return append(dst, parts[len(parts)-1]...), nil
}

func TestAStockCompactorAndReaderRunTheStoredModule(t *testing.T) {
	url := t.TempDir()
	deposit(t, url, load(t, example.Module(), nil), "account")
	if got, err := balance(t, url, "account", nil); got != 6 {
		t.Errorf("a reader with no options got %d, %v", got, err)
	}
	unmerged := &db.Options{MergeOperator: lastPart{}}
	if got, err := balance(t, url, "account", unmerged); got != 3 {
		t.Errorf("before compaction the last part is %d, %v", got, err)
	}
	_, err := compactor.RunOnce(t.Context(), url, &compactor.Options{Full: true})
	check(t, err)
	if got, err := balance(t, url, "account", unmerged); got != 6 {
		t.Errorf("after compaction the last part is %d, %v", got, err)
	}
}

func TestAnotherOperatorIsRefusedByName(t *testing.T) {
	url := t.TempDir()
	deposit(t, url, load(t, example.Module(), nil), "account")
	renamed, err := wasm.New(t.Context(), "renamed", example.Module(), nil)
	check(t, err)
	defer renamed.Close()
	for _, other := range []db.MergeOperator{renamed, db.Append()} {
		_, err := db.Open(t.Context(), url, &db.Options{MergeOperator: other})
		wantError(t, err, fmt.Sprintf("%q, not %q", example.Name, other.Name()))
	}
}

func TestAFailingModuleLosesNoOperand(t *testing.T) {
	url, keys := t.TempDir(), []string{trap, stray, refuse}
	deposit(t, url, load(t, module(t, "moods"), nil), keys...)
	_, err := compactor.RunOnce(t.Context(), url, &compactor.Options{Full: true})
	check(t, err)
	for _, key := range keys {
		_, err := balance(t, url, key, nil)
		wantError(t, err, example.Name)
	}

	deposit(t, url, load(t, example.Module(), nil), "other") // mended code, under the same name
	for _, key := range keys {
		if got, err := balance(t, url, key, nil); got != 6 {
			t.Errorf("%s: got %d, %v", key, got, err)
		}
	}
}

func TestCheckKeepsABadOperandOutOfTheDatabase(t *testing.T) {
	ctx := t.Context()
	d, err := db.Open(ctx, t.TempDir(), &db.Options{MergeOperator: load(t, example.Module(), nil)})
	check(t, err)
	defer d.Close(ctx)
	wantError(t, d.Merge(ctx, []byte("account"), []byte("ten")), "check refused 3 bytes")
	if _, err := d.Get(ctx, []byte("account")); !errors.Is(err, db.ErrNotFound) {
		t.Error(err)
	}
}
