package settings

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/slatekv/slatekv/db"
)

const (
	envPrefix   = "SLATEKV_"
	maxFileSize = 64 << 10
)

// notSettings matches the variables that share the prefix: the file's path, the token, those
// of the tests, and those that Kubernetes sets for a Service named slatekv or slatekv-*.
var notSettings = regexp.MustCompile(`^SLATEKV_(CONFIG|TOKEN|REQUIRE_SERVERS|TEST_.*|` +
	`(.*_)?(SERVICE_HOST|SERVICE_PORT(_.*)?|PORT(_\d+_(TCP|UDP|SCTP)(_.*)?)?))$`)

// Load reads the file at path, or else at $SLATEKV_CONFIG if that is set, and then
// the environment. An unknown key or variable is an error.
func Load(path string) (*Settings, error) {
	s := new(Settings)
	keys := s.keys()
	if path = cmp.Or(path, os.Getenv(envPrefix+"CONFIG")); path != "" {
		if err := applyFile(keys, path); err != nil {
			return nil, fmt.Errorf("%w settings file %s: %w", db.ErrInvalid, path, err)
		}
	}
	if err := applyEnvironment(keys); err != nil {
		return nil, fmt.Errorf("%w environment: %w", db.ErrInvalid, err)
	}
	return s, nil
}

func applyFile(keys *flag.FlagSet, file string) error {
	var path Path
	if err := path.Set(file); err != nil {
		return err
	}
	text, err := readText(string(path))
	if err != nil {
		return err
	}
	var values map[string]any
	if _, err := toml.Decode(text, &values); err != nil {
		return syntaxError(err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		key := keys.Lookup(name)
		if key == nil {
			return fmt.Errorf("unknown key %q; the keys are %s", name, strings.Join(names(keys), ", "))
		}
		switch value := values[name].(type) {
		case string, int64, float64, bool:
			if err := set(key, name, fmt.Sprint(value)); err != nil {
				return err
			}
		default:
			return fmt.Errorf("%s must be %s", name, key.Usage)
		}
	}
	return nil
}

func applyEnvironment(keys *flag.FlagSet) error {
	for _, variable := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(variable, "=")
		rest, ours := strings.CutPrefix(name, envPrefix)
		if !ours || notSettings.MatchString(name) {
			continue
		}
		key := keys.Lookup(strings.ToLower(rest))
		if key == nil {
			return fmt.Errorf("unknown variable %s; %s may be followed by %s",
				name, envPrefix, strings.ToUpper(strings.Join(names(keys), ", ")))
		}
		if err := set(key, name, value); err != nil {
			return err
		}
	}
	return nil
}

// set leaves the setting as it was if value is empty.
func set(key *flag.Flag, name, value string) error {
	if value != "" && key.Value.Set(value) != nil {
		return fmt.Errorf("%s must be %s, not %.40q", name, key.Usage, value)
	}
	return nil
}

func names(keys *flag.FlagSet) (all []string) {
	keys.VisitAll(func(key *flag.Flag) { all = append(all, key.Name) })
	return all
}

// readText reads a small file of UTF-8, or of UTF-16 that starts with a byte order mark.
func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", errors.Unwrap(err) // the caller names the file
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(text) > maxFileSize {
		return "", errors.New("it is larger than 64 KiB")
	}
	return string(text), err
}

// syntaxError drops the parser's own message, which quotes the file and so may quote a secret.
func syntaxError(err error) error {
	if parse, ok := errors.AsType[toml.ParseError](err); ok {
		return fmt.Errorf(`line %d is not valid TOML; write name = "value", with the quotes, and each name once`, parse.Position.Line)
	}
	return errors.New("a value has the wrong type")
}
