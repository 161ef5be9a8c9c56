package rowio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

// maxCells is four times as many columns as a spreadsheet has.
const maxCells = 1 << 16

// A dialect is how a table writes its cells.
type dialect struct {
	separator byte
	quoting   Quoting
	// padLeft and padRight say that spaces on that side of a cell are not data.
	padLeft, padRight bool
	// drawn says that the table is laid out for people, as in Markdown: quotes are
	// text, and \| is a bar.
	drawn bool
}

type cell struct {
	text   []byte
	quoted bool
	null   bool
}

// A recordReader splits lines into cells. A quote in the middle of an unquoted cell is
// text, as in 5" or {"a":1}, but a quoted cell must be well formed. It stands in for
// encoding/csv, which has no limit on a record and does not say which cells had quotes.
type recordReader struct {
	dialect
	lines *lineReader // nil if a record must end with its first line
	start int         // the line on which the record starts
	cells []cell
	text  []byte // of the cells
}

// split returns the cells of the record that starts with line, valid until the next call.
func (r *recordReader) split(line []byte) ([]cell, error) {
	r.cells, r.text = r.cells[:0], r.text[:0]
	if r.quoting == BackslashQuoting && !utf8.Valid(line) {
		return nil, r.fault(errNotUTF8)
	}
	for len(r.cells) < maxCells {
		if r.padLeft {
			line = bytes.TrimLeft(line, " ")
		}
		var c cell
		var err error
		from := len(r.text)
		if bytes.HasPrefix(line, []byte(`"`)) && !r.drawn && (r.quoting == CSVQuoting || r.quoting == UnknownQuoting) {
			c.quoted = true
			line, err = r.quoted(line[1:])
		} else {
			line, c.null, err = r.bare(line)
		}
		if err != nil {
			return nil, err
		}
		c.text = r.text[from:]
		r.cells = append(r.cells, c)
		if len(line) == 0 {
			return r.cells, nil
		}
		line = line[1:]
	}
	return nil, r.fault(fmt.Errorf("it has more than %d cells; put each row on a line of its own", maxCells))
}

func (r *recordReader) fault(err error) error { return &LineError{r.start, err} }

// bare reads a cell that has no quotes. It returns the line from the next separator on.
func (r *recordReader) bare(line []byte) (rest []byte, null bool, err error) {
	end := bytes.IndexByte(line, r.separator)
	for r.drawn && end > 0 && line[end-1] == '\\' {
		r.text = append(append(r.text, line[:end-1]...), r.separator)
		line = line[end+1:]
		end = bytes.IndexByte(line, r.separator)
	}
	if end < 0 {
		end = len(line)
	}
	text, rest := line[:end], line[end:]
	if r.padRight {
		text = bytes.TrimRight(text, " ")
	}
	if r.quoting != BackslashQuoting {
		r.text = append(r.text, text...)
		return rest, false, nil
	} else if string(text) == sqlNull {
		return rest, true, nil
	}
	var ok bool
	r.text, ok = appendUnescaped(r.text, text)
	if !ok {
		return nil, false, r.fault(errEscape)
	}
	return rest, false, nil
}

// quoted reads a cell from after its opening quote. It returns what is left of the line
// on which the cell ends, from the next separator on.
func (r *recordReader) quoted(line []byte) ([]byte, error) {
	from := len(r.text)
	var earlier spill // the cell's lines before the current one
	for {
		text, rest, found := bytes.Cut(line, []byte(`"`))
		r.text = append(r.text, text...)
		switch {
		case earlier.size+len(r.text) > r.limit():
			return nil, r.fault(errQuote)
		case found && bytes.HasPrefix(rest, []byte(`"`)):
			r.text, line = append(r.text, '"'), rest[1:]
		case found:
			if earlier.size > 0 {
				earlier.write(r.text[from:])
				r.text = earlier.drain(r.text[:from])
			}
			return r.afterQuote(rest)
		case r.lines == nil:
			return nil, r.fault(errQuote)
		default:
			r.text = append(r.text, r.lines.ending...)
			if len(r.text)-from >= spillChunk {
				earlier.write(r.text[from:])
				r.text = r.text[:from]
			}
			var err error
			line, err = r.lines.next()
			if errors.Is(err, io.EOF) {
				return nil, r.fault(errQuote)
			} else if err != nil {
				return nil, err
			}
		}
	}
}

func (r *recordReader) limit() int {
	if r.lines == nil {
		return maxHeader
	}
	return r.lines.limit
}

func (r *recordReader) afterQuote(rest []byte) ([]byte, error) {
	if r.padRight {
		rest = bytes.TrimLeft(rest, " ")
	}
	if len(rest) > 0 && rest[0] != r.separator {
		return nil, r.fault(errQuote)
	}
	return rest, nil
}

// ambiguous returns an error if c, of a table whose quoting is unknown, reads in two ways.
func (r *recordReader) ambiguous(c cell) error {
	if r.quoting != UnknownQuoting || r.drawn {
		return nil
	}
	if c.quoted {
		// Quotes are a writer's own only if the cell needs them. One with both a line break
		// and a separator may be several rows that lie between two stray quotes.
		breaks, splits := bytes.ContainsAny(c.text, lineBreaks), bytes.IndexByte(c.text, r.separator) >= 0
		if breaks == splits && (breaks || bytes.IndexByte(c.text, '"') < 0) {
			return errAmbiguousQuote
		}
	} else if r.separator == '\t' && bytes.IndexByte(c.text, '\\') >= 0 {
		if _, escaped := appendUnescaped(nil, c.text); escaped || string(c.text) == sqlNull {
			return errAmbiguousEscape
		}
	}
	return nil
}
