package contract

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
)

// Two users that need not exist, and a group of both.
const service, colleague, staff = 54321, 54322, 54323

// as runs f with the rights of a user. The change holds for the whole process,
// so the test must not be parallel.
func as(w *World, user int, f func()) {
	w.OK(syscall.Setegid(staff))
	w.OK(syscall.Seteuid(user))
	defer func() {
		w.OK(syscall.Seteuid(0))
		w.OK(syscall.Setegid(0))
	}()
	f()
}

// serviceHome returns a world whose database lies in a folder of the service's.
func serviceHome(t *testing.T) (w *World, home string) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	home = t.TempDir()
	if err := os.Chown(home, service, staff); err != nil {
		t.Skipf("there are no other users: %v", err)
	}
	w = &World{TB: t, Ctx: t.Context(), URL: filepath.Join(home, "db")}
	w.OK(os.Chmod(filepath.Dir(home), 0o755))
	return w, home
}

// serve opens the database, adds a row, checks all that were added so far, and closes it.
func serve(w *World, o db.Options, want Rows) {
	w.Helper()
	o.Logger = Quiet
	d, err := db.Open(w.Ctx, w.URL, &o)
	w.OK(err)
	defer func() { w.OK(d.Close(w.Ctx)) }()
	k := Key(len(want))
	want[k] = "v"
	w.OK(d.Put(w.Ctx, []byte(k), []byte("v")))
	w.Holds(d, want)
}

func TestRootLeavesAFolderToItsUser(t *testing.T) {
	for name, folderOwner := range map[string]int{"the user's own folder": service, "a folder of root's that all may write": 0} {
		t.Run(name, func(t *testing.T) {
			w, home := serviceHome(t)
			w.OK(os.Mkdir(w.URL, 0o700))
			w.OK(os.Chmod(w.URL, 0o777))
			w.OK(os.Chown(w.URL, folderOwner, staff))
			want, cached := Rows{}, db.Options{CacheDir: filepath.Join(home, "cache", "kv"), CacheDisk: 1 << 20}
			as(w, service, func() { serve(w, defaults, want) })

			w.OK(Failure(db.CreateCheckpoint(w.Ctx, w.URL, "nightly", 0, nil)))
			w.OK(Failure(db.Backup(w.Ctx, filepath.Join(t.TempDir(), "copy"), db.Source{URL: w.URL}, nil)))
			serve(w, cached, want)
			w.OK(Failure(compactor.RunOnce(w.Ctx, w.URL, &compactor.Options{Full: true, Logger: Quiet})))

			w.OK(filepath.Walk(w.URL, func(path string, info fs.FileInfo, err error) error {
				w.OK(err)
				w.Expect(path == w.URL || info.Sys().(*syscall.Stat_t).Uid == service, "%s is not the service's", path)
				return nil
			}))
			as(w, service, func() { serve(w, cached, want) })
		})
	}
}

func TestAnotherUserSharesWhatItWritesOrIsRefused(t *testing.T) {
	w, _ := serviceHome(t)
	want := Rows{}
	as(w, service, func() { serve(w, defaults, want) })
	open := func(files fs.FileMode) {
		w.OK(filepath.Walk(w.URL, func(path string, info fs.FileInfo, err error) error {
			w.OK(err)
			if info.IsDir() {
				return os.Chmod(path, 0o770)
			}
			return os.Chmod(path, files)
		}))
	}
	open(0o600)
	as(w, colleague, func() {
		store, err := objstore.Open(w.Ctx, w.URL)
		w.OK(err)
		defer store.Close()
		w.Fails(Failure(store.Put(w.Ctx, "new", nil, objstore.Condition{})), objstore.ErrDenied, "run it as that user")
	})
	open(0o660)
	as(w, colleague, func() { serve(w, defaults, want) })
	as(w, service, func() { serve(w, defaults, want) })
}
