package rowio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/slatekv/slatekv/db"
)

const (
	// readSize is the most that is asked of the input at once.
	readSize = 256 << 10
	// maxRecord fits the largest row with every byte escaped as \u00XX.
	maxRecord = 6*(db.MaxKeySize+db.MaxValueSize) + 1<<10
)

var errTooLong = fmt.Errorf("it is longer than any row can be (a value is at most %d MiB)", db.MaxValueSize>>20)

// A lineReader splits text into lines, and never waits for input beyond the line
// that it returns.
type lineReader struct {
	text   *bufio.Reader
	limit  int
	number int // of the last line returned
	long   []byte
}

func newLineReader(r io.Reader) *lineReader {
	text := transform.NewReader(bufio.NewReaderSize(r, readSize), unicode.BOMOverride(transform.Nop))
	return &lineReader{text: bufio.NewReaderSize(text, 64<<10), limit: maxRecord}
}

// next returns a line without its ending, valid until the next call. A line that a
// failure of the input has cut short is never returned.
func (l *lineReader) next() ([]byte, error) {
	if l.number == 0 && l.endsInCR() {
		l.text = bufio.NewReaderSize(crAsLF{l.text}, l.text.Size())
	}
	line, err := l.text.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		l.long = append(l.long[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) && len(l.long) <= l.limit {
			line, err = l.text.ReadSlice('\n')
			l.long = append(l.long, line...)
		}
		line = l.long
	}
	if len(line) > l.limit {
		return nil, &LineError{l.number + 1, errTooLong}
	} else if err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)) {
		return nil, err
	}
	l.number++
	return bytes.TrimRight(line, "\r\n"), nil
}

// endsInCR reports whether the first line ends in a carriage return alone, as every
// line does in a spreadsheet's "CSV (Macintosh)".
func (l *lineReader) endsInCR() (afterCR bool) {
	for i := 0; ; i++ {
		head, err := l.text.Peek(i + 1)
		if err != nil {
			return afterCR // the transform.Reader will give that error again
		} else if head[i] == '\n' || afterCR && head[i] != '\r' {
			return head[i] != '\n'
		}
		afterCR = head[i] == '\r'
	}
}

type crAsLF struct{ io.Reader }

func (r crAsLF) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	return n, err
}

// nextFilled is like next, but passes over blank lines.
func (l *lineReader) nextFilled() ([]byte, error) {
	for {
		if line, err := l.next(); err != nil || len(bytes.TrimSpace(line)) > 0 {
			return line, err
		}
	}
}
