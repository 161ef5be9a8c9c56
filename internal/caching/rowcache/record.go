package rowcache

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A row is laid out in the log as
//
//	tag and dead flag (4 bytes), generation (4),
//	varints: space, key length, value length, sequence, written, expires,
//	key, value
//
// which for typical rows is a header of 23 bytes.
const (
	fixedHeader = 8
	varints     = 6
	maxHeader   = fixedHeader + varints*binary.MaxVarintLen64
	deadFlag    = 1 << 31
)

// A record is the decoded header of a row in the log.
type record struct {
	pos                    position
	tag                    tag
	gen                    Gen
	dead                   bool
	space                  uint64
	size, keyLen, valueLen int
	seq                    kv.Seq
	written, expires       kv.Time
}

// An incoming row is one that is offered to a shard.
type incoming struct {
	owner      *Space
	key, value []byte
	tag        tag
	gen        Gen
	fields     [varints]uint64
	size       int // in the log
}

func newRow(sp *Space, key []byte, t tag, g Gen, r *Row) incoming {
	in := incoming{owner: sp, key: key, value: r.Value, tag: t, gen: g, size: fixedHeader + len(key) + len(r.Value)}
	in.fields = [varints]uint64{sp.id, uint64(len(key)), uint64(len(r.Value)), uint64(r.Seq), uint64(r.Written), uint64(r.Expires)}
	for _, f := range &in.fields {
		in.size += int(uint(bits.Len64(f|1)+6) / 7)
	}
	return in
}

func (l *log) encode(pos position, in *incoming) {
	b := binary.LittleEndian.AppendUint32(make([]byte, 0, maxHeader), uint32(in.tag))
	b = binary.LittleEndian.AppendUint32(b, uint32(in.gen))
	for _, f := range &in.fields {
		b = binary.AppendUvarint(b, f)
	}
	l.write(l.write(l.write(pos, b), in.key), in.value)
}

func (l *log) decode(pos position, rec *record) {
	b := l.from(pos)
	if len(b) < maxHeader {
		b = l.appendTo(make([]byte, 0, maxHeader), pos, min(maxHeader, int((l.head-pos)&positionMask)))
	}
	var fields [varints]uint64
	n := fixedHeader
	for i := range fields {
		f, width := binary.Uvarint(b[n:])
		fields[i], n = f, n+width
	}
	first := binary.LittleEndian.Uint32(b)
	rec.pos, rec.tag, rec.dead = pos, tag(first&^deadFlag), first&deadFlag != 0
	rec.gen = Gen(binary.LittleEndian.Uint32(b[4:]))
	rec.space, rec.keyLen, rec.valueLen = fields[0], int(fields[1]), int(fields[2])
	rec.seq, rec.written, rec.expires = kv.Seq(fields[3]), kv.Time(fields[4]), kv.Time(fields[5])
	rec.size = n + rec.keyLen + rec.valueLen
}

// key is valid until the next call on the log.
func (l *log) key(rec *record) []byte {
	return l.view(rec.pos+position(rec.size-rec.valueLen-rec.keyLen), rec.keyLen)
}

// row returns a row, with its value appended to dst.
func (l *log) row(rec *record, dst []byte) Row {
	return Row{l.appendTo(dst, rec.pos+position(rec.size-rec.valueLen), rec.valueLen), rec.seq, rec.written, rec.expires}
}

func (l *log) hasKey(rec *record, key []byte) bool {
	if rec.keyLen != len(key) {
		return false
	}
	for pos := rec.pos + position(rec.size-rec.valueLen-rec.keyLen); len(key) > 0; {
		b := l.from(pos)
		n := min(len(b), len(key))
		if !bytes.Equal(b[:n], key[:n]) {
			return false
		}
		pos, key = pos+position(n), key[n:]
	}
	return true
}

func (l *log) markDead(rec *record)      { l.writeUint32(rec.pos, uint32(rec.tag)|deadFlag) }
func (l *log) setGen(rec *record, g Gen) { l.writeUint32(rec.pos+4, uint32(g)) }

func (l *log) writeUint32(pos position, v uint32) {
	l.write(pos, binary.LittleEndian.AppendUint32(make([]byte, 0, 4), v))
}
