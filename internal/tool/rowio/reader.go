package rowio

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/slatekv/slatekv/db"
)

// A Format is a way to lay out rows.
type Format uint8

// The formats.
const (
	Auto      Format = iota // JSONLines if the input starts like JSON, and otherwise Table
	JSONLines               // an object a line
	Table                   // CSV or TSV; the header shows which
)

// FormatNamed returns the format for a name such as "csv", and whether it is known.
func FormatNamed(name string) (Format, bool) {
	switch strings.ToLower(name) {
	case "jsonl", "ndjson", "json":
		return JSONLines, true
	case "csv", "tsv":
		return Table, true
	}
	return Auto, false
}

// FormatOf returns the format that a file's extension stands for, or Auto.
func FormatOf(path string) Format {
	path = strings.TrimSuffix(strings.TrimSuffix(path, ".gz"), ".zst")
	format, _ := FormatNamed(strings.TrimPrefix(filepath.Ext(path), "."))
	return format
}

// A LineError is input that cannot be read as a row. It matches db.ErrInvalid.
type LineError struct {
	Line int // where the row starts, counting from 1
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

// Unwrap returns db.ErrInvalid and the cause.
func (e *LineError) Unwrap() []error { return []error{db.ErrInvalid, e.Err} }

// ReadOptions configure a Reader.
type ReadOptions struct {
	Format  Format
	Hex     bool // "key" and "value" hold hexadecimal
	Fields  Fields
	Quoting Quoting
	Zone    *time.Location // of expiries that name none; with nil they are refused
}

// A Reader reads rows in memory that is bounded by the largest of them. It takes
// UTF-8, or UTF-16 that has a byte order mark.
type Reader struct {
	options ReadOptions
	lines   *lineReader
	json    jsonParser
	table   *table
	row     builder
	line    int
}

// NewReader returns a reader that calls r only when it has no whole row in hand.
func NewReader(r io.Reader, o ReadOptions) *Reader {
	o.Fields = o.Fields.withDefaults()
	return &Reader{
		options: o, lines: newLineReader(r, o.Hex),
		json: jsonParser{fields: o.Fields, members: membersOf(o.Fields)}, row: builder{hex: o.Hex, zone: o.Zone},
	}
}

// Read returns the Key, Value and Expires of the next row, valid until the next
// call. Its errors are io.EOF, a [LineError], and those of the input. All are final.
func (r *Reader) Read() (db.Row, error) {
	r.row.Key, r.row.Expires = r.row.Key[:0], time.Time{}
	if err := r.parse(); err != nil {
		return db.Row{}, err
	}
	if err := r.row.check(); err != nil {
		return db.Row{}, &LineError{r.lineOfRow(), err}
	}
	r.line = r.lines.number
	return r.row.Row, nil
}

// Line returns the number of the line on which the last good row ended.
func (r *Reader) Line() int { return r.line }

// Notes says what parts of a table were passed over.
func (r *Reader) Notes() []string {
	if r.table == nil {
		return nil
	}
	return r.table.notes
}

func (r *Reader) lineOfRow() int {
	if r.table != nil {
		return r.table.records.start
	}
	return r.lines.number
}

func (r *Reader) parse() error {
	if r.table != nil {
		return r.table.parse(&r.row)
	}
	line, err := r.lines.nextFilled()
	if err != nil {
		return err
	}
	if r.options.Format == Auto && bytes.ContainsAny(bytes.TrimSpace(line)[:1], "{[") {
		r.options.Format = JSONLines
	}
	if r.options.Format != JSONLines {
		if r.table, err = openTable(line, r.lines, r.options); err != nil {
			return err
		}
		return r.table.parse(&r.row)
	}
	if err := r.json.parse(line, &r.row); err != nil {
		return &LineError{r.lines.number, err}
	}
	return nil
}
