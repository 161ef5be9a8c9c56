package settings

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A Path is a flag or a setting that names a file or a folder. No shell has seen one that
// comes from a file or follows an equals sign, so a leading ~ is expanded here.
type Path string

// unexpanded matches the start of a path that only a shell could make sense of.
var unexpanded = regexp.MustCompile(`^(~|\$[{A-Za-z_]|%\w+%)`)

// Set implements flag.Value.
func (p *Path) Set(text string) error {
	if rest, ok := strings.CutPrefix(text, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		text = filepath.Join(home, rest)
	} else if unexpanded.MatchString(text) {
		return errors.New("only ~/ is expanded; write the path out, or put ./ before it if that is its name")
	}
	*p = Path(text)
	return nil
}

func (p *Path) String() string { return string(*p) }

// Type implements pflag.Value.
func (*Path) Type() string { return "path" }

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
