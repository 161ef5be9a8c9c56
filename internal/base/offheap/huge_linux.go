package offheap

import "golang.org/x/sys/unix"

// preferHugePages saves page faults and TLB misses, where the system allows it.
func preferHugePages(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }
