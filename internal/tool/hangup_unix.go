//go:build unix

package tool

import (
	"os"

	"golang.org/x/sys/unix"
)

// outputClosed reports, without writing, whether nobody reads standard output any more.
func outputClosed() bool {
	polled := []unix.PollFd{{Fd: int32(os.Stdout.Fd()), Events: unix.POLLOUT}}
	_, err := unix.Poll(polled, 0)
	return err == nil && polled[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
