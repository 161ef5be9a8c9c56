package rowio

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/slatekv/slatekv/db"
)

// A Style says how rows and changes are written, one to a line.
type Style struct {
	JSON     bool // what a Reader reads, in place of a listing with tabs between its cells
	Hex      bool // keys and values in hexadecimal
	KeysOnly bool // a row has no value; in JSON, it has its size instead
}

// AppendRow appends the line for row.
func (s Style) AppendRow(dst []byte, row *db.Row) []byte {
	if s.KeysOnly && !s.JSON {
		return append(s.appendCell(dst, row.Key), '\n')
	}
	if !s.JSON {
		dst = append(s.appendCell(dst, row.Key), '\t')
		return append(s.appendCell(dst, row.Value), '\n')
	}
	dst = s.appendMember(append(dst, '{'), "key", row.Key)
	if s.KeysOnly {
		dst = fmt.Appendf(dst, `,"size":%d`, row.Size)
	} else {
		dst = s.appendMember(append(dst, ','), "value", row.Value)
	}
	return endObject(dst, row.Expires)
}

// AppendCommit appends a line for each change in c.
func (s Style) AppendCommit(dst []byte, c *db.Commit) []byte {
	type part struct {
		name  string
		bytes []byte
	}
	for _, change := range c.Changes {
		parts := []part{{"key", change.Key}, {"value", change.Value}}
		switch change.Op {
		case db.OpDelete:
			parts = parts[:1]
		case db.OpDeleteRange:
			parts = []part{{"from", change.Range.Start}, {"to", change.Range.End}}
		}
		if s.JSON {
			dst = fmt.Appendf(dst, `{"seq":%d,"time":"%s","op":"%s"`, c.Seq, appendTime(nil, c.Time), change.Op)
			for _, p := range parts {
				dst = s.appendMember(append(dst, ','), p.name, p.bytes)
			}
			dst = endObject(dst, change.Expires)
			continue
		}
		dst = append(strconv.AppendUint(dst, uint64(c.Seq), 10), '\t')
		dst = append(dst, change.Op.String()...)
		for _, p := range parts {
			dst = s.appendCell(append(dst, '\t'), p.bytes)
		}
		dst = append(dst, '\n')
	}
	return dst
}

func (s Style) appendMember(dst []byte, name string, b []byte) []byte {
	dst = append(append(dst, '"'), name...)
	switch {
	case s.Hex:
		return append(hex.AppendEncode(append(dst, `":"`...), b), '"')
	case plainPrefix(b) == len(b):
		return append(append(append(dst, `":"`...), b...), '"')
	case !utf8.Valid(b):
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), b), '"')
	}
	dst, _ = jsontext.AppendQuote(append(dst, `":`...), b) // it fails only on invalid UTF-8
	return dst
}

func endObject(dst []byte, expires time.Time) []byte {
	if !expires.IsZero() {
		dst = append(appendTime(append(dst, `,"expires":"`...), expires), '"')
	}
	return append(dst, "}\n"...)
}

func (s Style) appendCell(dst, b []byte) []byte {
	if s.Hex {
		return hex.AppendEncode(dst, b)
	}
	return AppendEscaped(dst, b)
}

var shortEscapes = map[rune]string{'\t': `\t`, '\n': `\n`, '\r': `\r`, '\\': `\\`}

// AppendEscaped appends b in a form that is safe on a terminal and stays on one line.
// Control characters, backslashes and invalid UTF-8 become \t, \n, \r, \\ or \xNN.
func AppendEscaped(dst, b []byte) []byte {
	for len(b) > 0 {
		plain := plainPrefix(b)
		dst, b = append(dst, b[:plain]...), b[plain:]
		r, size := utf8.DecodeRune(b)
		if short, ok := shortEscapes[r]; ok {
			dst = append(dst, short...)
		} else if unicode.IsControl(r) || r == utf8.RuneError && size == 1 {
			for i := range size {
				dst = hex.AppendEncode(append(dst, `\x`...), b[i:i+1])
			}
		} else {
			dst = append(dst, b[:size]...)
		}
		b = b[size:]
	}
	return dst
}

// plainPrefix returns how many leading bytes are printable ASCII other than " and \,
// which no style escapes. Testing eight at a time doubles the speed of an export.
func plainPrefix(b []byte) (n int) {
	const each = 0x0101010101010101
	for ; n+8 <= len(b); n += 8 {
		// The first byte that is not plain sets its top bit in one of these terms.
		w := binary.LittleEndian.Uint64(b[n:])
		if (w|(w+each)|(w-' '*each)|((w^('"'*each))-each)|((w^('\\'*each))-each))&(0x80*each) != 0 {
			break
		}
	}
	for n < len(b) && ' ' <= b[n] && b[n] <= '~' && b[n] != '"' && b[n] != '\\' {
		n++
	}
	return n
}
