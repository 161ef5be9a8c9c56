package rowio

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	maxTitleLines = 100
	maxHeader     = 1 << 20
)

// A dialect is how a table separates its cells.
type dialect struct {
	separator rune
	padded    bool // spaces follow the separators, and are not data
}

func (d dialect) reader(r io.Reader) *csv.Reader {
	c := csv.NewReader(r)
	c.Comma, c.TrimLeadingSpace = d.separator, d.padded
	c.LazyQuotes, c.ReuseRecord, c.FieldsPerRecord = true, true, -1
	return c
}

type column struct {
	field field
	index int
}

// A table reads the rows below the header of a CSV or TSV file.
type table struct {
	header  []string
	columns []column
	records *recordReader
	text    []byte
	notes   []string
}

// openTable finds the header, starting at the line that was read last.
func openTable(line []byte, lines *lineReader) (*table, error) {
	first, separators, titles := lines.number, ",\t;|", 0
	failure := noHeader(line)
	for titles < maxTitleLines && len(line) <= maxHeader {
		if named, ok := bytes.CutPrefix(bytes.Trim(line, `" `), []byte("sep=")); ok && len(named) > 0 {
			separators = string(named[:1])
		} else if header, d := splitHeader(line, separators); header != nil {
			t := &table{header: header, records: newRecordReader(lines, d)}
			if titles > 0 {
				t.notes = append(t.notes, fmt.Sprintf("skipped the text above the header on line %d", lines.number))
			}
			if err := t.chooseColumns(); err != nil {
				return nil, &LineError{lines.number, fmt.Errorf("in the header, %w", err)}
			}
			return t, nil
		} else {
			titles++
		}
		var err error
		if line, err = lines.nextFilled(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return nil, &LineError{first, failure}
}

// noHeader explains, from its first line, an input that has no header.
func noHeader(line []byte) error {
	line = line[:min(len(line), maxHeader)]
	if bytes.IndexByte(line, 0) >= 0 {
		return errors.New("this is not UTF-8 text; unpack the file, or save it as CSV UTF-8")
	}
	return fmt.Errorf("found %.60q, and no header that names the columns key and value; add one", line)
}

// splitHeader returns the cells of line, if they name a key and a value.
func splitHeader(line []byte, separators string) ([]string, dialect) {
	for _, separator := range separators {
		spaced := bytes.Count(line, []byte(string(separator)+" "))
		d := dialect{separator, separator != '\t' && spaced == bytes.Count(line, []byte(string(separator)))}
		cells, _ := d.reader(bytes.NewReader(line)).Read() // what cannot be split is no header
		var has fieldSet
		for _, cell := range cells {
			if f, ok := columnNamed(cell); ok {
				has[f] = true
			}
		}
		if (has[keyText] || has[keyBase64]) && (has[valueText] || has[valueBase64]) {
			return cells, d
		}
	}
	return nil, dialect{}
}

func columnNamed(cell string) (field, bool) {
	return fieldNamed([]byte(strings.ToLower(strings.TrimSpace(cell))))
}

func (t *table) chooseColumns() error {
	var has fieldSet
	var ignored []string
	for i, cell := range t.header {
		if f, ok := columnNamed(cell); ok {
			if err := has.add(f); err != nil {
				return err
			}
			t.columns = append(t.columns, column{f, i})
		} else if isFilled(cell) {
			ignored = append(ignored, cell)
		}
	}
	if len(ignored) > 0 {
		t.notes = append(t.notes, fmt.Sprintf("ignored the columns %.40q", ignored))
	}
	return has.check()
}

func isFilled(cell string) bool { return strings.TrimSpace(cell) != "" }

func (t *table) parse(row *builder) error {
	for {
		cells, err := t.records.next()
		if err != nil {
			return err
		} else if !slices.ContainsFunc(cells, isFilled) {
			continue
		}
		if err := t.fill(row, cells); err != nil {
			return &LineError{t.records.start, err}
		}
		return nil
	}
}

func (t *table) fill(row *builder, cells []string) error {
	// Spare separators do no harm, unless one of them may have split a cell that is read.
	if last := t.columns[len(t.columns)-1].index; len(cells) > len(t.header) && slices.ContainsFunc(cells[last+1:], isFilled) {
		return fmt.Errorf("it has %d cells, but the header has %d; put quotes around a cell that holds %q",
			len(cells), len(t.header), t.records.csv.Comma)
	} else if slices.Equal(cells, t.header) {
		return errors.New("it repeats the header; remove it, or import such a row from JSON Lines")
	}
	for _, c := range t.columns {
		if c.index < len(cells) {
			t.text = append(t.text[:0], cells[c.index]...)
			if err := row.set(c.field, t.text); err != nil {
				return err
			}
		} else if c.field != expires {
			return fmt.Errorf("it ends before the %q column; cells are separated by %q", fieldNames[c.field], t.records.csv.Comma)
		}
	}
	return nil
}
