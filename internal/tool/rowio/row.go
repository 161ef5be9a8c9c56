// Package rowio reads and writes rows as text: JSON Lines both ways, CSV and TSV
// in, and a listing for people out. It alters no key or value in silence: what
// it cannot read exactly is an error that names the line.
package rowio

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/slatekv/slatekv/db"
)

// A field is a member of a JSON row, or a column of a table.
type field uint8

const (
	keyText field = iota
	keyBase64
	valueText
	valueBase64
	expires
	numFields
)

var fieldNames = [numFields]string{"key", "key_base64", "value", "value_base64", "expires"}

func fieldNamed(name []byte) (field, bool) {
	i := slices.IndexFunc(fieldNames[:], func(known string) bool { return string(name) == known })
	return field(i), i >= 0
}

// Fields name the parts of a record: its columns, or the members of its object. The
// zero value reads rows as export writes them.
type Fields struct {
	Key     []string // several are joined by slashes
	Value   string   // if Key is given and this is not, the value is the record, as JSON
	Expires string
}

// named reports whether the fields are the user's, and not those of an export.
func (f Fields) named() bool { return len(f.Key) > 0 }

func (f Fields) withDefaults() Fields {
	if !f.named() && (f.Value != "" || f.Expires != "") {
		f.Key, f.Value = []string{fieldNames[keyText]}, cmp.Or(f.Value, fieldNames[valueText])
	}
	return f
}

// expiry returns the name of the expiry's field, or "". A field that happens to be called
// expires counts only beside one called value: in any other record it is just data.
func (f Fields) expiry() string {
	if f.Expires == "" && strings.EqualFold(f.Value, fieldNames[valueText]) {
		return fieldNames[expires]
	}
	return f.Expires
}

// required returns the names that every record must have, the key's first.
func (f Fields) required() []string {
	return slices.DeleteFunc(slices.Concat(f.Key, []string{f.Value, f.Expires}), func(name string) bool { return name == "" })
}

// A fieldSet says which fields a row or a header has.
type fieldSet [numFields]bool

func (s *fieldSet) add(f field) error {
	if s[f] {
		return fmt.Errorf("%q appears twice", fieldNames[f])
	}
	s[f] = true
	return nil
}

// check requires one key and one value.
func (s *fieldSet) check() error {
	for _, pair := range [][2]field{{keyText, keyBase64}, {valueText, valueBase64}} {
		if text, binary := pair[0], pair[1]; s[text] && s[binary] {
			return fmt.Errorf("%q and %q are both given; keep one", fieldNames[text], fieldNames[binary])
		} else if !s[text] && !s[binary] {
			return fmt.Errorf("%q is missing", fieldNames[text])
		}
	}
	return nil
}

// A builder makes a row from the text of its fields, in memory that it reuses.
type builder struct {
	db.Row
	hex  bool
	zone *time.Location
	// binary says that the text has been unescaped, and so need not be UTF-8.
	binary bool
}

var (
	errNotUTF8   = errors.New("it is not UTF-8; save the file as UTF-8, or give the bytes as key_base64 or value_base64")
	errEmptyKey  = errors.New("the key is empty")
	strictBase64 = base64.StdEncoding.Strict()
)

func (b *builder) set(f field, text []byte) (err error) {
	switch f {
	case keyText, keyBase64:
		b.Key, err = b.decode(b.Key[:0], text, f == keyBase64)
	case valueText, valueBase64:
		b.Value, err = b.decode(b.Value[:0], text, f == valueBase64)
	default:
		b.Expires, err = parseExpiry(text, b.zone)
	}
	if err != nil {
		return fmt.Errorf("%q: %w", fieldNames[f], err)
	}
	return nil
}

func (b *builder) decode(dst, text []byte, isBase64 bool) ([]byte, error) {
	switch {
	case isBase64:
		return strictBase64.AppendDecode(dst, text)
	case b.hex:
		return hex.AppendDecode(dst, text)
	case !b.binary && !utf8.Valid(text):
		return dst, errNotUTF8
	}
	return append(dst, text...), nil
}

// addKeyPart appends part i of a key that is made of n fields. A slash separates the
// parts, and is escaped within them, so different parts never make the same key.
func (b *builder) addKeyPart(text []byte, i, n int) error {
	if n == 1 || len(text) > db.MaxKeySize { // check refuses the second
		return b.set(keyText, text)
	}
	if !b.binary && !utf8.Valid(text) {
		return errNotUTF8
	}
	if i > 0 {
		b.Key = append(b.Key, '/')
	}
	for _, c := range text {
		if c == '/' || c == '%' {
			b.Key = fmt.Appendf(b.Key, "%%%02X", c)
		} else {
			b.Key = append(b.Key, c)
		}
	}
	if i == n-1 && len(b.Key) == n-1 {
		return errEmptyKey
	}
	return nil
}

// check refuses a row that the database would.
func (b *builder) check() error {
	switch {
	case len(b.Key) == 0:
		return errEmptyKey
	case len(b.Key) > db.MaxKeySize:
		return fmt.Errorf("the key has %d bytes, and the limit is %d", len(b.Key), db.MaxKeySize)
	case len(b.Value) > db.MaxValueSize:
		return fmt.Errorf("the value has %d bytes, and the limit is %d", len(b.Value), db.MaxValueSize)
	}
	return nil
}
