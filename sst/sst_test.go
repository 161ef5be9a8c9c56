package sst_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/sst"
)

func parse(t testing.TB, data []byte) *sst.File {
	t.Helper()
	table, err := sst.Parse(data, tabletest.Keyring(1))
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// roundTrip writes rows, and fails unless the table verifies and gives them back.
func roundTrip(t *testing.T, o sst.WriterOptions, rows []kv.Entry, deleted ...kv.Range) *sst.File {
	t.Helper()
	data, info := tabletest.Write(t, o, rows, deleted...)
	table := parse(t, data)
	if err := table.Verify(o.Prefixes); err != nil || !table.Info.Equal(&info) {
		t.Fatalf("Verify: %v; parsed %+v, wrote %+v", err, table.Info, info)
	}
	i := 0
	for e, err := range table.All() {
		if err != nil || i == len(rows) || !tabletest.Same(e, &rows[i]) {
			t.Fatalf("row %d differs (%v)", i, err)
		}
		i++
	}
	if i != len(rows) {
		t.Fatalf("read %d of %d rows", i, len(rows))
	}
	return table
}

func keys(start, end string) kv.Range { return kv.Range{Start: []byte(start), End: []byte(end)} }

func TestRandomTablesReadBack(t *testing.T) {
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 0))
		roundTrip(t, tabletest.Options(r), tabletest.Random(r, 1+r.IntN(1<<r.IntN(12)), 300))
	}
}

func TestInfoSummarisesTheTable(t *testing.T) {
	data, _ := tabletest.Write(t, sst.WriterOptions{}, []kv.Entry{
		{Key: []byte("c"), Seq: 4, Expires: 90},
		{Key: []byte("d"), Seq: 9, Kind: kv.Tombstone},
		{Key: []byte("e"), Kind: kv.Operand, Expires: 70},
		{Key: []byte("f"), Kind: kv.Chain},
	}, keys("a", "b"))
	table, err := sst.Parse(data, nil)
	if err != nil {
		t.Fatal(err)
	}
	got := table.Info
	want := sst.Info{
		Tag: got.Tag, Size: int64(len(data)), MetaOffset: got.MetaOffset, RootOffset: got.RootOffset, Bounds: keys("a", "f\x00"),
		Rows: 4, Tombstones: 1, Operands: 2, RangeDeletes: 1, MaxSeq: 9, Expiring: 2, MinExpiry: 70, MaxExpiry: 90,
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestTableMayHoldOnlyRangeDeletes(t *testing.T) {
	deleted := kv.RangeSet{keys("b", "c"), keys("x", "")}
	table := roundTrip(t, sst.WriterOptions{}, nil, deleted...)
	if fmt.Sprint(table.Deleted, table.Info.Bounds) != fmt.Sprint(deleted, keys("b", "")) {
		t.Fatalf("deleted %q within %q", table.Deleted, table.Info.Bounds)
	}
}

func TestLargestKeysAndValuesFit(t *testing.T) {
	key := func(last byte) []byte { return append(make([]byte, kv.MaxKey-1), last) }
	rows := []kv.Entry{{}, {Key: key(1)}, {Key: key(2), Value: make([]byte, kv.MaxValue+1)}, {Key: key(3)}}
	if size := roundTrip(t, sst.WriterOptions{Compress: true}, rows).Info.Size; size > 1<<20 {
		t.Errorf("zeros packed into %d bytes", size)
	}
}

func TestKeyOutOfOrderIsOnlyInATypedField(t *testing.T) {
	w, _ := sst.NewWriter(sst.WriterOptions{})
	defer w.Abort()
	err := errors.Join(w.Add(&kv.Entry{Key: []byte("secret-b")}), w.Add(&kv.Entry{Key: []byte("secret-a")}))
	keyed, ok := errors.AsType[*kv.KeyError](err)
	if !ok || string(keyed.Key) != "secret-a" || !errors.Is(err, kv.ErrInvalid) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestWriterRefusesBadInput(t *testing.T) {
	for _, o := range []sst.WriterOptions{{BlockSize: -1}, {BlockSize: sst.MaxBlockSize + 1}, {KeyID: "absent"}} {
		if _, err := sst.NewWriter(o); !errors.Is(err, kv.ErrInvalid) {
			t.Errorf("NewWriter(%+v): %v", o, err)
		}
	}
	lent := offheap.Lent()
	empty, _ := sst.NewWriter(sst.WriterOptions{SizeHint: 1 << 20})
	if _, _, err := empty.Finish(); !errors.Is(err, kv.ErrInvalid) || offheap.Lent() != lent {
		t.Errorf("an empty table: %v, with %d bytes not freed", err, offheap.Lent()-lent)
	}
	w, _ := sst.NewWriter(sst.WriterOptions{})
	if err := w.Add(&kv.Entry{Key: []byte("b")}); err != nil {
		t.Fatal(err)
	}
	for _, e := range []kv.Entry{{Key: []byte("a")}, {Key: []byte("b")}, {Key: []byte("c"), Kind: 4}, {Key: bytes.Repeat([]byte("c"), kv.MaxKey+1)}} {
		if err := w.Add(&e); !errors.Is(err, kv.ErrInvalid) {
			t.Errorf("Add(%.9q): %v", e.Key, err)
		}
	}
	w.Abort()
	if err := w.Add(&kv.Entry{Key: []byte("z")}); !errors.Is(err, kv.ErrClosed) {
		t.Errorf("Add after Abort: %v", err)
	}
}

func TestAddDoesNotAllocate(t *testing.T) {
	rows := tabletest.Numbered(20_000, 400)
	w, _ := sst.NewWriter(sst.WriterOptions{SizeHint: 16 << 20, Prefixes: tabletest.FirstBytes(7)})
	defer w.Abort()
	allocs := testing.AllocsPerRun(1, func() {
		for i := range 10_000 {
			_ = w.Add(&rows[i])
		}
		rows = rows[10_000:]
	})
	if allocs > 20 { // the lists of partitions grow
		t.Errorf("%v allocations for 10,000 rows", allocs)
	}
}

func TestFilterPassesFewAbsentKeys(t *testing.T) {
	data, _ := tabletest.Write(t, sst.WriterOptions{}, tabletest.Numbered(20_000, 0))
	table := parse(t, data)
	p, err := table.ReadPartition(0, table.Frame(0).Cut(data, 0))
	if err != nil {
		t.Fatal(err)
	}
	const probes = 1_000_000
	passed := 0
	var probe sst.Probe
	for i := range probes {
		probe.SetKey(tabletest.NumberedKey(20_000 + i))
		if p.MayHold(&probe) {
			passed++
		}
	}
	if passed > probes/1000 {
		t.Errorf("%d of %d absent keys passed", passed, probes)
	}
}

func TestLongSharedPrefixesStayCompact(t *testing.T) {
	rows := tabletest.Numbered(20_000, 100)
	for i := range rows {
		rows[i].Key = append(bytes.Repeat([]byte{byte(i / 3000)}, 1000), rows[i].Key...)
	}
	info := roundTrip(t, sst.WriterOptions{}, rows).Info
	if data, meta := info.MetaOffset/info.Rows, (info.Size-info.MetaOffset)/info.Rows; data > 170 || meta > 6 {
		t.Errorf("a row takes %d bytes of data and %d of metadata", data, meta)
	}
}

func TestCompressionResumesAfterRandomData(t *testing.T) {
	rows := tabletest.Numbered(20_000, 400)
	for i := range rows[10_000:] {
		clear(rows[10_000+i].Value)
	}
	if size := roundTrip(t, sst.WriterOptions{Compress: true}, rows).Info.Size; size > 14_000*400 {
		t.Errorf("the table has %d bytes", size)
	}
}

func TestEncryptionLeavesNothingInClear(t *testing.T) {
	var rows []kv.Entry
	for i := range 600 {
		rows = append(rows, kv.Entry{Key: fmt.Appendf(nil, "secret%04d", i), Value: []byte("secret")})
	}
	data, _ := tabletest.Write(t, sst.WriterOptions{BlockSize: 1, Keyring: tabletest.Keyring(1), KeyID: "k"}, rows, keys("secret", "secrets"))
	if bytes.Contains(data, []byte("secret")) {
		t.Error("the table shows a key or value")
	}
	_, wrong := sst.Parse(data, tabletest.Keyring(2))
	_, missing := sst.Parse(data, nil)
	for _, err := range []error{wrong, missing} {
		if !errors.Is(err, kv.ErrInvalid) || errors.Is(err, kv.ErrCorrupt) {
			t.Errorf("without the key: %v", err)
		}
	}
}

func TestNewerVersionIsRefusedByName(t *testing.T) {
	data, _ := tabletest.Write(t, sst.WriterOptions{}, tabletest.Numbered(1, 1))
	newer := bytes.Clone(data)
	newer[len(newer)-14] = 7
	sst.Forge(parse(t, data), newer)
	if _, err := sst.Parse(newer, nil); !errors.Is(err, kv.ErrInvalid) || !strings.Contains(err.Error(), "version 7") {
		t.Fatal(err)
	}
}

func verify(data []byte) error {
	table, err := sst.Parse(data, tabletest.Keyring(1))
	if err != nil {
		return err
	}
	return table.Verify(tabletest.FirstBytes(2))
}

func TestAnyDamagedByteIsCaught(t *testing.T) {
	for seed := range uint64(6) {
		r := rand.New(rand.NewPCG(seed, 1))
		data, _ := tabletest.Write(t, tabletest.Options(r), tabletest.Random(r, 8, 50), keys("a", "b"))
		for i := range data {
			bit := byte(1) << r.IntN(8)
			data[i] ^= bit
			flipped := verify(data)
			data[i] ^= bit
			if cut := verify(data[:i]); !errors.Is(flipped, kv.ErrCorrupt) || !errors.Is(cut, kv.ErrCorrupt) {
				t.Fatalf("seed %d, byte %d: flipped: %v; cut off: %v", seed, i, flipped, cut)
			}
		}
	}
}

func TestBlockIsValidOnlyInItsOwnPlace(t *testing.T) {
	rows := tabletest.Numbered(2, 8)
	data, _ := tabletest.Write(t, sst.WriterOptions{BlockSize: 1}, rows)
	twin, _ := tabletest.Write(t, sst.WriterOptions{BlockSize: 1}, rows)
	table := parse(t, data)
	first := sst.Frames(table)[0]
	var b sst.Block
	if err := b.Open(table.Root, first.Cut(data, 0), 0); err != nil {
		t.Fatal(err)
	}
	if b.Open(table.Root, first.Cut(data, 0), first.End) == nil || b.Open(table.Root, first.Cut(twin, 0), 0) == nil {
		t.Error("a misplaced block was accepted")
	}
}

func TestVerifySeesPastRightChecksums(t *testing.T) {
	rows := []kv.Entry{{Key: []byte("aa")}, {Key: []byte("ab")}, {Key: []byte("zebra")}, {Key: []byte("zz")}}
	data, _ := tabletest.Write(t, sst.WriterOptions{BlockSize: 1}, rows)
	table := parse(t, data)
	meta, root := table.Info.MetaOffset, table.Info.RootOffset
	for want, spoil := range map[string]func([]byte){
		"filter":  func(b []byte) { clear(b[root-69 : root-5]) },
		"index":   func(b []byte) { b[meta+int64(bytes.Index(b[meta:], []byte("zz")))+1] = 'a' },
		"figures": func(b []byte) { b[root+2]++ },
	} {
		spoilt := slices.Clone(data)
		spoil(spoilt)
		sst.Forge(table, spoilt)
		if err := verify(spoilt); !errors.Is(err, kv.ErrCorrupt) || !strings.Contains(err.Error(), want) {
			t.Errorf("wrong %s: %v", want, err)
		}
	}
}
