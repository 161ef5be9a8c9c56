//go:build !unix

package offheap

// Without mmap the buffers live on the Go heap, and dropping one releases it.

func reserve(n int) []byte { return make([]byte, n) }

func empty([]byte) bool { return false }
