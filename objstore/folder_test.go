package objstore_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/objstore"
)

// tree returns everything below dir, side files included.
func tree(dir string) (paths []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		if path != "." {
			paths = append(paths, path)
		}
		return err
	})
	return paths
}

func wantTree(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := tree(dir); !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func TestOnlyAWriteCreatesAnythingAndOnlyForItsOwner(t *testing.T) {
	dir := t.TempDir()
	s := open(t, filepath.Join(dir, "typo"))
	_, err := s.Get(t.Context(), "a/b", "")
	wantError(t, err, objstore.ErrNotExist, "")
	wantError(t, s.ReadAt(t.Context(), "a/b", make([]byte, 1), 0), objstore.ErrNotExist, "")
	_, err = s.Put(t.Context(), "a/b", nil, objstore.Condition{Match: "1"})
	wantError(t, err, objstore.ErrCondition, "")
	wantError(t, s.Delete(t.Context(), []string{"a/b"}), nil, "")
	must(s.List(t.Context(), "", ""))
	objstore.Vacant(s, "a/b")
	wantTree(t, dir)

	must(s.Put(t.Context(), "a/b", nil, always))
	wantTree(t, dir, "typo", "typo/a", "typo/a/b")
	for _, path := range tree(dir) {
		if mode := must(os.Stat(filepath.Join(dir, path))).Mode(); mode&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
	wantError(t, s.Delete(t.Context(), []string{"a/b"}), nil, "")
	wantTree(t, dir, "typo")
}

func TestAWriteSyncsItsDataThenItsNameThenNewFolders(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	must(s.Put(t.Context(), "first", nil, absent))
	var name string
	var synced []string
	objstore.OnSync(t, func(path string) error {
		path = filepath.ToSlash(must(filepath.Rel(dir, path)))
		if strings.Contains(path, "temp") {
			path = "data"
		}
		if visible := content(s, name) == "x"; visible == (path == "data") {
			t.Errorf("while %s is synced, visible is %v", path, visible)
		}
		synced = append(synced, path)
		return nil
	})
	put := func(to string, cond objstore.Condition, want ...string) {
		t.Helper()
		name, synced = to, nil
		must(s.Put(t.Context(), name, []byte("x"), cond))
		if !slices.Equal(synced, want) {
			t.Errorf("%s synced %q, want %q", name, synced, want)
		}
	}
	put("a/b/1", absent, "data", "a/b", "a", ".")
	put("a/b/2", absent, "data", "a/b")
	put("first", always, "data", ".")
	wantError(t, os.RemoveAll(filepath.Join(dir, "a")), nil, "")
	put("a/b/1", absent, "data", "a/b", "a", ".")
	wantError(t, os.Mkdir(filepath.Join(dir, "theirs"), 0o700), nil, "")
	put("theirs/1", absent, "data", "theirs", ".")
}

func TestAFailedSyncIsNeverSuccess(t *testing.T) {
	dir := t.TempDir()
	c := objstore.NewClient(open(t, dir), objstore.ClientOptions{})
	for _, failing := range []string{"data", "folder"} {
		objstore.OnSync(t, func(path string) error {
			if (path == dir) == (failing == "folder") {
				return syscall.EIO
			}
			return nil
		})
		wantTree(t, dir)
		_, err := c.Put(t.Context(), "a", nil, absent)
		wantError(t, err, syscall.EIO, "")
	}
}

func TestPruningDoesNotTripAWriter(t *testing.T) {
	dir := t.TempDir()
	objstore.OnSync(t, func(string) error { return nil })
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			s, name := open(t, dir), fmt.Sprint("a/b/c/", i)
			for range 200 {
				must(s.Put(t.Context(), name, nil, absent))
				must(s.List(t.Context(), "", ""))
				wantError(t, s.Delete(t.Context(), []string{name}), nil, "")
			}
		})
	}
	wg.Wait()
	wantTree(t, dir)
}

func TestAFrozenSwapBlocksNobodyForLongAndThenFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s := open(t, dir)
		cond := objstore.Condition{Match: must(s.Put(t.Context(), "a", []byte("old"), absent))}
		thaw := objstore.FreezeInTurn(t, dir, "stale")
		hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := s.Put(hasty, "a", nil, cond)
		wantError(t, err, context.DeadlineExceeded, "")
		takes(t, 0, time.Second, func() { must(s.Put(t.Context(), "a", []byte("new"), cond)) })
		wantError(t, thaw(filepath.Join(dir, "a")), fs.ErrNotExist, "")
		if content(s, "a") != "new" {
			t.Error(content(s, "a"))
		}

		thaw = objstore.FreezeInTurn(t, dir, "revived")
		wantError(t, s.Delete(t.Context(), []string{"a"}), nil, "")
		wantError(t, thaw(filepath.Join(dir, "a")), fs.ErrNotExist, "")
		wantTree(t, dir)
	})
}

func TestLocalReadsAllocateNothing(t *testing.T) {
	for _, url := range []string{t.TempDir(), "mem://"} {
		s := open(t, url)
		c := objstore.NewClient(must(objstore.Use(s)(t.Context(), s.Traits().URL)), objstore.ClientOptions{})
		ctx, dst := t.Context(), make([]byte, 4096)
		must(c.Put(ctx, "tables/a", dst, absent))
		if n := testing.AllocsPerRun(100, func() { wantError(t, c.ReadAt(ctx, "tables/a", dst, 0), nil, "") }); n > 0 {
			t.Errorf("%s: %v allocations", url, n)
		}
	}
}

func TestOpenFilesAreBoundedAndLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s := open(t, dir)
		read := func(i int) error { return s.ReadAt(t.Context(), fmt.Sprint(i), make([]byte, 1), 0) }
		const files = objstore.MaxOpenFiles + 100
		for i := range files {
			wantError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte("x"), 0o600), nil, "")
		}
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for i := range files {
					wantError(t, read(i), nil, "")
				}
			})
		}
		wg.Wait()
		if objstore.FilesOpen() != objstore.MaxOpenFiles {
			t.Errorf("%d files are open", objstore.FilesOpen())
		}
		wantError(t, read(0), nil, "")
		wantError(t, open(t, dir).Delete(t.Context(), []string{"0"}), nil, "")
		time.Sleep(objstore.KeepOpen + time.Second)
		wantError(t, read(0), objstore.ErrNotExist, "")
		wantError(t, read(1), nil, "")
		s.Close()
		if objstore.FilesOpen() != 0 {
			t.Errorf("%d files are open after Close", objstore.FilesOpen())
		}
	})
}

func TestANameIsVacantOnlyOnceItsHolderHasGone(t *testing.T) {
	dir := t.TempDir()
	holder := objstore.NewClient(must(objstore.Use(open(t, dir))(t.Context(), open(t, dir).Traits().URL+"/pins")), objstore.ClientOptions{})
	other := open(t, dir)
	must(holder.Put(t.Context(), "a", nil, absent))
	if objstore.Vacant(other, "pins/a") {
		t.Error("an object that nobody occupied is vacant")
	}
	release := must(objstore.Occupy(holder, "a"))
	_, err := objstore.Occupy(other, "pins/a")
	wantError(t, err, objstore.ErrCondition, "holds it")
	if page := must(other.List(t.Context(), "", "")); len(page.Objects) != 1 || objstore.Vacant(other, "pins/a") {
		t.Errorf("a held name is vacant, or its side file is in %v", page)
	}
	release()
	if !objstore.Vacant(holder, "a") {
		t.Error("a released name is not vacant")
	}
	wantError(t, holder.Delete(t.Context(), []string{"a"}), nil, "")
	must(objstore.Occupy(holder, "b"))()
	wantTree(t, dir)

	memory := objstore.NewMemory()
	must(objstore.Occupy(memory, "a"))()
	if objstore.Vacant(memory, "a") {
		t.Error("a store that cannot tell says vacant")
	}
}

// child starts this test binary again, to run TestChild in a role.
func child(t *testing.T, role, dir string) (*exec.Cmd, *bufio.Scanner) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestChild$")
	cmd.Env, cmd.Stderr = append(os.Environ(), "CHILD_ROLE="+role, "CHILD_DIR="+dir), os.Stderr
	must(cmd.StdinPipe())
	out := must(cmd.StdoutPipe())
	wantError(t, cmd.Start(), nil, "")
	return cmd, bufio.NewScanner(out)
}

const rounds = 100

func TestChild(t *testing.T) {
	role := os.Getenv("CHILD_ROLE")
	if role == "" {
		t.Skip("runs only as the child of another test")
	}
	s := objstore.NewClient(open(t, os.Getenv("CHILD_DIR")), objstore.ClientOptions{})
	if role == "stuck" {
		defer must(objstore.Occupy(s, "pins/a"))()
		must(s.Put(t.Context(), "pins/a", nil, absent))
		objstore.OnSync(t, func(string) error {
			fmt.Println("writing")
			_, err := io.ReadAll(os.Stdin)
			return err
		})
		must(s.Put(t.Context(), "tables/a", nil, absent))
		return
	}
	for round := 0; round < rounds; {
		o := must(s.Get(t.Context(), "counter", ""))
		n := must(strconv.Atoi(string(o.Data)))
		if _, err := s.Put(t.Context(), fmt.Sprint("slots/", n), nil, absent); err == nil {
			fmt.Println("created")
		}
		_, err := s.Put(t.Context(), "counter", fmt.Append(nil, n+1), objstore.Condition{Match: o.Version})
		if !errors.Is(err, objstore.ErrCondition) {
			round += must(1, err)
		}
	}
}

func TestRacesBetweenProcessesHaveOneWinner(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	must(s.Put(t.Context(), "counter", []byte("0"), absent))
	children := map[*exec.Cmd]*bufio.Scanner{}
	for range 3 {
		cmd, lines := child(t, "racer", dir)
		children[cmd] = lines
	}
	created := 0
	for cmd, lines := range children {
		for lines.Scan() {
			created += strings.Count(lines.Text(), "created")
		}
		wantError(t, cmd.Wait(), nil, "")
	}
	if created != 3*rounds || content(s, "counter") != fmt.Sprint(3*rounds) {
		t.Errorf("%d swaps won, the counter is %s, and %d creates won", 3*rounds, content(s, "counter"), created)
	}
}

func TestAKilledProcessIsNoticedAndTidiedUpAfter(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	cmd, lines := child(t, "stuck", dir)
	lines.Scan()
	if page := must(s.List(t.Context(), "", "")); len(page.Objects) != 1 || len(tree(filepath.Join(dir, "tables"))) != 1 || objstore.Vacant(s, "pins/a") {
		t.Errorf("while it lives, the store lists %v of %q", page, tree(dir))
	}
	wantError(t, cmd.Process.Kill(), nil, "")
	_ = cmd.Wait() // reports the kill
	must(s.List(t.Context(), "", ""))
	if !objstore.Vacant(s, "pins/a") {
		t.Error("the name of a dead process is not vacant")
	}
	wantError(t, s.Delete(t.Context(), []string{"pins/a"}), nil, "")
	wantTree(t, dir)
}

func BenchmarkFolderRead(b *testing.B) {
	c := objstore.NewClient(open(b, b.TempDir()), objstore.ClientOptions{})
	ctx := b.Context()
	must(c.Put(ctx, "a", make([]byte, 1<<20), absent))
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for dst := make([]byte, 4096); pb.Next(); {
			must(0, c.ReadAt(ctx, "a", dst, 8192))
		}
	})
}

func TestSubfolderIsNoObject(t *testing.T) {
	s, err := objstore.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Put(t.Context(), "folder/file", []byte("x"), objstore.Condition{}); err != nil {
		t.Fatal(err)
	}
	_, err = s.Get(t.Context(), "folder", "")
	for _, err := range []error{err, s.ReadAt(t.Context(), "folder", make([]byte, 1), 0)} {
		if !errors.Is(err, objstore.ErrNotExist) {
			t.Errorf("got %v", err)
		}
	}
}
