package objstore

import (
	"os"
	"testing"
)

// The limits of a folder's cache of open files.
const (
	MaxOpenFiles = maxOpenFiles
	KeepOpen     = keepOpen
)

// FilesOpen returns how many files all folder stores keep open.
func FilesOpen() int64 { return filesOpen.Load() }

// OnSync calls f before each fsync of the test, which fails if f does.
func OnSync(t *testing.T, f func(path string) error) {
	t.Cleanup(func() { fsync, syncData = (*os.File).Sync, fdatasync })
	fsync = func(file *os.File) error { return f(file.Name()) }
	syncData = fsync
}

// FreezeInTurn acts as a process that stops just before it renames content into
// place, and returns its next step.
func FreezeInTurn(t *testing.T, dir, content string) (thaw func(path string) error) {
	turn, err := (&folder{root: dir}).takeTurn(t.Context(), dir)
	if err == nil {
		err = os.WriteFile(turn.path("new"), []byte(content), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return func(path string) error { return os.Rename(turn.path("new"), path) }
}
