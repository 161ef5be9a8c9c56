package remote

import "golang.org/x/sys/unix"

// kernelCount returns the bytes that have been put on the wire.
func kernelCount(fd uintptr) (int64, bool) {
	info, err := unix.GetsockoptTCPConnectionInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	if err != nil {
		return 0, false
	}
	return int64(info.Txbytes), true
}
