//go:build !unix

package tool

// outputClosed cannot tell here, so a closed pipe is noticed at the next write.
func outputClosed() bool { return false }
