// Package hotlist is the format of the hot list: the object in which a process tells its
// successors which rows are worth caching.
//
// The list cuts the key space into spans of about 128 hot rows each, so a reader can tell
// where they lie thickly. Within a span it names each row by a hash of its key. It holds no
// value, so a wrong list can cost time but cannot change what a read returns.
package hotlist

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
)

const (
	maxRows     = 4 << 20
	rowsPerSpan = 128
	maxSpans    = maxRows / rowsPerSpan
	maxStart    = 256 // the bytes of a span's start
	countBits   = 4
	maxCount    = 1<<countBits - 1
)

// A Count says how often a row was read lately, from 1 to 15.
type Count = uint8

// A row packs the top 28 bits of its key's hash above its count.
type row uint32

func newRow(hash uint64, n Count) row { return row(hash>>32)&^maxCount | row(min(n, maxCount)) }

// rank orders rows by their counts, and those of one count at random.
func (r row) rank() uint32 { return uint32(r<<(32-countBits) | r>>countBits) }

// A Span is the hot rows from its start up to the start of the next.
type Span struct {
	start []byte
	rows  []row // sorted
}

// Len returns the number of hot rows.
func (s *Span) Len() int { return len(s.rows) }

// Reads returns the sum of their counts.
func (s *Span) Reads() (sum int64) {
	for _, r := range s.rows {
		sum += int64(r & maxCount)
	}
	return sum
}

// Count returns the count of a key within the span, or zero if it is not hot.
func (s *Span) Count(key []byte) Count {
	want := newRow(xxhash.Sum64(key), 0)
	if i, _ := slices.BinarySearch(s.rows, want); i < len(s.rows) && s.rows[i]&^maxCount == want {
		return Count(s.rows[i] & maxCount)
	}
	return 0
}

// A List is spans in key order. The first starts before all keys.
type List []Span

// Find returns the index of the span that holds key.
func (l List) Find(key []byte) int {
	return sort.Search(len(l), func(i int) bool { return bytes.Compare(l[i].start, key) > 0 }) - 1
}

// Keys returns the range of the spans from first to end-1.
func (l List) Keys(first, end int) kv.Range {
	if end == len(l) {
		return kv.Range{Start: l[first].start}
	}
	return kv.Range{Start: l[first].start, End: l[end].start}
}

// Len returns the number of hot rows.
func (l List) Len() (rows int) {
	for i := range l {
		rows += l[i].Len()
	}
	return rows
}

// Build lists about the hottest 4 million of some keys, which come in any order. It goes through
// them twice, and keeps none but the starts of the spans.
func Build(keys iter.Seq2[[]byte, Count]) List { return build(keys, maxSpans) }

func build(keys iter.Seq2[[]byte, Count], spans int) List {
	l, least := cut(keys, spans)
	room := spans * rowsPerSpan * 5 / 4 // the sample may have misled
	for key, n := range keys {
		if r := newRow(xxhash.Sum64(key), n); r.rank() >= least && room > 0 {
			span := &l[l.Find(key)]
			span.rows = append(span.rows, r)
			room--
		}
	}
	for i := range l {
		slices.Sort(l[i].rows)
	}
	return l
}

// cut starts an empty span at each of a sample of the keys. If those are too many it keeps
// the hottest, and returns the least rank that there is room for.
func cut(keys iter.Seq2[[]byte, Count], spans int) (l List, least uint32) {
	type sample struct {
		start []byte
		rank  uint32
	}
	var samples []sample
	for key, n := range keys {
		if hash := xxhash.Sum64(key); hash%rowsPerSpan == 0 {
			samples = append(samples, sample{bytes.Clone(key[:min(len(key), maxStart)]), newRow(hash, n).rank()})
		}
	}
	if len(samples) >= spans {
		slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(b.rank, a.rank) })
		samples, least = samples[:spans-1], samples[spans-1].rank
	}
	l = List{{}}
	for _, s := range samples {
		l = append(l, Span{start: s.start})
	}
	slices.SortFunc(l, func(a, b Span) int { return bytes.Compare(a.start, b.start) })
	return slices.CompactFunc(l, func(a, b Span) bool { return bytes.Equal(a.start, b.start) }), least
}

// Encode returns the list as an object of a database, encrypted unless key is empty.
func (l List) Encode(database layout.ID, keyring *crypt.Keyring, key crypt.KeyID) ([]byte, error) {
	salt := crypt.Salt(layout.NewID())
	cipher, err := crypt.New(keyring, key, salt)
	if err != nil {
		return nil, err
	}
	body := make([]byte, 0, 4*l.Len()+32*len(l))
	for _, s := range l {
		body = append(binary.AppendUvarint(body, uint64(len(s.start))), s.start...)
		body = binary.AppendUvarint(body, uint64(len(s.rows)))
		for _, r := range s.rows {
			body = binary.LittleEndian.AppendUint32(body, uint32(r))
		}
	}
	head := slices.Concat(frame.Begin(nil, frame.HotList), database[:], salt[:], []byte{byte(len(key))}, []byte(key))
	return frame.End(cipher.Seal(slices.Grow(head, len(body)+crypt.Overhead+frame.TrailerSize), body, 0)), nil
}

// Decode reverses Encode.
func Decode(database layout.ID, keyring *crypt.Keyring, data []byte) (List, error) {
	const saltAt, keyAt = len(layout.ID{}), len(layout.ID{}) + len(crypt.Salt{}) + 1
	name := database.HotList()
	b, err := frame.Open(name, frame.HotList, data)
	if err != nil {
		return nil, err
	}
	if len(b) < keyAt || len(b) < keyAt+int(b[keyAt-1]) || layout.ID(b) != database {
		return nil, kv.Corrupt(name, errors.New("it is not this database's"))
	}
	bodyAt := keyAt + int(b[keyAt-1])
	cipher, err := crypt.New(keyring, crypt.KeyID(b[keyAt:bodyAt]), crypt.Salt(b[saltAt:]))
	if err != nil {
		return nil, err
	}
	body, err := cipher.Open(nil, b[bodyAt:], 0)
	if err != nil {
		return nil, err
	}
	l, ok := decodeSpans(body)
	if !ok {
		return nil, kv.Corrupt(name, errors.New("its spans are malformed"))
	}
	return l, nil
}

func decodeSpans(b []byte) (l List, ok bool) {
	// take cuts off a count, and that many items of the given size.
	take := func(size int) ([]byte, bool) {
		n, width := binary.Uvarint(b)
		if width <= 0 || n > uint64((len(b)-width)/size) {
			return nil, false
		}
		items := b[width : width+int(n)*size]
		b = b[width+len(items):]
		return items, true
	}
	for len(b) > 0 && len(l) < maxSpans {
		start, ok := take(1)
		if !ok || len(l) > 0 && bytes.Compare(l[len(l)-1].start, start) >= 0 {
			return nil, false
		}
		packed, ok := take(4)
		if !ok {
			return nil, false
		}
		s := Span{start: bytes.Clone(start), rows: make([]row, len(packed)/4)}
		for i := range s.rows {
			s.rows[i] = row(binary.LittleEndian.Uint32(packed[4*i:]))
		}
		l = append(l, s)
	}
	return l, len(b) == 0 && len(l) > 0 && len(l[0].start) == 0
}
