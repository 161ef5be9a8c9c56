package diskcache

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func open(t *testing.T, dir string, pages int64) *Cache {
	t.Helper()
	c, err := Open(dir, recordSize+pages*(minPageSize+recordSize), func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func object(n byte, size int) (ID, []byte) {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{n}).Read(data)
	return ID{[16]byte{n}, int64(size)}, data
}

func TestReadsNeverSeeAnotherPageWhileSlotsAreReused(t *testing.T) {
	const slots = 6
	dir := t.TempDir()
	for range 2 { // the second round starts from what the first left
		c := open(t, dir, slots)
		var clients sync.WaitGroup
		for n := range 6 {
			clients.Go(func() {
				r := rand.New(rand.NewPCG(uint64(n), 0))
				id, data := object(byte(n/2), 4*minPageSize+123)
				for range 30 {
					f := c.File(id)
					for range 30 {
						off := r.IntN(len(data))
						dst := make([]byte, 1+r.IntN(min(len(data)-off, 2*minPageSize)))
						want := Span{int64(off), int64(off + len(dst))}
						if got := f.Read(dst, want.Start); !bytes.Equal(dst[:got], data[off:off+got]) {
							t.Errorf("wrong bytes in %v", want)
						} else if r.IntN(10) == 0 {
							f.Discard(want)
						} else if s, ok := f.Plan(want, r.IntN(2) == 0); ok {
							f.Write(data[s.Start:s.End], s.Start)
						}
					}
					f.Close(r.IntN(2) == 0)
				}
			})
		}
		clients.Wait()
		if c.room() != slots || c.openPages != 0 || c.Bytes() > int64(c.idlePages)*minPageSize {
			t.Errorf("with no file open: room for %d, %d open pages, %d bytes in %d pages", c.room(), c.openPages, c.Bytes(), c.idlePages)
		}
		_ = c.Close()
	}
}

func TestACopyTakenWithoutCloseIsWarm(t *testing.T) {
	dir, copied := t.TempDir(), t.TempDir()
	id, data := object(1, 3*minPageSize+5)
	open(t, dir, 8).File(id).Write(data, 0)
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		t.Skipf("this system cannot copy a locked file: %v", err)
	}
	dst := make([]byte, len(data))
	if n := open(t, copied, 8).File(id).Read(dst, 0); !bytes.Equal(dst, data) {
		t.Errorf("read %d of %d bytes", n, len(data))
	}
}

func TestPagesOfClosedFilesGoFirst(t *testing.T) {
	c := open(t, t.TempDir(), 8)
	var files []*File
	for n := range byte(3) {
		id, data := object(n, 4*minPageSize)
		files = append(files, c.File(id))
		files[n].Write(data, 0)
		if n == 1 {
			files[n].Close(false)
		}
	}
	if all := (Span{0, 4 * minPageSize}); !files[0].Has(all) || !files[2].Has(all) {
		t.Error("an open file lost its pages, or found no room")
	}
}

func TestAFailedWritePausesAdmission(t *testing.T) {
	dir := t.TempDir()
	c, faults := open(t, dir, 8), 0
	c.report = func(error) { faults++ }
	writable := c.folder.data
	readOnly, err := os.Open(filepath.Join(dir, "slatekv-cache-0", "data"))
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	id, data := object(1, 2*minPageSize)
	f, want := c.File(id), Span{0, 10}
	miss := func(times int) {
		for range times {
			if s, ok := f.Plan(want, false); ok {
				f.Write(data[s.Start:s.End], s.Start)
			}
		}
	}
	c.folder.data = readOnly
	miss(pauseAfterFault)
	if faults != 1 || f.Has(want) || c.room() != 8 {
		t.Errorf("on a failing disk: %d faults, cached is %v, room for %d", faults, f.Has(want), c.room())
	}
	c.folder.data = writable
	miss(2)
	if !f.Has(want) {
		t.Error("the cache did not recover with the disk")
	}
}

func sampleIndex() ([]byte, []record) {
	records := []record{{0, ID{[16]byte{1}, 100}, 0}, {1, ID{[16]byte{2}, 1 << 30}, 77}}
	return bytes.Join([][]byte{encodeHeader(minPageSize), records[0].encode(), records[1].encode()}, nil), records
}

func TestAnyFlippedByteOfTheIndexOnlyLosesRecords(t *testing.T) {
	index, want := sampleIndex()
	for i := range index {
		index[i] ^= 0x10
		got, ok := decodeIndex(index, minPageSize)
		if inHeader := i < recordSize; ok == inHeader || ok && (len(got) != 1 || got[0] != want[got[0].slot]) {
			t.Errorf("byte %d: %v, %v", i, got, ok)
		}
		index[i] ^= 0x10
	}
}

func FuzzIndex(f *testing.F) {
	index, _ := sampleIndex()
	f.Add(index)
	f.Add(append(encodeHeader(minPageSize), make([]byte, 2*recordSize)...))
	f.Add(append(encodeHeader(minPageSize), record{0, ID{Size: -1}, -1}.encode()...))
	f.Fuzz(func(t *testing.T, b []byte) {
		records, _ := decodeIndex(b, minPageSize)
		for _, r := range records {
			if !bytes.HasPrefix(b[recordOffset(r.slot):], r.encode()) || r.page < 0 || int64(r.page)*minPageSize >= r.id.Size {
				t.Errorf("accepted %v", r)
			}
		}
	})
}

func BenchmarkOpenFull(b *testing.B) {
	const budget = 8 << 30
	dir := b.TempDir()
	reopen := func() *Cache {
		c, err := Open(dir, budget, func(err error) { b.Error(err) })
		if err != nil {
			b.Fatal(err)
		}
		return c
	}
	c := reopen()
	index := encodeHeader(c.pageSize)
	for s := range c.capacity {
		index = append(index, record{s, ID{[16]byte{byte(s / 1024)}, 64 << 20}, int(s % 1024)}.encode()...)
	}
	if _, err := c.folder.index.WriteAt(index, 0); err != nil || c.folder.data.Truncate(budget) != nil {
		b.Fatal("cannot write the files:", err)
	}
	for b.Loop() {
		_ = c.Close()
		c = reopen()
	}
	b.ReportMetric(float64(c.Bytes())/(1<<30), "GiB")
	_ = c.Close()
}
