package objstore

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/slatekv/slatekv/objstore/internal/address"
)

func (f *folder) Delete(ctx context.Context, names []string) error {
	if err := cmp.Or(ctx.Err(), address.CheckNames(names, MaxDelete)); err != nil {
		return err
	}
	byDir := map[string][]string{}
	for _, name := range names {
		dir, base := filepath.Split(f.path(name))
		byDir[dir] = append(byDir[dir], base)
	}
	f.keepAppended(nil) // or it might hold on to its space
	defer func() {
		for _, name := range names {
			f.files.drop(name)
		}
	}()
	for dir, bases := range byDir {
		if err := retryMissing(ctx, func() error { return f.unlink(ctx, dir, bases) }); err != nil {
			return err
		}
		if err := syncPath(dir); err != nil {
			return fileError(err)
		}
		f.prune(filepath.Clean(dir))
	}
	return nil
}

func (f *folder) unlink(ctx context.Context, dir string, bases []string) error {
	if info, err := os.Stat(dir); missing(err) || err == nil && !info.IsDir() {
		return nil
	}
	t, err := f.takeTurn(ctx, dir)
	if err == nil {
		err = eachFile(dir, bases, func(path string) error { return os.Rename(path, t.path(filepath.Base(path))) })
		t.end()
	}
	if errors.Is(fileError(err), ErrFull) {
		return unlinkOutOfTurn(dir, bases)
	}
	return err
}

// unlinkOutOfTurn deletes files on a disk that has no room for a turn. A swap
// that has already checked its condition could bring one back, so every turn is
// then ended, and the files are deleted once more.
func unlinkOutOfTurn(dir string, bases []string) error {
	if err := eachFile(dir, bases, os.Remove); err != nil {
		return err
	}
	if err := endTurns(dir); err != nil {
		return err
	}
	return eachFile(dir, bases, os.Remove)
}

// eachFile calls remove for those of the objects, and of their side files, that exist.
func eachFile(dir string, bases []string, remove func(path string) error) error {
	for _, base := range bases {
		for _, base := range []string{base, heldPrefix + base} {
			path := filepath.Join(dir, base)
			if info, err := os.Lstat(path); missing(err) || err == nil && info.IsDir() {
				continue
			}
			if err := remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}

// prune removes dir and its ancestors below the root, as far as they are empty.
func (f *folder) prune(dir string) {
	for len(dir) > len(f.root) && syscall.Rmdir(dir) == nil {
		anchored.Delete(dir)
		dir = filepath.Dir(dir)
	}
}
