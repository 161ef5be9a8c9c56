package sst

import (
	"encoding/binary"

	"github.com/slatekv/slatekv/internal/base/kv"
)

var le = binary.LittleEndian

func appendNumber[N ~int | ~int64 | ~uint32 | ~uint64](b []byte, n N) []byte {
	return binary.AppendUvarint(b, uint64(n))
}

func appendBytes(b, s []byte) []byte { return append(appendNumber(b, len(s)), s...) }

func appendRange(b []byte, r kv.Range) []byte { return appendBytes(appendBytes(b, r.Start), r.End) }

// A decoder consumes untrusted bytes. After a failure it yields zeros, so a
// caller may check once, at the end.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) number() uint64 {
	if len(d.rest) > 0 && d.rest[0] < 0x80 {
		n := d.rest[0]
		d.rest = d.rest[1:]
		return uint64(n)
	}
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// signedAt reads the varint at b[at:], and returns where it ends. That is beyond b if it is
// malformed. It is small enough to be inlined, since a scan calls it for every row.
func signedAt(b []byte, at int) (int64, int) {
	var n uint64
	for shift := 0; at < len(b) && shift < 64; shift += 7 {
		n |= uint64(b[at]&0x7f) << shift
		at++
		if b[at-1] < 0x80 {
			return int64(n>>1) ^ -int64(n&1), at
		}
	}
	return 0, len(b) + 1
}

// count reads a number of things that take at least a byte each, and so is safe
// to allocate by.
func (d *decoder) count() int {
	n := d.number()
	if n > uint64(len(d.rest)) {
		d.fail()
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() []byte {
	n := d.count()
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

// keyRange copies a range out of the input.
func (d *decoder) keyRange() kv.Range {
	return kv.Range{Start: append([]byte(nil), d.bytes()...), End: append([]byte(nil), d.bytes()...)}
}

// advance adds a stored positive step to a position within a table.
func (d *decoder) advance(from uint32) uint32 {
	n := d.number()
	if n == 0 || n > uint64(MaxSize-from) {
		d.fail()
		return from
	}
	return from + uint32(n)
}
