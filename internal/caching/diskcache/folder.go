package diskcache

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/slatekv/slatekv/internal/base/owner"
	"github.com/slatekv/slatekv/internal/base/percore"
)

// maxFolders bounds the caches that can use one directory at a time.
const maxFolders = 64

// maxReaders bounds the descriptors of the data file.
const maxReaders = 16

// A folder is the files of one cache, which no other uses while lock is held.
type folder struct {
	lock        *flock.Flock
	index, data *os.File
	// readers are data and further descriptors of it. Every read counts itself in its
	// descriptor, once in Go and once in the kernel, so cores should not share one.
	readers []*os.File
}

// claimFolder opens the first sub-folder of dir that is neither in use nor another user's.
func claimFolder(dir string) (*folder, error) {
	if err := makeDir(filepath.Clean(dir)); err != nil {
		return nil, err
	}
	for n := range maxFolders {
		path := filepath.Join(dir, fmt.Sprintf("slatekv-cache-%d", n))
		if owner.Of(path).Foreign() || denied(path) {
			continue
		}
		if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		f := &folder{lock: flock.New(filepath.Join(path, "lock"), flock.SetPermissions(0o600))}
		locked, err := f.lock.TryLock()
		if err != nil {
			return nil, err
		}
		if !locked {
			continue
		}
		if err := f.open(path); err != nil {
			_ = f.close() // the first failure is the one to report
			return nil, err
		}
		return f, nil
	}
	return nil, fmt.Errorf("%d other caches are using %s; give this one another folder", maxFolders, dir)
}

// makeDir makes dir and its missing ancestors for the user in whose folder they lie.
func makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir + "/."); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := owner.Of(parent).Mkdir(dir, ".slatekv-"+rand.Text()); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// denied reports whether path is a folder that this process may not read.
func denied(path string) bool {
	dir, err := os.Open(path)
	if err == nil {
		dir.Close()
	}
	return errors.Is(err, fs.ErrPermission)
}

// open goes through an [os.Root], so that no link leads it to a file elsewhere.
func (f *folder) open(path string) error {
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	if f.index, err = root.OpenFile("index", os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	if f.data, err = root.OpenFile("data", os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	f.readers = []*os.File{f.data}
	for len(f.readers) < min(percore.Stripes(), maxReaders) {
		reader, err := root.Open("data")
		if err != nil {
			return err
		}
		f.readers = append(f.readers, reader)
	}
	return nil
}

// load cuts both files down to the given number of slots, and returns the records
// whose pages are there. It starts afresh if the index is not one that it can read.
func (f *folder) load(slots slotNumber, pageSize int64) ([]record, error) {
	indexSize, err := shorten(f.index, recordOffset(slots))
	if err != nil {
		return nil, err
	}
	b := make([]byte, indexSize)
	if _, err := f.index.ReadAt(b, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	records, ok := decodeIndex(b, pageSize)
	if !ok {
		if err := errors.Join(f.index.Truncate(0), f.data.Truncate(0)); err != nil {
			return nil, err
		}
		_, err := f.index.WriteAt(encodeHeader(pageSize), 0)
		return nil, err
	}
	dataSize, err := shorten(f.data, int64(slots)*pageSize)
	if err != nil {
		return nil, err
	}
	for i, r := range records {
		if int64(r.slot)*pageSize+min(pageSize, r.id.Size-int64(r.page)*pageSize) > dataSize {
			return records[:i], f.index.Truncate(recordOffset(r.slot))
		}
	}
	return records, nil
}

// shorten truncates a file that is longer than limit, and returns its size.
func shorten(f *os.File, limit int64) (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	if info.Size() <= limit {
		return info.Size(), nil
	}
	return limit, f.Truncate(limit)
}

func (f *folder) erase(s slotNumber) error {
	_, err := f.index.WriteAt(make([]byte, recordSize), recordOffset(s))
	return err
}

// store writes a page in an order that a kill cannot turn into a wrong record.
func (f *folder) store(r record, page []byte, pageSize int64) error {
	if err := f.erase(r.slot); err != nil {
		return err
	}
	if _, err := f.data.WriteAt(page, int64(r.slot)*pageSize); err != nil {
		return err
	}
	_, err := f.index.WriteAt(r.encode(), recordOffset(r.slot))
	return err
}

func (f *folder) close() error {
	var errs []error
	for _, file := range append(f.readers, f.index) {
		if file != nil {
			errs = append(errs, file.Close())
		}
	}
	return errors.Join(append(errs, f.lock.Close())...)
}
