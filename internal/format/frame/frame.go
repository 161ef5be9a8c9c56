// Package frame is the envelope of every stored object that is read whole: a
// magic number, a format version, a payload and a checksum.
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Format is the newest format version that this code reads and writes.
const Format = 2

// envelope is the version in the envelopes that this code writes. Their shape is still
// that of the first format, and a program of that time must be able to read the pins and
// seals of a newer one. It is the manifest's own format that shuts such a program out.
const envelope = 1

// The sizes of the envelope's two ends.
const (
	HeaderSize  = 6
	TrailerSize = 4
)

// A Magic is the four bytes that tell one kind of object from another.
type Magic string

// The kinds of framed object.
const (
	Manifest Magic = "SKVM"
	Page     Magic = "SKVG"
	Chapter  Magic = "SKVH"
	Slot     Magic = "SKVW"
	Record   Magic = "SKVR"
	Pin      Magic = "SKVP"
	Operator Magic = "SKVO"
	Marker   Magic = "SKVI"
	HotList  Magic = "SKVL"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Begin appends a header to dst, which must be empty.
func Begin(dst []byte, magic Magic) []byte {
	return binary.LittleEndian.AppendUint16(append(dst, magic...), envelope)
}

// End appends the checksum to a header and payload.
func End(b []byte) []byte { return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli)) }

// Wrap returns payload in an envelope.
func Wrap(magic Magic, payload []byte) []byte { return End(append(Begin(nil, magic), payload...)) }

// Open checks the envelope of the named object and returns its payload.
func Open(name string, magic Magic, data []byte) ([]byte, error) {
	end := len(data) - TrailerSize
	switch {
	case end < HeaderSize:
		return nil, kv.Corrupt(name, fmt.Errorf("it has only %d bytes", len(data)))
	case Magic(data[:4]) != magic:
		return nil, kv.Corrupt(name, errors.New("wrong magic number"))
	case binary.LittleEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli):
		return nil, kv.Corrupt(name, errors.New("checksum mismatch"))
	}
	if format := binary.LittleEndian.Uint16(data[4:]); format > Format {
		return nil, TooNew(name, uint64(format))
	}
	return data[HeaderSize:end], nil
}

// TooNew is the error for an object written by a later release.
func TooNew(name string, format uint64) error {
	return fmt.Errorf("%w: %s has format version %d, but this release knows only up to %d; upgrade slatekv",
		kv.ErrInvalid, name, format, Format)
}
