package objstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/slatekv/slatekv/objstore/internal/address"
)

// The side files that a folder store keeps beside its objects.
const (
	tempPrefix = address.Reserved + "temp-" // an object being written, locked by its writer
	heldPrefix = address.Reserved + "held-" // locked by the process that occupies a name
	turnsName  = address.Reserved + "turns" // see turn
)

// A folder keeps each object in a file, whose bytes never change once it has its
// name, though more may be appended. Any number of processes may share one.
type folder struct {
	measured sync.Once
	capacity int64

	root  string
	url   string
	files openFiles

	appended atomic.Pointer[appendFile] // the last file that grew, while no call is using it
}

func openFileURL(_ context.Context, raw string) (Store, error) {
	u, err := address.URL(raw)
	if err != nil {
		return nil, err
	}
	if u.Host != "" && u.Host != "localhost" || u.Path == "" || u.RawQuery != "" {
		return nil, fmt.Errorf("%w store URL: want file:///absolute/path, with three slashes and no parameters, or a plain path such as ./data", ErrInvalid)
	}
	if filepath.VolumeName(u.Path[1:]) != "" {
		return openFolder(u.Path[1:])
	}
	return openFolder(u.Path)
}

func openFolder(path string) (Store, error) {
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("%w folder %q: %w", ErrInvalid, path, err)
	}
	switch info, err := os.Stat(root); {
	case err == nil && !info.IsDir(), errors.Is(err, syscall.ENOTDIR):
		return nil, fmt.Errorf("%w folder %s: a file is in its place", ErrInvalid, root)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fileError(err)
	}
	u := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(root), "/")}
	return &folder{root: root, url: u.String()}, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.root, filepath.FromSlash(name)) }

func (f *folder) Get(ctx context.Context, name string, unless Version) (Object, error) {
	if err := cmp.Or(ctx.Err(), address.CheckName(name)); err != nil {
		return Object{}, err
	}
	o, err := readObject(f.path(name))
	if err != nil {
		return Object{}, readError(err)
	}
	return reply(o, unless)
}

func readObject(path string) (Object, error) {
	file, err := openFile(path)
	if err != nil {
		return Object{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Object{}, err
	}
	if info.IsDir() {
		return Object{}, fs.ErrNotExist
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return Object{}, err
	}
	return Object{Data: data, Version: versionOf(data), Modified: info.ModTime()}, nil
}

// ReadAt keeps the file open for a while, so it may go on serving an object that
// another process has deleted or replaced.
func (f *folder) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		file := f.files.find(name)
		if file == nil || off < 0 {
			err := address.CheckRange(name, off, len(dst))
			if err != nil {
				return err
			}
			if file, err = f.files.open(name, f.path(name)); err != nil {
				return readError(err)
			}
		}
		switch _, err := file.ReadAt(dst, off); {
		case err == nil:
			return nil
		case errors.Is(err, io.EOF):
			return ErrShort
		case !errors.Is(err, fs.ErrClosed):
			return readError(err)
		}
	}
}

// List returns everything in one page. On its way it removes what dead processes left.
func (f *folder) List(ctx context.Context, prefix string, _ PageToken) (Page, error) {
	if err := address.CheckPrefix(prefix); err != nil {
		return Page{}, err
	}
	found, err := f.walk(ctx, prefix, nil)
	return Page{Objects: found}, fileError(err)
}

func (f *folder) walk(ctx context.Context, prefix string, found []Attrs) ([]Attrs, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	parent, start := path.Split(prefix)
	dir := f.path(parent)
	// Some file systems move an entry when it is replaced, and a reading that is
	// under way can miss it. A second reading makes up for that.
	first, err1 := readNames(dir)
	second, err2 := readNames(dir)
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(append(first, second...), func(base string) bool { return !strings.HasPrefix(base, start) })
	slices.Sort(names)
	for _, base := range slices.Compact(names) {
		if strings.HasPrefix(base, address.Reserved) {
			f.sweep(dir, base)
			continue
		}
		info, err := os.Lstat(filepath.Join(dir, base))
		switch {
		case missing(err):
		case err != nil:
			return nil, err
		case info.Mode().IsRegular():
			found = append(found, Attrs{parent + base, info.Size(), info.ModTime()})
		case info.IsDir() && base != "lost+found":
			if found, err = f.walk(ctx, parent+base+"/", found); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// readNames returns the entries of a folder, or none if it is missing.
func readNames(dir string) (names []string, err error) {
	d, err := os.Open(dir)
	if err == nil {
		defer d.Close()
		names, err = d.Readdirnames(0)
	}
	if missing(err) {
		return nil, nil
	}
	return names, err
}

func (f *folder) Traits() Traits {
	f.measured.Do(func() { _, f.capacity, _ = f.space() })
	return Traits{URL: f.url, Local: true, Capacity: f.capacity, Appends: true}
}

func (f *folder) Room() (free int64, known bool) {
	free, _, err := f.space()
	return free, err == nil
}

// space asks the file system that holds the folder, or that will once it is made.
func (f *folder) space() (free, total int64, err error) {
	for dir := f.root; ; dir = filepath.Dir(dir) {
		free, total, err = diskSpace(dir)
		if !missing(err) || dir == filepath.Dir(dir) {
			return free, total, err
		}
	}
}

func (f *folder) Close() error {
	f.files.closeAll()
	f.keepAppended(nil)
	return nil
}

func missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func readError(err error) error {
	if missing(err) || errors.Is(err, syscall.EISDIR) {
		return ErrNotExist
	}
	return fileError(err)
}

// fileError sorts an error of the operating system by what a caller should do.
func fileError(err error) error {
	var errno syscall.Errno
	switch {
	case !errors.As(err, &errno):
		return err
	case slices.Contains(fullErrors, errno):
		return fmt.Errorf("%w: %w", ErrFull, err)
	case slices.Contains(transientErrors, errno):
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	case errors.Is(errno, fs.ErrPermission), errno == syscall.EROFS:
		return fmt.Errorf("%w: %w", ErrDenied, err)
	case errno == syscall.ENOTDIR, errno == syscall.EISDIR, errno == syscall.ENAMETOOLONG:
		return fmt.Errorf("%w name: %w", address.ErrMalformed, err)
	}
	return err
}
