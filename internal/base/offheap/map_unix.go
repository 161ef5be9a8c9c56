//go:build unix

package offheap

import "golang.org/x/sys/unix"

func reserve(n int) []byte {
	b, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return make([]byte, n)
	}
	preferHugePages(b)
	return b
}

// empty releases b's pages, and reports whether b is worth keeping for reuse.
func empty(b []byte) bool {
	_ = unix.Madvise(b, unix.MADV_DONTNEED) // on failure the pages merely stay resident
	return true
}
