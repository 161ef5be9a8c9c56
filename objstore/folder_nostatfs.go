//go:build unix && !(linux || darwin || freebsd)

package objstore

import "errors"

func freeSpace(string) (int64, error) { return 0, errors.ErrUnsupported }
