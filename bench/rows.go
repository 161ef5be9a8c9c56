package main

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strconv"

	"github.com/slatekv/slatekv/internal/bench/dataset"
)

// A generator returns a row's key or its value, which is valid until its next call. It is
// a pure function of the row, and keys ascend with their rows, so that any get or
// scan can be checked.
type generator func(dataset.Row) []byte

func plainKeys(int64) generator { return codec(dataset.MinValueSize).Key }

func codec(valueSize int) *dataset.Codec {
	return dataset.Shape{KeySize: 20, ValueSize: valueSize}.Codec()
}

// noise makes incompressible values.
func noise(size int) func() generator {
	return func() generator {
		c := codec(size)
		return func(row dataset.Row) []byte { return c.Value(row, dataset.Loaded) }
	}
}

// draw returns 64 random bits that depend only on the row and the purpose.
func draw(row dataset.Row, purpose uint64) uint64 { return rand.NewPCG(uint64(row), purpose).Uint64() }

// longKeys are paths of 1 KiB. Each thousand share all but their last eight bytes.
func longKeys(int64) generator {
	key := bytes.Repeat([]byte("tenants/regions/"), 64)
	return func(row dataset.Row) []byte {
		binary.BigEndian.PutUint64(key[512:], uint64(row/1000))
		binary.BigEndian.PutUint64(key[1016:], uint64(row))
		return key
	}
}

// uuidKeys are version 4 UUIDs as text. Each is drawn from its row's own share of all
// UUIDs, so they are spread like random ones and yet their order is known.
func uuidKeys(rows int64) generator {
	share := math.MaxUint64 / uint64(rows)
	key := []byte("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx")
	return func(row dataset.Row) []byte {
		var id [16]byte
		binary.BigEndian.PutUint64(id[:], uint64(row)*share+draw(row, 1)%(share-1<<16))
		binary.BigEndian.PutUint64(id[8:], draw(row, 2))
		id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
		hex.Encode(key, id[:4])
		hex.Encode(key[9:], id[4:6])
		hex.Encode(key[14:], id[6:8])
		hex.Encode(key[19:], id[8:10])
		hex.Encode(key[24:], id[10:])
		return key
	}
}

// timeKeys are a name and a time in nanoseconds, about a millisecond apart.
func timeKeys(int64) generator {
	const epoch, gap = 1_700_000_000e9, 1e6
	key := []byte("events/")
	return func(row dataset.Row) []byte {
		key = binary.BigEndian.AppendUint64(key[:len("events/")], epoch+uint64(row)*gap+draw(row, 1)%gap)
		return key
	}
}

// jsonValues are orders of about 400 bytes, whose field names repeat and numbers vary.
func jsonValues() generator {
	var v []byte
	number := func(before string, n uint64) { v = strconv.AppendUint(append(v, before...), n, 10) }
	word := func(before string, n uint64, words ...string) {
		v = append(append(v, before...), words[n%uint64(len(words))]...)
	}
	return func(row dataset.Row) []byte {
		v = v[:0]
		n := draw(row, 0)
		number(`{"id":`, uint64(row))
		number(`,"created":`, 1_700_000_000+uint64(row))
		number(`,"customer":{"id":`, n%1e6)
		number(`,"email":"customer`, n%1e6)
		word(`@example.com","country":"`, n>>20, "BR", "DE", "IN", "JP", "US")
		word(`"},"status":"`, n>>30, "placed", "paid", "shipped", "delivered")
		v = append(v, `","items":[`...)
		for item := range uint64(3) {
			n := draw(row, 1+item)
			number(`{"sku":"SKU-`, n%1e5)
			word(`","category":"`, n>>20, "books", "garden", "kitchen", "electronics", "clothing")
			number(`","quantity":`, 1+n>>30%5)
			number(`,"price_cents":`, n>>40%1e4)
			v = append(v, `,"currency":"USD"},`...)
		}
		v = append(v[:len(v)-1], "]}"...)
		return v
	}
}
