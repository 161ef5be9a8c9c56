// Package compat checks that what each release stored still opens, whole.
//
// The databases in testdata are never regenerated, and what is expected of them never
// changes. A new format version adds a folder, written by TestWriteNewSamples.
package compat

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/objstore"
	_ "github.com/slatekv/slatekv/wasm"
)

// root is where the samples were made, and so where clones look for their parents.
const root = "mem://samples/"

var (
	farFuture = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)
	keyring   = &db.Keyring{Current: "new", Keys: map[db.KeyID][]byte{"old": bytes.Repeat([]byte{1}, 32), "new": bytes.Repeat([]byte{2}, 32)}}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rowKey(i int) []byte   { return fmt.Appendf(nil, "row/%04d", i) }
func rowValue(i int) string { return strings.Repeat(fmt.Sprint("value ", i, " "), 10) }

// rows returns a sample's content at its checkpoint or, if final, at its end.
func rows(final bool) map[string]string {
	want := map[string]string{"empty": "", "lasting": "until 2200", "log": "abcd", "sum": "xy", "ingested": "in bulk", "z/first in the WAL": "1"}
	for i := range 300 {
		if i != 7 && (i < 100 || i >= 150) && (!final || i < 280) {
			want[string(rowKey(i))] = rowValue(i)
		}
	}
	if final {
		want["log"], want["z/last in the WAL"] = "abcde", "2"
		delete(want, "empty")
	}
	return want
}

func expect(t *testing.T, r db.Readable, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for row, err := range r.Scan(t.Context(), db.Range{}, nil) {
		check(t, err)
		got[string(row.Key)] = string(row.Value)
		if (string(row.Key) == "lasting") != row.Expires.Equal(farFuture) {
			t.Errorf("%s expires at %v", row.Key, row.Expires)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("a scan finds %q\nwant %q", got, want)
	}
	for key, value := range want {
		if got, err := r.Get(t.Context(), []byte(key)); err != nil || string(got) != value {
			t.Errorf("Get(%s) = %q, %v", key, got, err)
		}
	}
}

// samples returns the store at root, which it empties when the test ends.
func samples(t *testing.T) *objstore.Client {
	store := objstore.NewClient(must(objstore.Open(t.Context(), root)), objstore.ClientOptions{})
	t.Cleanup(func() {
		for object, err := range store.ListAll(context.Background(), "") {
			check(t, err)
			check(t, store.Delete(context.Background(), []string{object.Name}))
		}
	})
	return store
}

func load(t *testing.T, dir string) {
	store, files := samples(t), os.DirFS(dir)
	check(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "folder" { // whose files are not all objects
			return fs.SkipDir
		} else if err == nil && !entry.IsDir() {
			_, err = store.Put(t.Context(), name, must(fs.ReadFile(files, name)), objstore.Condition{})
		}
		return err
	}))
}

// exercise reads a database by every route, and again after rewriting it.
func exercise(t *testing.T, url string, o *db.Options, want map[string]string) {
	ctx := t.Context()
	must(db.Verify(ctx, url, &db.AdminOptions{Options: *o}))
	r := must(db.OpenReader(ctx, url, o))
	expect(t, r, want)
	check(t, r.Close(ctx))
	d := must(db.Open(ctx, url, o))
	expect(t, d, want)
	check(t, d.Compact(ctx, &db.CompactOptions{Full: true}))
	expect(t, d, want)
	check(t, d.Close(ctx))
}

// since runs a test on the samples of each format, from the given one to the present.
func since(t *testing.T, first int, test func(t *testing.T, dir string)) {
	for format := first; format <= frame.Format; format++ {
		t.Run(fmt.Sprint("v", format), func(t *testing.T) { test(t, fmt.Sprint("testdata/v", format)) })
	}
}

func TestEveryReleasedFormatOpensWhole(t *testing.T) {
	since(t, 1, func(t *testing.T, dir string) {
		load(t, dir)
		for name, o := range map[string]*db.Options{"plain": {MustExist: true}, "encrypted": {MustExist: true, Keyring: keyring}} {
			r := must(db.OpenCheckpoint(t.Context(), root+name, "middle", o))
			expect(t, r, rows(false))
			check(t, r.Close(t.Context()))
			exercise(t, root+name+"-backup", o, rows(false))
			exercise(t, root+name, o, rows(true))
			split := rows(false)
			maps.DeleteFunc(split, func(key, _ string) bool { return key < "row/0050" })
			exercise(t, root+name+"-clone", o, split)
		}
		exercise(t, root+"wasm", &db.Options{MustExist: true}, map[string]string{"n": string(db.EncodeInt64(6))})

		folder := t.TempDir()
		check(t, os.CopyFS(folder, os.DirFS(filepath.Join(dir, "plain"))))
		exercise(t, folder, &db.Options{MustExist: true}, rows(true))
	})
}
