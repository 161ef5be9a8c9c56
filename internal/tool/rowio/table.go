package rowio

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/slatekv/slatekv/db"
)

// maxWatched bounds the keys whose ignored cells are remembered, to about 20 MiB.
const maxWatched = 1 << 19

var (
	// border is a line that mysql and sqlite3 draw around a table.
	border = regexp.MustCompile(`^\+[-+=]+\+$`)
	// rule is what Markdown, psql and sqlcmd put under a header, and drawnRule what
	// Markdown also allows.
	rule      = regexp.MustCompile(`^[-+=:|,;\t ]*---[-+=:|,;\t ]*$`)
	drawnRule = regexp.MustCompile(`^[ |]*:?-+:?( *[|+] *:?-+:?)*[ |]*$`)
	// footer is the count with which psql ends a table.
	footer = regexp.MustCompile(`^\(\d+ rows?\)$`)

	errSecondHeader = errors.New("it repeats the header; remove it, or import such a row from JSON Lines")
	errSecondFile   = errors.New("it starts with a byte order mark, as another file would, and is not the same header; import each file by itself")
	errRecordSize   = fmt.Errorf("as JSON it is larger than a value may be, which is %d MiB", db.MaxValueSize>>20)
)

func isBorder(line []byte) bool { return bytes.HasPrefix(line, []byte("+")) && border.Match(line) }

type column struct {
	field field
	index int
}

// A recordColumn is a member of the JSON object that a whole record becomes.
type recordColumn struct {
	name  []byte // quoted, with its colon
	index int
}

// A table reads the rows below the header of a CSV or TSV file.
type table struct {
	header  []string
	fields  Fields
	columns []column       // with named fields, the key's come first
	record  []recordColumn // empty unless the value is the whole record
	ignored []int
	records recordReader

	begun    bool // a line below the header has been read
	numbered bool // a first column that has no name has been noted
	seed     maphash.Seed
	watched  map[uint64]uint64 // from the hash of a key to that of its ignored cells
	notes    []string
}

func (t *table) note(format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf(format, args...))
}

func (t *table) parse(row *builder) error {
	row.binary = t.records.quoting == BackslashQuoting
	for {
		line, err := t.records.lines.next()
		if err != nil {
			return err
		}
		t.records.start = t.records.lines.number
		line, newFile := bytes.CutPrefix(line, byteOrderMark)
		if t.skipDecoration(line) {
			continue
		}
		cells, err := t.records.split(line)
		if err != nil {
			return err
		}
		switch {
		case !slices.ContainsFunc(cells, cell.filled), newFile && t.isSameHeader(cells):
			continue
		case newFile:
			return t.records.fault(errSecondFile)
		}
		if err := t.fill(row, cells); err != nil {
			return t.records.fault(err)
		}
		return nil
	}
}

func (c cell) filled() bool { return isFilled(c.text) }

// skipDecoration reports whether line was drawn for people, and holds no row.
func (t *table) skipDecoration(line []byte) bool {
	if len(line) == 0 {
		return true
	}
	underHeader, bars := !t.begun, t.records.separator == '|'
	t.begun = true
	switch {
	case underHeader && (rule.Match(line) || t.records.drawn && drawnRule.Match(line)):
		if bars {
			t.records.dialect = t.records.asDrawn()
		} else {
			t.note("skipped the dashes under the header, on line %d", t.records.start)
		}
		return true
	case bars && line[0] == '(':
		return footer.Match(line)
	}
	return t.records.drawn && isBorder(line)
}

func (t *table) isSameHeader(cells []cell) bool {
	return slices.EqualFunc(cells, t.header, func(c cell, name string) bool { return string(bytes.TrimSpace(c.text)) == name })
}

func (t *table) fill(row *builder, cells []cell) error {
	if err := t.checkShape(cells); err != nil {
		return err
	}
	for i, c := range t.columns {
		if c.index >= len(cells) && c.field == expires {
			continue
		}
		cell, err := t.cell(cells, c.index)
		switch {
		case err != nil:
		case cell.null && c.field != expires:
			err = fmt.Errorf("%q is NULL, which no key or value can be", t.header[c.index])
		case c.field == keyText && t.fields.named():
			err = row.addKeyPart(cell.text, i, len(t.fields.Key))
		default:
			err = row.set(c.field, cell.text)
		}
		if err != nil {
			return err
		}
	}
	if len(t.record) > 0 {
		return t.fillRecord(row, cells)
	}
	return t.watch(row.Key, cells)
}

func (t *table) cell(cells []cell, index int) (cell, error) {
	if index >= len(cells) {
		return cell{}, fmt.Errorf("it ends before the %.40q column; cells are separated by %q", t.header[index], t.records.separator)
	}
	return cells[index], t.records.ambiguous(cells[index])
}

// checkShape refuses cells that are not a row of this table, or that would be lost.
func (t *table) checkShape(cells []cell) error {
	if t.fields.named() && hasAll(cells, t.header) || !t.fields.named() && isHeader(cells, t.fields) {
		return errSecondHeader
	}
	// Spare separators do no harm, unless one of them may have split a cell that is read.
	if len(cells) > len(t.header) && slices.ContainsFunc(cells[t.lastRead()+1:], cell.filled) {
		return fmt.Errorf("it has %d cells, but the header has %d; put quotes around a cell that holds %q",
			len(cells), len(t.header), t.records.separator)
	}
	for i, c := range cells[:min(len(cells), len(t.header))] {
		switch {
		case c.quoted && bytes.ContainsAny(c.text, lineBreaks) && t.records.ambiguous(c) != nil:
			return errAmbiguousQuote // even a cell that is not read may have swallowed rows
		case t.header[i] != "" || !c.filled():
		case i > 0 || t.records.drawn:
			return fmt.Errorf("cell %d is under a blank header; name that column, or put quotes around a cell that holds %q", i+1, t.records.separator)
		case !t.numbered: // pandas and R number their rows there
			t.numbered, t.ignored = true, append(t.ignored, 0)
			t.note("ignored the first column, which has no name")
		}
	}
	return nil
}

func (t *table) lastRead() int {
	if len(t.record) > 0 {
		return t.record[len(t.record)-1].index
	}
	return slices.MaxFunc(t.columns, func(a, b column) int { return a.index - b.index }).index
}

// fillRecord makes the value a JSON object. A table has no types, so each member is a string.
func (t *table) fillRecord(row *builder, cells []cell) error {
	row.Value = row.Value[:0]
	opening := byte('{')
	for _, c := range t.record {
		cell, err := t.cell(cells, c.index)
		if err != nil {
			return err
		}
		row.Value = append(append(row.Value, opening), c.name...)
		opening = ','
		if cell.null {
			row.Value = append(row.Value, "null"...)
			continue
		} else if !fitsQuoted(cell.text, db.MaxValueSize-len(row.Value)) {
			return errRecordSize
		}
		row.Value, err = jsontext.AppendQuote(row.Value, cell.text)
		if err != nil {
			return fmt.Errorf("%.40q is not UTF-8; save the file as UTF-8", t.header[c.index])
		}
	}
	row.Value = append(row.Value, '}')
	return nil
}

// fitsQuoted finds out, without using the memory, whether text as a JSON string may fit in room.
func fitsQuoted(text []byte, room int) bool {
	if longestEscape*len(text) <= room {
		return true
	}
	for _, c := range text {
		if c < ' ' && !strings.ContainsRune("\b\f\n\r\t", rune(c)) {
			room -= longestEscape - 1
		}
	}
	return len(text) <= room
}

// watch refuses a row that would replace another from which it differs in an ignored
// column. That column may well be part of the key, unless the user has named the key.
func (t *table) watch(key []byte, cells []cell) error {
	if len(t.ignored) == 0 || t.fields.named() {
		return nil
	}
	if t.watched == nil {
		t.seed, t.watched = maphash.MakeSeed(), map[uint64]uint64{}
	}
	var rest uint64
	for _, i := range t.ignored {
		if i < len(cells) && cells[i].filled() {
			rest += uint64(2*i+1) * maphash.Bytes(t.seed, cells[i].text)
		}
	}
	hash := maphash.Bytes(t.seed, key)
	earlier, seen := t.watched[hash]
	if seen && earlier != rest {
		return errors.New("it has the key of an earlier row, and differs from it in a column that is ignored; " +
			"name all the key's columns, as in --key tenant,key --value value, or let the last row win with --key key --value value")
	} else if !seen && len(t.watched) < maxWatched {
		t.watched[hash] = rest
	}
	return nil
}
