package rowio

import (
	"bytes"
	"encoding/hex"
	"errors"
)

// A Quoting is how a table writes a cell that holds a separator or a line break.
type Quoting uint8

// The ways of quoting. Files with commas or semicolons all use CSVQuoting, but programs
// that write tabs or bars disagree, and a file seldom shows which of them wrote it.
const (
	UnknownQuoting   Quoting = iota // a cell that reads in two ways is an error
	CSVQuoting                      // "say ""hi""", as spreadsheets write
	NoQuoting                       // every character is text, as sqlite3 writes
	BackslashQuoting                // \t, \n and \\, as scan and PostgreSQL's COPY write
)

// QuotingNamed returns the quoting for a name such as "csv", and whether it is known.
func QuotingNamed(name string) (Quoting, bool) {
	q, ok := map[string]Quoting{"": UnknownQuoting, "csv": CSVQuoting, "none": NoQuoting, "backslash": BackslashQuoting}[name]
	return q, ok
}

var (
	errQuote = errors.New(`a cell starts with a quote that is not closed at its end; write a quote inside quotes as "", ` +
		"or pass --quoting none if quotes are text")
	errAmbiguousQuote = errors.New("a cell is in quotes, which may or may not be part of it; pass --quoting csv to drop them (a spreadsheet's file), " +
		"--quoting none to keep them (sqlite3's), or --quoting backslash (the output of scan or COPY)")
	errAmbiguousEscape = errors.New(`a cell has a backslash, which may or may not start an escape such as \\ or \n; pass --quoting backslash ` +
		"to undo escapes (the output of scan or COPY), or keep them with --quoting none (sqlite3's file) or csv (a spreadsheet's)")
	errEscape = errors.New(`a cell has a backslash that starts no escape; write it as \\, or pass --quoting none`)
)

// sqlNull is how PostgreSQL and MySQL write NULL among backslash escapes.
const sqlNull = `\N`

var unescapes = map[byte]byte{'t': '\t', 'n': '\n', 'r': '\r', '\\': '\\', 'b': '\b', 'f': '\f', 'v': '\v', '0': 0}

// appendUnescaped undoes [AppendEscaped], and the escapes of PostgreSQL and MySQL. It
// reports false if a backslash starts none of them.
func appendUnescaped(dst, text []byte) ([]byte, bool) {
	for {
		plain, rest, found := bytes.Cut(text, []byte(`\`))
		dst = append(dst, plain...)
		if !found || len(rest) == 0 {
			return dst, !found
		}
		if c, ok := unescapes[rest[0]]; ok {
			dst, text = append(dst, c), rest[1:]
			continue
		}
		if rest[0] != 'x' || len(rest) < 3 {
			return dst, false
		}
		decoded, err := hex.AppendDecode(dst, rest[1:3])
		if err != nil {
			return dst, false
		}
		dst, text = decoded, rest[3:]
	}
}
