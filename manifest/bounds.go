package manifest

import (
	"bytes"
	"errors"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/record"
)

const (
	// exactBound is the length up to which a table's bounds are always listed exactly.
	exactBound = 128
	// precision is how many bytes a shortened bound keeps after those that all the table's keys share.
	precision = 16
	// leastShared is the shortest prefix that is worth storing only once.
	leastShared = 32
)

// shorten cuts long bounds down to what tells the table from its neighbours. That widens
// them a little, but never beyond room.
func (t *TableMeta) shorten(room kv.Range) {
	start, end := t.Bounds.Start, t.Bounds.End
	if !room.Covers(t.Bounds) {
		return
	}
	keep := max(exactBound, kv.SharedPrefix(start, end)+precision)
	if n := max(keep, kv.SharedPrefix(start, room.Start)+1); n < len(start) {
		t.Bounds.Start = bytes.Clone(start[:n])
	}
	if n := max(keep, kv.SharedPrefix(end, room.End)+1); n < len(end) {
		if after := kv.Prefix(end[:n]).End; len(after) > 0 && kv.CompareEnds(after, room.End) <= 0 {
			t.Bounds.End = after
		}
	}
}

// A packedKey is a key, less the prefix that it shares with the one stored before it.
type packedKey struct {
	shared int
	rest   []byte
}

type packedRange struct{ start, end packedKey }

func packedRangeList(c *record.Codec, ranges *[]packedRange) {
	record.List(c, 1, ranges, func(c *record.Codec, r *packedRange) {
		record.Bytes(c, 1, &r.start.rest)
		record.Bytes(c, 2, &r.end.rest)
		record.Int(c, 3, &r.start.shared)
		record.Int(c, 4, &r.end.shared)
	})
}

// A packer packs or unpacks keys in turn.
type packer struct{ last []byte }

func (p *packer) pack(key []byte) packedKey {
	shared := kv.SharedPrefix(p.last, key)
	if len(key) > 0 {
		p.last = key
	}
	if shared < leastShared {
		return packedKey{rest: key}
	}
	return packedKey{shared, key[shared:]}
}

func (p *packer) unpack(k packedKey) ([]byte, error) {
	if k.shared < 0 || k.shared > len(p.last) {
		return nil, errors.New("a key shares more bytes than the one before it has")
	}
	key := k.rest
	if k.shared > 0 {
		key = append(p.last[:k.shared:k.shared], k.rest...)
	}
	if len(key) > 0 {
		p.last = key
	}
	return key, nil
}

// encodeRanges returns the stored form of ranges. The first format cannot share prefixes.
func encodeRanges(ranges []*kv.Range, share bool) []byte {
	var p packer
	packed := make([]packedRange, len(ranges))
	for i, r := range ranges {
		packed[i] = packedRange{packedKey{rest: r.Start}, packedKey{rest: r.End}}
		if share {
			packed[i] = packedRange{p.pack(r.Start), p.pack(r.End)}
		}
	}
	return record.Encode(nil, &packed, packedRangeList)
}

// decodeRanges fills places from data.
func decodeRanges(data []byte, places []*kv.Range) (err error) {
	packed := make([]packedRange, 0, len(places))
	if err := record.Decode(data, &packed, packedRangeList); err != nil {
		return err
	}
	if len(places) != len(packed) {
		return errors.New("wrong number of key ranges")
	}
	var p packer
	for i, place := range places {
		if place.Start, err = p.unpack(packed[i].start); err != nil {
			return err
		}
		if place.End, err = p.unpack(packed[i].end); err != nil {
			return err
		}
	}
	return nil
}
