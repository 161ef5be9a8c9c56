package objstore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/slatekv/slatekv/objstore"
)

// smallDisk mounts a file system of 1 MiB and 32 files, if this process may.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m,nr_inodes=32"); err != nil {
		t.Skipf("cannot mount a small disk: %v", err)
	}
	t.Cleanup(func() { wantError(t, syscall.Unmount(dir, syscall.MNT_DETACH), nil, "") })
	return dir
}

// useUpInodes leaves no room even for an empty folder.
func useUpInodes(dir string) {
	for i := range 32 {
		_ = os.WriteFile(filepath.Join(dir, fmt.Sprint("other", i)), nil, 0o600) // the last ones fail
	}
}

func wantReadable(t *testing.T, s objstore.Store, name string) {
	t.Helper()
	must(s.Get(t.Context(), name, ""))
	wantError(t, s.ReadAt(t.Context(), name, make([]byte, 1), 0), nil, "")
	if len(must(s.List(t.Context(), name, "")).Objects) != 1 || !objstore.Vacant(s, name) {
		t.Errorf("%s is not listed, or not vacant", name)
	}
}

func TestAFullFolderCanBeReadAndEmptied(t *testing.T) {
	dir := smallDisk(t)
	s := open(t, dir)
	must(s.Put(t.Context(), "a/b", make([]byte, 600<<10), absent))
	must(objstore.Occupy(s, "a/b"))()
	if free, known := objstore.Room(s); !known || free != 424<<10 {
		t.Errorf("room for %d bytes, known: %v", free, known)
	}
	_, err := s.Put(t.Context(), "a/c", make([]byte, 600<<10), absent)
	wantError(t, err, objstore.ErrFull, "no space")

	useUpInodes(dir)
	_, err = objstore.Occupy(s, "a/d")
	wantError(t, err, objstore.ErrFull, "")
	wantReadable(t, s, "a/b")
	wantError(t, s.Delete(t.Context(), []string{"a/b"}), nil, "")
	must(s.Put(t.Context(), "a/c", make([]byte, 600<<10), absent))
}

func TestADeleteOnAFullDiskIsNotUndoneByAFrozenSwap(t *testing.T) {
	dir := smallDisk(t)
	s := open(t, dir)
	must(s.Put(t.Context(), "a", []byte("old"), absent))
	thaw := objstore.FreezeInTurn(t, dir, "new")
	useUpInodes(dir)
	wantError(t, s.Delete(t.Context(), []string{"a"}), nil, "")
	wantError(t, thaw(filepath.Join(dir, "a")), os.ErrNotExist, "")
}

func TestAReadOnlyFolderCanBeRead(t *testing.T) {
	dir := smallDisk(t)
	s := open(t, dir)
	must(s.Put(t.Context(), "a/b", []byte("x"), absent))
	must(objstore.Occupy(s, "a/b"))()
	wantError(t, syscall.Mount("", dir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""), nil, "")
	wantReadable(t, s, "a/b")
	_, err := s.Put(t.Context(), "a/c", nil, absent)
	wantError(t, err, objstore.ErrDenied, "read-only")
	_, err = objstore.Occupy(s, "a/c")
	wantError(t, err, objstore.ErrDenied, "read-only")
	wantError(t, s.Delete(t.Context(), []string{"a/b"}), objstore.ErrDenied, "read-only")
}
