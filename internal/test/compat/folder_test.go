package compat

import (
	"os"
	"testing"

	"github.com/slatekv/slatekv/db"
)

// folderRows returns the first n rows that the folder's writers put, one at a time.
func folderRows(n int) map[string]string {
	want := map[string]string{}
	for i := range n {
		want[string(rowKey(i))] = rowValue(i)
	}
	return want
}

// writeFolder leaves in dir the files of a folder whose first writer closed, whose second was
// replaced, and whose third has not flushed.
func writeFolder(t *testing.T, dir string) {
	ctx, live := t.Context(), t.TempDir()
	for writer := range 3 {
		d := must(db.Open(ctx, live, &db.Options{NoUpkeep: true, Retention: forAges}))
		defer d.Close(ctx)
		check(t, d.Flush(ctx)) // what it has recovered, so that no commit runs while the files are copied
		for i := 3 * writer; i < 3*writer+3; i++ {
			check(t, d.Put(ctx, rowKey(i), []byte(rowValue(i))))
			if i == 3 {
				must(d.Checkpoint(ctx, "four rows", 0))
			}
		}
		if writer == 0 {
			check(t, d.Close(ctx))
		}
	}
	check(t, os.CopyFS(dir, os.DirFS(live)))
}

func TestFolderOfEveryReleaseOpensWhole(t *testing.T) {
	since(t, 2, func(t *testing.T, dir string) {
		folder := t.TempDir()
		check(t, os.CopyFS(folder, os.DirFS(dir+"/folder")))
		past := must(db.OpenAt(t.Context(), folder, db.AtSeq(5), nil))
		expect(t, past, folderRows(5))
		check(t, past.Close(t.Context()))
		past = must(db.OpenCheckpoint(t.Context(), folder, "four rows", nil))
		expect(t, past, folderRows(4))
		check(t, past.Close(t.Context()))
		exercise(t, folder, &db.Options{MustExist: true}, folderRows(9))
	})
}
