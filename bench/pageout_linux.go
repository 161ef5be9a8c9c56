package main

import (
	"os"

	"golang.org/x/sys/unix"
)

const canPageOut = true

// pageOut drops a file from the system's page cache, which keeps pages that are not yet written.
func pageOut(f *os.File) error {
	if err := f.Sync(); err != nil {
		return err
	}
	return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
}
