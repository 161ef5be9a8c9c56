package rowio

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/slatekv/slatekv/db"
)

const (
	// readSize is the most that is asked of the input at once.
	readSize = 256 << 10
	// largestRow leaves room for names, an expiry and other columns.
	largestRow = db.MaxKeySize + db.MaxValueSize + 1<<20
	// longestEscape is the length of \u0000, which stands for one byte.
	longestEscape = 6
	// lineBreaks are the characters that end lines.
	lineBreaks = "\r\n"
)

var (
	errTooLong    = fmt.Errorf("it is longer than any row can be (a value is at most %d MiB); put each row on a line of its own", db.MaxValueSize>>20)
	byteOrderMark = []byte("\ufeff")
)

// A lineReader splits text into lines, and never waits for input beyond the line
// that it returns.
type lineReader struct {
	text   *bufio.Reader
	limit  int    // on the text of a row, once its escapes are undone
	number int    // of the last line returned
	ending []byte // of that line, as the input has it
	loneCR bool   // a carriage return alone ends a line too
	long   []byte
}

func newLineReader(r io.Reader, hex bool) *lineReader {
	text := transform.NewReader(bufio.NewReaderSize(r, readSize), unicode.BOMOverride(transform.Nop))
	l := &lineReader{text: bufio.NewReaderSize(text, 64<<10), limit: base64.StdEncoding.EncodedLen(largestRow)}
	if hex {
		l.limit = 2 * largestRow
	}
	return l
}

// next returns a line without its ending, valid until the next call. A line that a
// failure of the input has cut short is never returned.
func (l *lineReader) next() ([]byte, error) {
	if l.number == 0 {
		l.loneCR = l.endsInCR()
	}
	line, err := l.readSlice()
	if errors.Is(err, bufio.ErrBufferFull) {
		line, err = l.finishLong(line)
	}
	if err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)) {
		return nil, err
	}
	l.number++
	text := bytes.TrimRight(line, lineBreaks)
	l.ending = line[len(text):]
	return text, nil
}

// readSlice is like [bufio.Reader.ReadSlice], up to the end of a line.
func (l *lineReader) readSlice() ([]byte, error) {
	if !l.loneCR {
		return l.text.ReadSlice('\n')
	}
	for searched := 0; ; {
		_, err := l.text.Peek(searched + 1)
		head, _ := l.text.Peek(l.text.Buffered())
		if i := bytes.IndexAny(head[searched:], lineBreaks); i >= 0 {
			head, err = head[:searched+i+1], nil
		} else if err == nil {
			searched = len(head)
			continue
		}
		_, _ = l.text.Discard(len(head)) // they are buffered
		return head, err
	}
}

// finishLong reads the rest of a line that overflows the buffer. It gives up as soon as
// the line cannot be a row, even if every backslash and quote in it is an escape.
func (l *lineReader) finishLong(piece []byte) ([]byte, error) {
	var line spill
	escapes, err := 0, bufio.ErrBufferFull
	for {
		line.write(piece)
		escapes += (longestEscape-1)*bytes.Count(piece, []byte(`\`)) + bytes.Count(piece, []byte(`"`))/2
		if line.size-escapes > l.limit || line.size > longestEscape*largestRow {
			return nil, &LineError{l.number + 1, errTooLong}
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			l.long = line.drain(l.long[:0])
			return l.long, err
		}
		piece, err = l.readSlice()
	}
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

// nextFilled is like next, but passes over blank lines, and the byte order mark that
// is left where files were joined.
func (l *lineReader) nextFilled() ([]byte, error) {
	for {
		line, err := l.next()
		line = bytes.TrimPrefix(line, byteOrderMark)
		if err != nil || isFilled(line) {
			return line, err
		}
	}
}

func isFilled(text []byte) bool { return len(bytes.TrimSpace(text)) > 0 }

const spillChunk = 64 << 10

// A spill gathers text whose end has not been seen. It never moves what it holds, so
// input that is refused at a limit costs that limit, and not the several times as much
// that a growing slice leaves behind.
type spill struct {
	chunks [][]byte
	size   int
}

func (s *spill) write(text []byte) {
	for len(text) > 0 {
		used := s.size % spillChunk
		if used == 0 {
			s.chunks = append(s.chunks, make([]byte, spillChunk))
		}
		n := copy(s.chunks[len(s.chunks)-1][used:], text)
		text, s.size = text[n:], s.size+n
	}
}

// drain appends the text to dst, and empties s.
func (s *spill) drain(dst []byte) []byte {
	dst = slices.Grow(dst, s.size)
	for i, chunk := range s.chunks {
		dst = append(dst, chunk[:min(spillChunk, s.size-i*spillChunk)]...)
	}
	*s = spill{}
	return dst
}
