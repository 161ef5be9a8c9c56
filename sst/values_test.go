package sst_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/sst"
)

var valueKeys = &crypt.Keyring{Current: "k", Keys: map[crypt.KeyID][]byte{"k": make([]byte, 32)}}

func valueObject(tb testing.TB, key crypt.KeyID, value []byte) (data, ref []byte, info sst.Info) {
	w, err := sst.NewValueWriter(sst.WriterOptions{Compress: true, Keyring: valueKeys, KeyID: key})
	if err != nil {
		tb.Fatal(err)
	}
	w.Add(nil, []byte("a neighbour"))
	ref = w.Add(nil, value)
	data, info = w.Finish()
	return data, ref, info
}

func TestAnyPartOfAValueCanBeReadAlone(t *testing.T) {
	value := make([]byte, 3*sst.PieceSize+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value[sst.PieceSize:]) // only the first piece packs
	for _, key := range []crypt.KeyID{"", "k"} {
		data, encoded, _ := valueObject(t, key, value)
		ref, err := sst.ParseReference(encoded)
		if err != nil || ref.Stored().Len() > len(value)-sst.PieceSize/2 {
			t.Fatalf("the value takes %d bytes, %v", ref.Stored().Len(), err)
		}
		edges := []int{0, 1, sst.PieceSize - 1, sst.PieceSize, 2*sst.PieceSize + 1, len(value)}
		for i, start := range edges {
			for _, end := range edges[i+1:] {
				part, begins := ref.Part(start, end)
				got, err := part.AppendValue(nil, part.Stored().Cut(data, 0), valueKeys, key)
				if err != nil || !bytes.Equal(got[start-begins:end-begins], value[start:end]) || len(got) >= end-start+2*sst.PieceSize {
					t.Fatalf("bytes %d to %d came as %d bytes from %d on, %v", start, end, len(got), begins, err)
				}
			}
		}
	}
}

func TestEveryByteOfAValueObjectIsChecked(t *testing.T) {
	for _, key := range []crypt.KeyID{"", "k"} {
		data, _, info := valueObject(t, key, bytes.Repeat([]byte("secret"), 20))
		if err := sst.VerifyValues(data, &info, valueKeys); err != nil || key != "" && bytes.Contains(data, []byte("neighbour")) {
			t.Fatalf("the object is unsound, or in clear: %v", err)
		}
		for i := range data {
			changed := bytes.Clone(data)
			changed[i] ^= 0x10
			for _, harmed := range [][]byte{changed, data[:i]} {
				if err := sst.VerifyValues(harmed, &info, valueKeys); !errors.Is(err, kv.ErrCorrupt) {
					t.Fatalf("harm at byte %d gives %v", i, err)
				}
			}
		}
	}
}

func FuzzValueObject(f *testing.F) {
	data, ref, _ := valueObject(f, "", bytes.Repeat([]byte("packs"), 100))
	f.Add(data, ref)
	f.Fuzz(func(t *testing.T, data, encoded []byte) {
		if info, err := sst.DescribeValues(data); err == nil {
			_ = sst.VerifyValues(data, &info, nil)
		}
		ref, err := sst.ParseReference(encoded)
		if err != nil || ref.Stored().End > int64(len(data)) {
			return
		}
		if value, err := ref.AppendValue(nil, ref.Stored().Cut(data, 0), nil, ""); err == nil && len(value) != ref.Size {
			t.Fatalf("a value of %d bytes came as %d", ref.Size, len(value))
		}
	})
}
