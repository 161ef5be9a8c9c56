//go:build unix && !(linux || darwin || freebsd)

package objstore

import "errors"

func diskSpace(string) (free, total int64, err error) { return 0, 0, errors.ErrUnsupported }
