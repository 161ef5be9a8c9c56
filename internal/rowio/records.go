package rowio

import (
	"bytes"
	"encoding/csv"
	"errors"
	"strings"
	"unicode"
)

var errQuote = errors.New(`a cell starts with a quote that is not closed at its end; write a quote inside quotes as ""`)

// A recordReader splits lines into cells. A quote in the middle of an unquoted cell
// is text, as in 5" or {"a":1}, but a quoted cell must be well formed.
type recordReader struct {
	lines *lineReader
	csv   *csv.Reader
	start int    // the line on which the record starts
	raw   []byte // the record's lines so far
	given int    // how much of raw the csv.Reader has had
}

func newRecordReader(lines *lineReader, d dialect) *recordReader {
	r := &recordReader{lines: lines}
	r.csv = d.reader(r)
	return r
}

// Read gives the csv.Reader no more than a line, so raw never runs ahead of it.
func (r *recordReader) Read(p []byte) (int, error) {
	for r.given == len(r.raw) {
		line, err := r.lines.next()
		if err != nil {
			return 0, err
		}
		if len(r.raw) == 0 {
			r.start = r.lines.number
		}
		if len(r.raw)+len(line) > r.lines.limit {
			return 0, &LineError{r.start, errQuote}
		} else if len(r.raw)+len(line) > 0 {
			r.raw = append(append(r.raw, line...), '\n')
		}
	}
	n := copy(p, r.raw[r.given:])
	r.given += n
	return n, nil
}

func (r *recordReader) next() ([]string, error) {
	r.raw, r.given = r.raw[:0], 0
	cells, err := r.csv.Read()
	if err == nil && bytes.IndexByte(r.raw, '"') >= 0 && !r.wellQuoted(cells) {
		return nil, &LineError{r.start, errQuote}
	}
	return cells, err
}

// wellQuoted reports whether writing cells again gives the text that was read. If
// not, LazyQuotes has guessed, and may have joined several rows.
func (r *recordReader) wellQuoted(cells []string) bool {
	rest := string(r.raw)
	for _, cell := range cells {
		if r.csv.TrimLeadingSpace {
			rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		}
		if strings.HasPrefix(rest, `"`) {
			cell = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
		}
		after, ok := strings.CutPrefix(rest, cell)
		if !ok {
			return false
		}
		rest = strings.TrimPrefix(after, string(r.csv.Comma))
	}
	return true
}
