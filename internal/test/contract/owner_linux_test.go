package contract

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
)

// Two users that need not exist, and a group of both.
const service, colleague, staff = 54321, 54322, 54323

// as runs f with the rights of a user. The change holds for the whole process,
// so the test must not be parallel.
func (w *world) as(user int, f func()) {
	w.ok(syscall.Setegid(staff))
	w.ok(syscall.Seteuid(user))
	defer func() {
		w.ok(syscall.Seteuid(0))
		w.ok(syscall.Setegid(0))
	}()
	f()
}

// serviceHome returns a world whose database lies in a folder of the service's.
func serviceHome(t *testing.T) (w *world, home string) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	home = t.TempDir()
	if err := os.Chown(home, service, staff); err != nil {
		t.Skipf("there are no other users: %v", err)
	}
	w = &world{T: t, ctx: t.Context(), url: filepath.Join(home, "db")}
	w.ok(os.Chmod(filepath.Dir(home), 0o755))
	return w, home
}

// serve opens the database, adds a row, checks all that were added so far, and closes it.
func (w *world) serve(o db.Options, want rows) {
	w.Helper()
	o.Logger = quiet
	d, err := db.Open(w.ctx, w.url, &o)
	w.ok(err)
	defer func() { w.ok(d.Close(w.ctx)) }()
	k := key(len(want))
	want[k] = "v"
	w.ok(d.Put(w.ctx, []byte(k), []byte("v")))
	w.holds(d, want)
}

func TestRootLeavesAFolderToItsUser(t *testing.T) {
	for name, folderOwner := range map[string]int{"the user's own folder": service, "a folder of root's that all may write": 0} {
		t.Run(name, func(t *testing.T) {
			w, home := serviceHome(t)
			w.ok(os.Mkdir(w.url, 0o700))
			w.ok(os.Chmod(w.url, 0o777))
			w.ok(os.Chown(w.url, folderOwner, staff))
			want, cached := rows{}, db.Options{CacheDir: filepath.Join(home, "cache", "kv"), CacheDisk: 1 << 20}
			w.as(service, func() { w.serve(defaults, want) })

			w.ok(failure(db.CreateCheckpoint(w.ctx, w.url, "nightly", 0, nil)))
			w.ok(failure(db.Backup(w.ctx, filepath.Join(t.TempDir(), "copy"), db.Source{URL: w.url}, nil)))
			w.serve(cached, want)
			w.ok(failure(compactor.RunOnce(w.ctx, w.url, &compactor.Options{Full: true, Logger: quiet})))

			w.ok(filepath.Walk(w.url, func(path string, info fs.FileInfo, err error) error {
				w.ok(err)
				w.expect(path == w.url || info.Sys().(*syscall.Stat_t).Uid == service, "%s is not the service's", path)
				return nil
			}))
			w.as(service, func() { w.serve(cached, want) })
		})
	}
}

func TestAnotherUserSharesWhatItWritesOrIsRefused(t *testing.T) {
	w, _ := serviceHome(t)
	want := rows{}
	w.as(service, func() { w.serve(defaults, want) })
	open := func(files fs.FileMode) {
		w.ok(filepath.Walk(w.url, func(path string, info fs.FileInfo, err error) error {
			w.ok(err)
			if info.IsDir() {
				return os.Chmod(path, 0o770)
			}
			return os.Chmod(path, files)
		}))
	}
	open(0o600)
	w.as(colleague, func() {
		store, err := objstore.Open(w.ctx, w.url)
		w.ok(err)
		defer store.Close()
		w.fails(failure(store.Put(w.ctx, "new", nil, objstore.Condition{})), objstore.ErrDenied, "run it as that user")
	})
	open(0o660)
	w.as(colleague, func() { w.serve(defaults, want) })
	w.as(service, func() { w.serve(defaults, want) })
}
