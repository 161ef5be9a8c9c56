package table_test

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// readers are the ways to read every row.
var readers = map[string]func(*fixture, *table.Reader) error{
	"Get": func(f *fixture, r *table.Reader) (err error) {
		for i := 0; i < len(f.rows) && err == nil; i++ {
			err = f.get(r, f.rows[i].Key)
		}
		return err
	},
	"GetMany": func(f *fixture, r *table.Reader) error {
		var keys [][]byte
		for _, e := range f.rows {
			keys = append(keys, e.Key)
		}
		return f.getMany(r, keys)
	},
	"Iter":    func(f *fixture, r *table.Reader) error { return f.scan(r, table.IterOptions{}, nil, all) },
	"Reverse": func(f *fixture, r *table.Reader) error { return f.scan(r, table.IterOptions{Reverse: true}, nil, all) },
	"Bulk": func(f *fixture, r *table.Reader) error {
		return f.scan(r, table.IterOptions{Pace: table.Bulk}, nil, all)
	},
	"Verify": func(f *fixture, r *table.Reader) error { return r.Verify(f.Context()) },
}

func (f *fixture) wantCorrupt(cause error) {
	f.Helper()
	for how, read := range readers {
		err := read(f, f.open())
		if named, ok := errors.AsType[*kv.CorruptError](err); !ok || named.Object != name || !errors.Is(err, cause) {
			f.Fatalf("%s: %v", how, err)
		}
	}
}

func TestAnyFlippedByteInTheStoreNamesTheTable(t *testing.T) {
	for seed := range uint64(4) {
		r := rand.New(rand.NewPCG(seed, 2))
		f := newFixture(t, tabletest.Options(r), tabletest.Random(r, 6, 30))
		for i := range f.data {
			f.data[i] ^= 0x10
			f.wantCorrupt(kv.ErrCorrupt)
			f.data[i] ^= 0x10
		}
	}
}

func TestMissingShortOrSwappedTableIsCorrupt(t *testing.T) {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(1000, 400))
	f.data, _ = tabletest.Write(t, sst.WriterOptions{}, f.rows)
	f.wantCorrupt(kv.ErrCorrupt)
	f.data = f.data[:len(f.data)-1]
	f.wantCorrupt(objstore.ErrShort)
	f.data = nil
	f.wantCorrupt(objstore.ErrNotExist)
	f.info.RootOffset = f.info.Size + 1
	f.wantCorrupt(kv.ErrCorrupt)
}

func TestTableDeletedMidScanIsReported(t *testing.T) {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(1000, 400))
	it := f.open().Iter(t.Context(), table.IterOptions{})
	defer it.Close()
	f.must(f.read(it, table.IterOptions{}, nil, 1))
	f.data = nil
	if err := f.read(it, table.IterOptions{}, nil, all); !errors.Is(err, objstore.ErrNotExist) || !errors.Is(err, kv.ErrCorrupt) {
		t.Fatal(err)
	}
}

func TestVerifyComparesTheManifest(t *testing.T) {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(10, 4))
	f.info.MaxSeq--
	if err := f.open().Verify(t.Context()); !errors.Is(err, kv.ErrCorrupt) {
		t.Fatal(err)
	}
}

func TestWrongKeyIsNotCorruption(t *testing.T) {
	f := newFixture(t, sst.WriterOptions{Keyring: tabletest.Keyring(1), KeyID: "k"}, tabletest.Numbered(10, 4))
	f.env.Keyring = tabletest.Keyring(2)
	for how, read := range readers {
		if err := read(f, f.open()); !errors.Is(err, kv.ErrInvalid) || errors.Is(err, kv.ErrCorrupt) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", how, err)
		}
	}
}

func TestDamageInTransitIsReadAgain(t *testing.T) {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(1000, 400))
	for _, read := range readers {
		for _, r := range []*table.Reader{f.open(), f.loaded()} {
			f.garble = 1
			f.must(read(f, r))
		}
	}
}

func TestDamageInTheDiskTierIsARefetch(t *testing.T) {
	for _, rows := range []int{50, 1000} {
		f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(rows, 400))
		for how, read := range readers {
			for _, at := range []int64{0, f.info.MetaOffset / 2, f.info.MetaOffset, f.info.Size - 1} {
				f.cached(cache.Options{Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)})
				spoilt := bytes.Clone(f.data)
				spoilt[at]++
				o := f.env.Cache.Object(f.info.Tag, f.info.Size, f.store, name)
				o.Fill(spoilt)
				if err := read(f, f.open()); err != nil || len(f.take()) == 0 {
					t.Errorf("%s did not mend byte %d of %d: %v", how, at, f.info.Size, err)
				}
				o.Close(true)
			}
		}
	}
}
