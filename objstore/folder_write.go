package objstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/slatekv/slatekv/internal/base/owner"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore/internal/address"
)

// These are variables so that tests can see what is made durable, and when.
var fsync, syncData = (*os.File).Sync, fdatasync

// retryMissing repeats f while it fails on a missing file: another process may prune a
// folder, sweep a file that is not locked yet, or end a turn.
func retryMissing(ctx context.Context, f func() error) (err error) {
	for range 100 {
		if err = ctx.Err(); err == nil {
			err = f()
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return fileError(err)
}

func (f *folder) Put(ctx context.Context, name string, data []byte, cond Condition) (Version, error) {
	if err := address.CheckPut(name, cond.Absent, cond.Match != ""); err != nil {
		return "", err
	}
	path := f.path(name)
	var dir *os.File
	err := retryMissing(ctx, func() (err error) {
		dir, err = f.publish(ctx, path, data, cond)
		return err
	})
	if err != nil {
		return "", err
	}
	defer dir.Close()
	if !cond.Absent {
		f.files.drop(name)
	}
	// This is never ErrUnavailable: a retry would find the object and take it for durable.
	if err := cmp.Or(syncDir(dir), anchor(dir.Name())); err != nil {
		return "", fmt.Errorf("the file is written but may not survive a power cut: %w", err)
	}
	return versionOf(data), nil
}

// publish gives path its content, and returns its folder, which is yet to be synced.
func (f *folder) publish(ctx context.Context, path string, data []byte, cond Condition) (*os.File, error) {
	if err := holds(path, cond); err != nil {
		return nil, err
	}
	temp, err := f.createTemp(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer discard(temp)
	if _, err := temp.Write(data); err != nil {
		return nil, err
	}
	if err := fsync(temp); err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	if !cond.Absent {
		err = f.replace(ctx, temp.Name(), path, cond)
	} else if err = os.Link(temp.Name(), path); errors.Is(err, fs.ErrExist) {
		err = ErrCondition
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

// holds returns ErrCondition if cond does not hold for path at this moment.
func holds(path string, cond Condition) error {
	if cond.Match != "" {
		o, err := readObject(path)
		if missing(err) || err == nil && o.Version != cond.Match {
			return ErrCondition
		}
		return err
	}
	switch info, err := os.Lstat(path); {
	case err != nil: // writing will meet any error that matters
	case info.IsDir():
		return &fs.PathError{Op: "put", Path: path, Err: syscall.EISDIR}
	case cond.Absent:
		return ErrCondition
	}
	return nil
}

func (f *folder) replace(ctx context.Context, temp, path string, cond Condition) error {
	t, err := f.takeTurn(ctx, filepath.Dir(path))
	if err != nil {
		return err
	}
	defer t.end()
	if err := os.Rename(temp, t.path("new")); err != nil {
		return err
	}
	if err := holds(path, cond); err != nil {
		return err
	}
	return os.Rename(t.path("new"), path)
}

// createTemp returns a new, locked file in dir, which it makes if need be.
func (f *folder) createTemp(dir string) (*os.File, error) {
	path := filepath.Join(dir, tempPrefix+rand.Text())
	file, err := createFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = f.makeDir(dir); err == nil {
			file, err = createFile(path)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := f.ownerOf(dir).Give(file); err != nil {
		discard(file)
		return nil, err
	}
	if locked, err := tryLock(file, true); !locked {
		discard(file)
		return nil, cmp.Or(err, fs.ErrNotExist) // a sweeper has it
	}
	return file, nil
}

func discard(temp *os.File) {
	os.Remove(temp.Name())
	temp.Close()
}

// ownerOf returns whom new entries of dir belong to: the user whose database this
// is, even if another, such as root, is writing. The root and the folders above
// it belong to whoever makes them.
func (f *folder) ownerOf(dir string) owner.Owner {
	if len(dir) < len(f.root) {
		return owner.Owner{}
	}
	return owner.Of(f.path(layout.Manifest), dir)
}

func (f *folder) mkdir(dir string) error {
	return f.ownerOf(filepath.Dir(dir)).Mkdir(dir, tempPrefix+rand.Text())
}

// anchored holds the folders whose own names are known to be durable.
var anchored sync.Map

// makeDir makes dir and its missing ancestors, none of which is anchored.
func (f *folder) makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(dir) == dir {
		return err
	}
	if err := f.makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	anchored.Delete(dir)
	if err := f.mkdir(dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// anchor makes the names of dir and its ancestors durable. Finding that they
// exist is not enough, since whoever made them may not have got that far.
func anchor(dir string) error {
	parent := filepath.Dir(dir)
	if _, ok := anchored.Load(dir); ok || parent == dir {
		return nil
	}
	// A folder that we cannot read or write holds no name that we made.
	err := syncPath(parent)
	if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	if err := anchor(parent); err != nil {
		return err
	}
	anchored.Store(dir, nil)
	return nil
}

// syncPath syncs a folder, unless it is gone.
func syncPath(dir string) error {
	d, err := os.Open(dir)
	if missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer d.Close()
	return syncDir(d)
}
