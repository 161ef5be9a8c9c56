package objstore

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// fdatasync makes a file's bytes and size durable, but not its times.
func fdatasync(file *os.File) error {
	for {
		if err := unix.Fdatasync(int(file.Fd())); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}
