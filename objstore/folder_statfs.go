//go:build linux || darwin || freebsd

package objstore

import (
	"errors"

	"golang.org/x/sys/unix"
)

func diskSpace(dir string) (free, total int64, err error) {
	var s unix.Statfs_t
	if err := unix.Statfs(dir, &s); err != nil {
		return 0, 0, err
	}
	if s.Blocks == 0 { // as some virtual file systems report
		return 0, 0, errors.ErrUnsupported
	}
	return max(int64(s.Bavail), 0) * int64(s.Bsize), int64(s.Blocks) * int64(s.Bsize), nil //nolint:unconvert // The types differ between systems.
}
