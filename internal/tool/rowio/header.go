package rowio

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxTitleLines = 100
	maxHeader     = 1 << 20
)

// openTable finds the header, starting at the line that was read last.
func openTable(line []byte, lines *lineReader, o ReadOptions) (*table, error) {
	first, separators, titles := lines.number, ",\t;|", 0
	failure := noHeader(line, o.Fields)
	for titles < maxTitleLines && len(line) <= maxHeader {
		if named, ok := bytes.CutPrefix(bytes.Trim(line, `" `), []byte("sep=")); ok && len(named) > 0 {
			separators, o.Quoting = string(named[:1]), cmp.Or(o.Quoting, CSVQuoting)
		} else if header, d := splitHeader(line, separators, o); header != nil {
			t := &table{header: header, fields: o.Fields, records: recordReader{dialect: d, lines: lines}}
			if titles > 0 {
				t.note("skipped the text above the header on line %d", lines.number)
			}
			if err := t.chooseColumns(); err != nil {
				return nil, &LineError{lines.number, fmt.Errorf("in the header, %w", err)}
			}
			return t, nil
		} else if !isBorder(line) {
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
func noHeader(line []byte, f Fields) error {
	line = line[:min(len(line), maxHeader)]
	if bytes.IndexByte(line, 0) >= 0 {
		return errors.New("this is not UTF-8 text; unpack the file, or save it as CSV UTF-8")
	} else if f.named() {
		return fmt.Errorf("found %.60q, and no header that names the columns %q", line, f.required())
	}
	return fmt.Errorf("found %.60q, and no header that names the columns key and value; add one, or name the key's column with --key", line)
}

// splitHeader returns the names in line, if they include those that are needed. Of the
// separators that give such names, it takes the one that gives the most.
func splitHeader(line []byte, separators string, o ReadOptions) (header []string, d dialect) {
	for _, separator := range []byte(separators) {
		r := recordReader{dialect: dialectOf(line, separator)}
		cells, _ := r.split(line) // what cannot be split is no header
		if len(cells) <= len(header) || !isHeader(cells, o.Fields) {
			continue
		}
		header, d = nil, r.dialect
		for _, c := range cells {
			header = append(header, string(bytes.TrimSpace(c.text)))
			if c.quoted || separator != '\t' && separator != '|' {
				d.quoting = CSVQuoting
			}
		}
	}
	d.quoting = cmp.Or(o.Quoting, d.quoting)
	return header, d
}

// dialectOf learns from a header how its table is padded.
func dialectOf(header []byte, separator byte) dialect {
	d, all := dialect{separator: separator}, bytes.Count(header, []byte{separator})
	if separator == '|' && (header[0] == '|' || bytes.Contains(header, []byte(" |"))) && bytes.IndexByte(header, '"') < 0 {
		return d.asDrawn()
	}
	if all > 0 {
		d.padLeft = separator != '\t' && bytes.Count(header, []byte{separator, ' '}) == all
		d.padRight = bytes.Count(header, []byte{' ', separator}) == all
	}
	return d
}

func (d dialect) asDrawn() dialect {
	d.drawn, d.padLeft, d.padRight = true, true, true
	return d
}

// isHeader reports whether cells name a key and a value, in any order and case.
func isHeader(cells []cell, f Fields) bool {
	if f.named() {
		return hasAll(cells, f.required())
	}
	return (has(cells, fieldNames[keyText]) || has(cells, fieldNames[keyBase64])) &&
		(has(cells, fieldNames[valueText]) || has(cells, fieldNames[valueBase64]))
}

func has(cells []cell, name string) bool {
	return slices.ContainsFunc(cells, func(c cell) bool { return bytes.EqualFold(bytes.TrimSpace(c.text), []byte(name)) })
}

func hasAll(cells []cell, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return name != "" && !has(cells, name) })
}

// chooseColumns gives each column its part in a row.
func (t *table) chooseColumns() error {
	choose := t.chooseExported
	if t.fields.named() {
		choose = t.chooseNamed
	}
	if err := choose(); err != nil {
		return err
	}
	if t.fields.named() && t.fields.Value == "" {
		return t.chooseAll()
	}
	var ignored []string
	for i, name := range t.header {
		if name != "" && !slices.ContainsFunc(t.columns, func(c column) bool { return c.index == i }) {
			ignored = append(ignored, name)
			t.ignored = append(t.ignored, i)
		}
	}
	if len(ignored) > 0 {
		t.note("ignored the columns %.40q", ignored)
	}
	return nil
}

func (t *table) chooseExported() error {
	var seen fieldSet
	for i, name := range t.header {
		if f, ok := fieldNamed([]byte(strings.ToLower(name))); ok {
			if err := seen.add(f); err != nil {
				return err
			}
			t.columns = append(t.columns, column{f, i})
		}
	}
	return seen.check()
}

func (t *table) chooseNamed() error {
	for _, m := range membersOf(t.fields) {
		matches := func(name string) bool { return strings.EqualFold(name, m.name) }
		i := slices.IndexFunc(t.header, matches)
		if i < 0 { // it is optional, or this would not be the header
			continue
		} else if slices.ContainsFunc(t.header[i+1:], matches) {
			return fmt.Errorf("%q appears twice", m.name)
		}
		t.columns = append(t.columns, column{m.field, i})
	}
	return nil
}

// chooseAll makes every column that has a name a member of the record.
func (t *table) chooseAll() error {
	seen := map[string]bool{}
	for i, name := range t.header {
		if name == "" {
			continue
		} else if seen[name] {
			return fmt.Errorf("%.40q appears twice", name)
		}
		seen[name] = true
		quoted, err := jsontext.AppendQuote(nil, name)
		if err != nil {
			return errNotUTF8
		}
		t.record = append(t.record, recordColumn{append(quoted, ':'), i})
	}
	return nil
}
