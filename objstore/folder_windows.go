package objstore

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

// fullErrors say that there is no room.
var fullErrors = []syscall.Errno{windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED}

// transientErrors are those that a retry may mend. Windows denies access to a file
// that is being deleted, and refuses to replace one that is being read.
var transientErrors = []syscall.Errno{
	windows.ERROR_SHARING_VIOLATION, windows.ERROR_ACCESS_DENIED, windows.ERROR_DELETE_PENDING,
}

func openFile(path string) (*os.File, error) {
	return openShared(path, windows.GENERIC_READ, windows.OPEN_EXISTING)
}

func createFile(path string) (*os.File, error) {
	return openShared(path, windows.GENERIC_WRITE, windows.CREATE_NEW)
}

// openToAppend leaves out the right to write data, so that every write goes to the end.
func openToAppend(path string) (*os.File, error) {
	return openShared(path, windows.GENERIC_READ|windows.FILE_GENERIC_WRITE&^windows.FILE_WRITE_DATA, windows.OPEN_EXISTING)
}

// openToSync asks for the right to append, without which a file cannot be flushed.
func openToSync(path string) (*os.File, error) {
	if file, err := openToAppend(path); err == nil {
		return file, nil
	}
	return openFile(path)
}

// openShared opens a file or folder that, unlike one from os.Open, can be renamed
// and deleted meanwhile.
func openShared(path string, access, mode uint32) (*os.File, error) {
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	h, err := windows.CreateFile(name, access, share, nil, mode, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(h), path), nil
}

// syncDir opens dir anew, because only a handle that may write can be flushed.
func syncDir(dir *os.File) error {
	d, err := openShared(dir.Name(), windows.GENERIC_WRITE, windows.OPEN_EXISTING)
	if err != nil {
		return err
	}
	return cmp.Or(fsync(d), d.Close())
}

// lockedByte lies past the end of any file, because a lock here also stops reads.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: 1 << 30} }

// tryLock takes a lock that ends with the file or the process, if it is free.
func tryLock(file *os.File, exclusive bool) (bool, error) {
	how := uint32(windows.LOCKFILE_FAIL_IMMEDIATELY)
	if exclusive {
		how |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	err := windows.LockFileEx(windows.Handle(file.Fd()), how, 0, 1, 0, lockedByte())
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("LockFileEx", err)
}

func unlock(file *os.File) {
	_ = windows.UnlockFileEx(windows.Handle(file.Fd()), 0, 1, 0, lockedByte())
}

func diskSpace(dir string) (int64, int64, error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, 0, err
	}
	var free, total uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, &total, nil)
	return int64(free), int64(total), err
}
