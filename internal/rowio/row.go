// Package rowio reads and writes rows as text: JSON Lines both ways, CSV and TSV
// in, and a listing for people out. It alters no key or value in silence: what
// it cannot read exactly is an error that names the line.
package rowio

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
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
	for f, known := range fieldNames {
		if string(name) == known {
			return field(f), true
		}
	}
	return 0, false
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
	hex bool
}

var (
	errNotUTF8   = errors.New("it is not UTF-8; save the file as UTF-8, or give the bytes as key_base64 or value_base64")
	strictBase64 = base64.StdEncoding.Strict()
)

func (b *builder) set(f field, text []byte) (err error) {
	switch f {
	case keyText, keyBase64:
		b.Key, err = b.decode(b.Key[:0], text, f == keyBase64)
	case valueText, valueBase64:
		b.Value, err = b.decode(b.Value[:0], text, f == valueBase64)
	default:
		b.Expires, err = parseExpiry(string(text))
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
	case !utf8.Valid(text):
		return dst, errNotUTF8
	}
	return append(dst, text...), nil
}

// check refuses a row that the database would.
func (b *builder) check() error {
	switch {
	case len(b.Key) == 0:
		return errors.New("the key is empty")
	case len(b.Key) > db.MaxKeySize:
		return fmt.Errorf("the key has %d bytes, and the limit is %d", len(b.Key), db.MaxKeySize)
	case len(b.Value) > db.MaxValueSize:
		return fmt.Errorf("the value has %d bytes, and the limit is %d", len(b.Value), db.MaxValueSize)
	}
	return nil
}
