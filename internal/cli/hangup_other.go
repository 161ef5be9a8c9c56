//go:build !unix

package cli

// outputClosed cannot tell here, so a closed pipe is noticed at the next write.
func outputClosed() bool { return false }
