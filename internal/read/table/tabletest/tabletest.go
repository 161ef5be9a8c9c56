// Package tabletest makes rows and tables for the tests of the format and its reader.
package tabletest

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/sst"
)

// Keyring returns a keyring whose only key, "k", is made of one byte.
func Keyring(fill byte) *crypt.Keyring {
	return &crypt.Keyring{Current: "k", Keys: map[crypt.KeyID][]byte{"k": bytes.Repeat([]byte{fill}, 32)}}
}

// FirstBytes extracts prefixes of a fixed length.
type FirstBytes int

// Name implements [kv.PrefixExtractor].
func (n FirstBytes) Name() string { return "first-" + string(rune('0'+n)) }

// Prefix implements [kv.PrefixExtractor].
func (n FirstBytes) Prefix(key []byte) int {
	if len(key) < int(n) {
		return 0
	}
	return int(n)
}

// Options picks how to write a table. Encrypted ones use Keyring(1).
func Options(r *rand.Rand) sst.WriterOptions {
	o := sst.WriterOptions{BlockSize: pick(r, 1, 1, 60, 500, 0, sst.MaxBlockSize), Compress: r.IntN(2) == 0}
	if r.IntN(2) == 0 {
		o.Prefixes = FirstBytes(1 + r.IntN(4))
	}
	if r.IntN(3) == 0 {
		o.Keyring, o.KeyID = Keyring(1), "k"
	}
	return o
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// Key returns a key that often is a prefix of another, or shares a long one, and
// is rich in the lowest and highest bytes.
func Key(r *rand.Rand) []byte {
	var key []byte
	for range r.IntN(8) {
		key = append(key, bytes.Repeat([]byte{pick[byte](r, 0, 1, 'a', 0xfe, 0xff)}, pick(r, 1, 1, 1, 1, 1, 1, 9, 150))...)
	}
	return key
}

// Random returns up to n sorted rows of every kind, with values of up to maxValue bytes.
func Random(r *rand.Rand, n, maxValue int) []kv.Entry {
	number := func() int64 { return pick(r, 0, 1, 1<<41+r.Int64N(1000), math.MaxInt64, math.MinInt64, -1) }
	rows := make([]kv.Entry, n)
	for i := range rows {
		value := make([]byte, r.IntN(1+pick(r, 0, min(20, maxValue), maxValue/10, maxValue)))
		if r.IntN(2) == 0 {
			scramble(r, value)
		}
		rows[i] = kv.Entry{
			Key: Key(r), Value: value, Kind: kv.Kind(r.IntN(4)),
			Seq: kv.Seq(number()), Written: kv.Time(number()), Expires: kv.Time(number()),
		}
	}
	slices.SortFunc(rows, func(a, b kv.Entry) int { return bytes.Compare(a.Key, b.Key) })
	return slices.CompactFunc(rows, func(a, b kv.Entry) bool { return bytes.Equal(a.Key, b.Key) })
}

func scramble(r *rand.Rand, b []byte) {
	for ; len(b) >= 8; b = b[8:] {
		binary.LittleEndian.PutUint64(b, r.Uint64())
	}
}

// NumberedKey returns the 20-byte key of row i of [Numbered].
func NumberedKey(i int) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 20), uint64(i)), "000000000000"...)
}

// Numbered returns n rows with incompressible values.
func Numbered(n, valueLen int) []kv.Entry {
	values := make([]byte, n*valueLen)
	scramble(rand.New(rand.NewPCG(1, 2)), values)
	rows := make([]kv.Entry, n)
	for i := range rows {
		rows[i] = kv.Entry{Key: NumberedKey(i), Value: values[i*valueLen:][:valueLen], Seq: kv.Seq(i + 1), Written: 1<<41 + kv.Time(i/100)}
	}
	return rows
}

// Write returns a table of the rows and range deletes, in ordinary memory.
func Write(t testing.TB, o sst.WriterOptions, rows []kv.Entry, deleted ...kv.Range) ([]byte, sst.Info) {
	t.Helper()
	w, err := sst.NewWriter(o)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range deleted {
		w.DeleteRange(r)
	}
	for i := range rows {
		if err := w.Add(&rows[i]); err != nil {
			t.Fatal(err)
		}
	}
	data, info, err := w.Finish()
	if err != nil {
		t.Fatal(err)
	}
	defer offheap.Free(data)
	return bytes.Clone(data), info
}

// Same reports whether two entries, either of which may be nil, are alike.
func Same(a, b *kv.Entry) bool {
	if a == nil || b == nil {
		return a == b
	}
	return bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) &&
		a.Kind == b.Kind && a.Seq == b.Seq && a.Written == b.Written && a.Expires == b.Expires
}
