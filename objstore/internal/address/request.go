package address

import (
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// ErrMalformed is the ErrInvalid of a request that no store could carry out.
var ErrMalformed = fmt.Errorf("%w", kv.ErrInvalid)

// CheckRange accepts a good name and a range whose ends are offsets.
func CheckRange(name string, off int64, size int) error {
	if off < 0 || off+int64(size) < 0 {
		return fmt.Errorf("%w range: %d bytes at offset %d", ErrMalformed, size, off)
	}
	return CheckName(name)
}

// CheckPut accepts a good name and at most one condition.
func CheckPut(name string, absent, match bool) error {
	if absent && match {
		return fmt.Errorf("%w condition: an object cannot both be absent and match a version", ErrMalformed)
	}
	return CheckName(name)
}
