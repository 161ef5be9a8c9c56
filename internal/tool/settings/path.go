package settings

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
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
