package sst

import (
	"bytes"
	"encoding/binary"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	kindMask    = 0b011
	flagExpires = 0b100
	// flagSeparated marks a row of kind kv.Value whose bytes are a [Reference].
	flagSeparated = 0b1000
	// rowOverhead is the most that a row adds to its key and value, with its slot.
	rowOverhead = 1 + 5*binary.MaxVarintLen64 + 2
)

// A base is what each row of a block is stored relative to: its first row.
// No row depends on its neighbour, so a block can be searched by halves and read
// in either direction.
type base struct {
	key     []byte
	seq     kv.Seq
	written kv.Time
}

// A blockBuilder appends one block at a time to the end of a table.
type blockBuilder struct {
	base
	start, rowsStart int    // offsets in the table
	slots            []byte // each row's offset from rowsStart
}

func (b *blockBuilder) rows() int { return len(b.slots) / 2 }

func (b *blockBuilder) begin(table []byte, first *kv.Entry) []byte {
	b.base = base{append(b.key[:0], first.Key...), first.Seq, first.Written}
	b.start = len(table)
	table = appendNumber(appendNumber(appendBytes(table, b.key), b.seq), b.written)
	b.rowsStart = len(table)
	return table
}

// add appends a row whose key has shared bytes in common with the first.
func (b *blockBuilder) add(table []byte, e *kv.Entry, shared int) []byte {
	b.slots = le.AppendUint16(b.slots, uint16(len(table)-b.rowsStart))
	table = appendBytes(appendNumber(table, shared), e.Key[shared:])
	flags := byte(e.Kind)
	if e.Separated {
		flags |= flagSeparated
	}
	if e.Expires == 0 {
		table = append(table, flags)
	} else {
		table = binary.AppendVarint(append(table, flags|flagExpires), int64(e.Expires-e.Written))
	}
	table = binary.AppendVarint(table, int64(e.Seq-b.seq))
	table = binary.AppendVarint(table, int64(e.Written-b.written))
	return append(table, e.Value...)
}

func (b *blockBuilder) finish(table []byte) []byte {
	table = le.AppendUint16(append(table, b.slots...), uint16(b.rows()))
	b.slots = b.slots[:0]
	return table
}

// A Block reads the rows of one data block at a time, reusing its buffers. The
// zero Block has no rows.
type Block struct {
	base
	rows, slots []byte
	content     []byte
	offset      int64
	packed      bool

	scratch   scratch
	entry     kv.Entry
	rowKey    []byte
	inherited int // how much of the first key rowKey is known to start with
}

// Open checks a stored block and points b at it. The frame must stay unchanged
// while b is in use.
func (b *Block) Open(r *Root, frame []byte, offset int64) error {
	content, packed, err := r.framer.open(frame, offset, &b.scratch)
	if err != nil {
		b.slots = nil
		return err
	}
	err = b.Reopen(content, offset)
	b.packed = packed
	return err
}

// Content returns the checked, decrypted and unpacked bytes of the block.
func (b *Block) Content() []byte { return b.content }

// Packed reports whether Open had to decompress the block.
func (b *Block) Packed() bool { return b.packed }

// Reopen points b at bytes that came from [Block.Content].
func (b *Block) Reopen(content []byte, offset int64) error {
	b.content, b.offset, b.packed, b.slots = content, offset, false, nil
	b.inherited = 0
	d := decoder{rest: content}
	b.base = base{d.bytes(), kv.Seq(d.number()), kv.Time(d.number())}
	end := len(d.rest) - 2
	if end < 0 {
		return malformed("block", offset)
	}
	start := end - 2*int(le.Uint16(d.rest[end:]))
	if start < 0 || start == end {
		return malformed("block", offset)
	}
	b.rows, b.slots = d.rest[:start], d.rest[start:end]
	return nil
}

// Release drops b's references to the block, and any buffer larger than limit.
func (b *Block) Release(limit int) {
	s := b.scratch
	if max(cap(s.decrypted), cap(s.unpacked)) > limit {
		s = scratch{}
	}
	*b = Block{scratch: s, rowKey: b.rowKey}
}

// Len returns the number of rows.
func (b *Block) Len() int { return len(b.slots) / 2 }

// row splits row i into its key, as a share of the first key and a suffix, and
// the rest. The rest is empty if the row is malformed.
func (b *Block) row(i int) (shared int, suffix, rest []byte) {
	start, end := int(le.Uint16(b.slots[2*i:])), len(b.rows)
	if i+1 < b.Len() {
		end = int(le.Uint16(b.slots[2*i+2:]))
	}
	if start+2 > end || end > len(b.rows) {
		return 0, nil, nil
	}
	row := b.rows[start:end:end]
	if shared, n := int(row[0]), 2+int(row[1]); row[0]|row[1] < 0x80 && shared <= len(b.key) && n <= len(row) {
		return shared, row[2:n], row[n:]
	}
	d := decoder{rest: row}
	if n := d.number(); n <= uint64(len(b.key)) {
		suffix = d.bytes()
		return int(n), suffix, d.rest
	}
	return 0, nil, nil
}

// Search returns the number of rows before key, and whether the next has key.
func (b *Block) Search(key []byte) (i int, found bool, err error) {
	common := kv.SharedPrefix(key, b.key)
	if bytes.Compare(key[common:], b.key[common:]) < 0 {
		return 0, false, nil
	}
	for end := b.Len(); i < end; {
		mid := (i + end) / 2
		shared, suffix, rest := b.row(mid)
		if len(rest) == 0 {
			return 0, false, malformed("row in the block", b.offset)
		}
		order := -1 // a row that follows the first key further than key does is smaller
		if shared <= common {
			order = bytes.Compare(suffix, key[shared:])
		}
		switch {
		case order < 0:
			i = mid + 1
		case order > 0:
			end = mid
		default:
			return mid, true, nil
		}
	}
	return i, false, nil
}

// Entry returns row i, which is valid until the next call on b and whose bytes
// must not be changed.
func (b *Block) Entry(i int) (*Entry, error) {
	shared, suffix, rest := b.row(i)
	if len(rest) == 0 || rest[0] > kindMask|flagExpires && rest[0]&^flagExpires != flagSeparated {
		return nil, malformed("row in the block", b.offset)
	}
	e, flags := &b.entry, rest[0]
	if b.inherited < shared {
		b.rowKey = append(b.rowKey[:0], b.key[:shared]...)
	}
	b.rowKey, b.inherited = append(b.rowKey[:shared], suffix...), shared
	var life, seq, written int64
	at := 1
	if flags&flagExpires != 0 {
		life, at = signedAt(rest, at)
	}
	seq, at = signedAt(rest, at)
	written, at = signedAt(rest, at)
	if at > len(rest) {
		return nil, malformed("row in the block", b.offset)
	}
	e.Key, e.Value = b.rowKey, rest[at:]
	e.Kind, e.Separated = kv.Kind(flags&kindMask), flags&flagSeparated != 0
	e.Seq, e.Written, e.Expires = b.seq+kv.Seq(seq), b.written+kv.Time(written), 0
	if flags&flagExpires != 0 {
		e.Expires = e.Written + kv.Time(life)
	}
	return e, nil
}

// Get returns the row that has key, or nil.
func (b *Block) Get(key []byte) (*Entry, error) {
	i, found, err := b.Search(key)
	if !found {
		return nil, err
	}
	return b.Entry(i)
}
