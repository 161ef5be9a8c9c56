package rowio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow is the most that the zstd command unpacks with unless told otherwise.
const maxWindow = 128 << 20

// Unpack returns the content of r, which may be compressed with gzip or zstd. It reads
// nothing until it is read itself, and holds nothing that must be closed.
func Unpack(r io.Reader) io.Reader { return &unpacker{raw: bufio.NewReaderSize(r, readSize)} }

type unpacker struct {
	raw     *bufio.Reader
	content io.Reader
	format  string // empty if there is no compression
}

func (u *unpacker) Read(p []byte) (int, error) {
	if u.content == nil {
		if err := u.open(); err != nil {
			return 0, u.explain(err)
		}
	}
	n, err := u.content.Read(p)
	return n, u.explain(err)
}

func (u *unpacker) open() (err error) {
	magic, err := u.raw.Peek(4)
	switch {
	case errors.Is(err, io.EOF):
		u.content = bytes.NewReader(magic)
		return nil
	case err != nil:
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		u.format = "gzip"
		u.content, err = gzip.NewReader(u.raw)
	case string(magic) == "\x28\xb5\x2f\xfd", string(magic) == "\x50\x2a\x4d\x18": // pzstd starts with the second
		u.format = "zstd"
		u.content, err = zstd.NewReader(u.raw, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxWindow))
	default:
		u.content = u.raw
	}
	return err
}

func (u *unpacker) explain(err error) error {
	switch {
	case err == nil || u.format == "" || errors.Is(err, io.EOF):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the %s data is cut short; get a whole copy of the file", u.format)
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fmt.Errorf("the zstd data needs more than %d MiB of memory; unpack it with `zstd -dc --long=31`", maxWindow>>20)
	}
	return fmt.Errorf("the %s data is damaged, so rows before this point may be wrong too; import a good copy of the file: %w", u.format, err)
}
