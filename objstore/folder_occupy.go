package objstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/slatekv/slatekv/objstore/internal/address"
)

func (f *folder) Occupy(name string) (release func(), err error) {
	if err := address.CheckName(name); err != nil {
		return nil, err
	}
	dir, base := filepath.Dir(f.path(name)), heldPrefix+filepath.Base(name)
	held := filepath.Join(dir, base)
	var file *os.File
	// The file is locked before it gets its name, so nobody sees it vacant.
	err = retryMissing(context.Background(), func() (err error) {
		if file, err = f.createTemp(dir); err != nil {
			return err
		}
		if unlocked(held) {
			os.Remove(held)
		}
		if err = os.Link(file.Name(), held); err != nil {
			discard(file)
		}
		return err
	})
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("occupy %s: %w: a live process holds it", name, ErrCondition)
	} else if err != nil {
		return nil, fmt.Errorf("occupy %s: %w", name, err)
	}
	os.Remove(file.Name())
	return sync.OnceFunc(func() {
		unlock(file)
		file.Close()
		f.sweep(dir, base)
	}), nil
}

func (f *folder) Vacant(name string) bool {
	if address.CheckName(name) != nil {
		return false
	}
	path := f.path(name)
	held := filepath.Join(filepath.Dir(path), heldPrefix+filepath.Base(path))
	return unlocked(held) || absent(held) && absent(path)
}

// sweep removes a side file that is of no more use. That of an occupied name
// stays as long as the object, as the proof that it is vacant.
func (f *folder) sweep(dir, base string) {
	path := filepath.Join(dir, base)
	switch object, held := strings.CutPrefix(base, heldPrefix); {
	case base == turnsName:
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < time.Minute {
			return
		}
	case held && !absent(filepath.Join(dir, object)), !unlocked(path):
		return
	}
	if os.RemoveAll(path) == nil {
		f.prune(dir)
	}
}

// unlocked reports whether a file exists and no process has locked it.
func unlocked(path string) bool {
	file, err := openFile(path)
	if err != nil {
		return false
	}
	defer file.Close()
	ok, _ := tryLock(file, false)
	return ok
}

func absent(path string) bool {
	_, err := os.Lstat(path)
	return missing(err)
}
