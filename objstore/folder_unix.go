//go:build unix

package objstore

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// fullErrors say that there is no room.
var fullErrors = []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT}

// transientErrors are those that a retry may mend.
var transientErrors = []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOLCK}

func openFile(path string) (*os.File, error) { return os.Open(path) }

func createFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func openToAppend(path string) (*os.File, error) { return os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0) }

func openToSync(path string) (*os.File, error) { return openFile(path) }

func syncDir(dir *os.File) error { return fsync(dir) }

// tryLock takes a lock that ends with the file or the process, if it is free.
func tryLock(file *os.File, exclusive bool) (bool, error) {
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

// unlock ends a lock at once, even if a child that is starting shares the file.
func unlock(file *os.File) { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }
