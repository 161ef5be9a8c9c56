package settings

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A Size is a number of bytes, written as 4096, 640MiB or 1.5GB. It is a pflag.Value.
type Size int64

// Set parses text. It refuses commas, which some people read as a decimal point.
func (s *Size) Set(text string) error {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("want a size such as 640MiB")
	}
	*s = Size(n)
	return nil
}

// String returns the exact size, in the largest binary unit that divides it.
func (s Size) String() string {
	unit := ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if s == 0 || s%1024 != 0 {
			break
		}
		s, unit = s/1024, larger
	}
	return strconv.FormatInt(int64(s), 10) + unit
}

// Type names the value in a command's help.
func (Size) Type() string { return "size" }
