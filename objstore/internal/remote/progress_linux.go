package remote

import "golang.org/x/sys/unix"

// kernelCount returns the bytes that the peer has acknowledged. They include the
// opening SYN, so zero means that this kernel, or sandbox, keeps no count.
func kernelCount(fd uintptr) (int64, bool) {
	info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0, false
	}
	return int64(info.Bytes_acked), info.Bytes_acked > 0
}
