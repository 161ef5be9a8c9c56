// Package address checks the URLs of stores and the names of objects.
package address

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Reserved starts the names of a store's own side files. No object may use it.
const Reserved = ".slatekv-"

// maxName is the longest name that S3, GCS and Azure all accept.
const maxName = 1024

var (
	secretParam = regexp.MustCompile(`(?i)secret|passw|token|credential|signature|^sig$|^sas|(access|account)[-_]?key`)
	userInfo    = regexp.MustCompile(`^[^/]*://([^/?]*@|[^/?]*:.*@)`)

	errCredentials = fmt.Errorf("%w store URL: it holds credentials, which would end up in logs; give them through the provider's standard settings", kv.ErrInvalid)
)

// URL parses a URL that has a scheme. It refuses credentials, and its errors
// never repeat the input, which may hold some.
func URL(raw string) (*url.URL, error) {
	if userInfo.MatchString(raw) && !strings.HasPrefix(raw, "file:///") {
		return nil, errCredentials
	}
	u, err := url.Parse(raw)
	if err != nil || u.Scheme == "" || u.Opaque != "" || strings.Contains(raw, "#") {
		return nil, fmt.Errorf("%w store URL: want scheme://bucket/prefix, with any %%, # or ? in the prefix percent-encoded", kv.ErrInvalid)
	}
	params, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("%w store URL: want name=value&name=value after the ?", kv.ErrInvalid)
	}
	for name, values := range params {
		if secretParam.MatchString(name) || name == "endpoint" && strings.ContainsAny(strings.Join(values, ""), "@?") {
			return nil, errCredentials
		}
	}
	return u, nil
}

// An Address is a place in a bucket.
type Address struct {
	Scheme string
	Bucket string
	Prefix string // empty, or ending in "/"
	Params url.Values
}

// Parse reads scheme://bucket/prefix?params, allowing only the given parameters.
func Parse(raw string, allowed ...string) (Address, error) {
	u, err := URL(raw)
	if err != nil {
		return Address{}, err
	}
	a, err := New(u.Scheme, u.Host, u.Path)
	if err != nil {
		return Address{}, err
	}
	a.Params = u.Query()
	for name, values := range a.Params {
		if !slices.Contains(allowed, name) {
			return Address{}, fmt.Errorf("%w store URL: unknown parameter %q; %s:// takes %q", kv.ErrInvalid, name, a.Scheme, allowed)
		}
		if len(values) != 1 || values[0] == "" {
			return Address{}, fmt.Errorf("%w store URL: parameter %q needs exactly one value", kv.ErrInvalid, name)
		}
	}
	if e := a.Params.Get("endpoint"); e != "" {
		if u, err := url.Parse(e); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return Address{}, fmt.Errorf("%w store URL: the endpoint must be http://host or https://host", kv.ErrInvalid)
		}
	}
	return a, nil
}

// New checks a bucket and a prefix, whose outer slashes are optional.
func New(scheme, bucket, prefix string) (Address, error) {
	if bucket == "" || strings.ContainsAny(bucket, ":/") {
		return Address{}, fmt.Errorf("%w store URL: want a bucket's name after %s://", kv.ErrInvalid, scheme)
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	return Address{Scheme: scheme, Bucket: bucket, Prefix: prefix, Params: url.Values{}}, CheckPrefix(prefix)
}

// String returns the address as a URL, the same for all its spellings.
func (a Address) String() string {
	u := url.URL{Scheme: a.Scheme, Host: a.Bucket, Path: strings.TrimSuffix("/"+a.Prefix, "/"), RawQuery: a.Params.Encode()}
	return u.String()
}

// CheckName accepts the names that mean the same in every store and cannot
// reach outside its prefix.
func CheckName(name string) error {
	if len(name) > maxName {
		return fmt.Errorf("%w object name: %d bytes, over the limit of %d", ErrMalformed, len(name), maxName)
	}
	if !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }) {
		return fmt.Errorf("%w object name %q: want UTF-8 with no backslash or control character", ErrMalformed, name)
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." || strings.HasPrefix(part, Reserved) {
			return fmt.Errorf("%w object name %q: %q cannot be one of its parts", ErrMalformed, name, part)
		}
	}
	return nil
}

// CheckPrefix accepts the start of a good name.
func CheckPrefix(prefix string) error {
	if err := CheckName(prefix + "*"); err != nil && CheckName(prefix) != nil {
		return err
	}
	return nil
}

// CheckNames accepts a batch of at most limit good names.
func CheckNames(names []string, limit int) error {
	if len(names) > limit {
		return fmt.Errorf("%w batch: %d names, over the limit of %d", ErrMalformed, len(names), limit)
	}
	for _, name := range names {
		if err := CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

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
