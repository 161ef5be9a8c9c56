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

var (
	errTooLong  = fmt.Errorf("it is longer than any row can be (a value is at most %d MiB)", db.MaxValueSize>>20)
	errBadUTF16 = errors.New("it has half of a UTF-16 character, or the U+FFFD that stands for one; mend it, or save the file as UTF-8")
)

// A lineReader splits text into lines, and never waits for input beyond the line
// that it returns.
type lineReader struct {
	raw    *bufio.Reader
	text   *bufio.Reader
	utf16  bool // the decoder then puts U+FFFD in the place of damage, and reports none
	limit  int
	number int // of the last line returned
	long   []byte
}

func newLineReader(r io.Reader) *lineReader {
	raw := bufio.NewReaderSize(r, readSize)
	text := transform.NewReader(raw, unicode.BOMOverride(transform.Nop))
	return &lineReader{raw: raw, text: bufio.NewReaderSize(text, 64<<10), limit: maxRecord}
}

// next returns a line without its ending, valid until the next call. A line that a
// failure of the input has cut short is never returned.
func (l *lineReader) next() ([]byte, error) {
	if l.number == 0 {
		if err := l.begin(); err != nil {
			return nil, err
		}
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
	} else if l.utf16 && bytes.ContainsRune(line, '\ufffd') {
		return nil, &LineError{l.number + 1, errBadUTF16}
	}
	l.number++
	return bytes.TrimRight(line, "\r\n"), nil
}

// begin learns from the start of the input what the other lines are like.
func (l *lineReader) begin() error {
	head, err := l.raw.Peek(1)
	if err != nil {
		return err
	}
	l.utf16 = head[0] >= 0xfe // as both byte order marks start, and no UTF-8 does
	if l.endsInCR() {
		l.text = bufio.NewReaderSize(crAsLF{l.text}, l.text.Size())
	}
	return nil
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
