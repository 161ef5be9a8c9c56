package diskcache

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// The index file is a header and then one record for each slot of the data file.
// Both are recordSize bytes long, little-endian, and end in a CRC-32C.
//
//	header  magic (16), version (4), page size (4), zero (4)
//	record  key (16), object size (8), page number (4)
//
// A record's checksum is seeded with its slot. One that fails means an empty slot.
const (
	magic      = "slatekv.diskidx\n"
	version    = 1
	recordSize = 32
	summed     = recordSize - 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// An ID names the content of one immutable object.
type ID struct {
	Key  [16]byte
	Size int64
}

// A record says which page a slot holds.
type record struct {
	slot slotNumber
	id   ID
	page int
}

func encodeHeader(pageSize int64) []byte {
	b := binary.LittleEndian.AppendUint32([]byte(magic), version)
	b = binary.LittleEndian.AppendUint32(b, uint32(pageSize))
	b = binary.LittleEndian.AppendUint32(b, 0)
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func recordOffset(s slotNumber) int64 { return recordSize * (1 + int64(s)) }

func (r record) encode() []byte {
	b := append(make([]byte, 0, recordSize), r.id.Key[:]...)
	b = binary.LittleEndian.AppendUint64(b, uint64(r.id.Size))
	b = binary.LittleEndian.AppendUint32(b, uint32(r.page))
	return binary.LittleEndian.AppendUint32(b, crc32.Update(uint32(r.slot), castagnoli, b))
}

// decodeIndex returns the intact records of an index file, in slot order. It
// returns false unless the file has this version and page size.
func decodeIndex(b []byte, pageSize int64) ([]record, bool) {
	b, ok := bytes.CutPrefix(b, encodeHeader(pageSize))
	if !ok {
		return nil, false
	}
	records := make([]record, 0, len(b)/recordSize)
	for s := slotNumber(0); len(b) >= recordSize; s, b = s+1, b[recordSize:] {
		id := ID{[16]byte(b), int64(binary.LittleEndian.Uint64(b[16:]))}
		page := int32(binary.LittleEndian.Uint32(b[24:]))
		intact := binary.LittleEndian.Uint32(b[summed:]) == crc32.Update(uint32(s), castagnoli, b[:summed])
		if intact && page >= 0 && int64(page)*pageSize < id.Size {
			records = append(records, record{s, id, int(page)})
		}
	}
	return records, true
}
