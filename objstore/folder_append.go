package objstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/slatekv/slatekv/objstore/internal/address"
)

// Append relies on the operating system to put the appends to one file in an order. A
// process cannot be stopped in the middle of one, so it holds up no other.
func (f *folder) Append(ctx context.Context, name string, data []byte, off int64) error {
	if err := cmp.Or(ctx.Err(), address.CheckName(name)); err != nil {
		return err
	}
	file, err := f.takeAppended(f.path(name))
	if err != nil {
		return readError(err)
	}
	defer f.keepAppended(file)
	if off == Anywhere {
		err = appendAndRewrite(file.File, data)
	} else {
		err = file.appendAt(data, off)
	}
	if err != nil {
		return readError(err)
	}
	// This is never ErrUnavailable: a second sync may succeed although the bytes are lost.
	if err := syncData(file.File); err != nil {
		return fmt.Errorf("the bytes are written but may not survive a power cut: %w", err)
	}
	return nil
}

// appendAndRewrite also writes again, unchanged, all that is before data. After a failed
// sync, Linux may go on showing bytes that no later sync would store.
func appendAndRewrite(file *os.File, data []byte) error {
	if _, err := file.Write(data); err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	again, err := os.OpenFile(file.Name(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer again.Close()
	_, err = io.Copy(io.NewOffsetWriter(again, 0), io.NewSectionReader(again, 0, size))
	return err
}

// An appendFile stays open from one append to the next, since opening it would add
// about a twentieth to the time of a fast sync.
type appendFile struct {
	*os.File
	info os.FileInfo // as of the start of the present append
}

// takeAppended returns the file that is now at path.
func (f *folder) takeAppended(path string) (*appendFile, error) {
	if file := f.appended.Swap(nil); file != nil {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, file.info) {
			file.info = info
			return file, nil
		}
		file.Close()
	}
	file, err := openToAppend(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &appendFile{file, info}, nil
}

// keepAppended keeps file, which may be nil, and closes the one that was kept before.
func (f *folder) keepAppended(file *appendFile) {
	if old := f.appended.Swap(file); old != nil {
		old.Close()
	}
}

// appendAt writes as much of data as an earlier attempt has not.
func (file *appendFile) appendAt(data []byte, off int64) error {
	size, end := file.info.Size(), off+int64(len(data))
	if size < off || size > end {
		return ErrCondition
	}
	written := make([]byte, size-off)
	if _, err := file.ReadAt(written, off); err != nil {
		return err
	} else if !bytes.HasPrefix(data, written) {
		return ErrCondition
	}
	if _, err := file.Write(data[len(written):]); err != nil {
		return err
	}
	// Only this shows that no other append came first.
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && size != end {
		return ErrCondition
	}
	return err
}

func (f *folder) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	if err := cmp.Or(ctx.Err(), address.CheckRange(name, off, 0)); err != nil {
		return nil, err
	}
	file, err := openToSync(f.path(name))
	if err != nil {
		return nil, readError(err)
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, readError(err)
	} else if size < off {
		return nil, ErrShort
	} else if size == off {
		return nil, nil
	}
	data := make([]byte, size-off)
	if _, err := file.ReadAt(data, off); err != nil {
		return nil, readError(err)
	}
	// A file system that cannot be written has nothing to sync.
	err = syncData(file)
	if err != nil && !errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, os.ErrPermission) {
		return nil, fileError(err)
	}
	return data, nil
}
