package db_test

import (
	"runtime"
	"testing"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestAFlushOnSeveralCoresWritesWhatOneWould(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	tables := map[int]int{}
	for _, cores := range []int{1, 2, 5} {
		runtime.GOMAXPROCS(cores)
		Story(t, func(w *World) {
			const rows = 40_000
			d := w.Open(db.Options{MemtableSize: 1 << 20, MergeOperator: db.Append(), NoUpkeep: true})
			want := Numbered(rows, "old", 20)
			d.MustLoad(want)
			d.MustFlush()
			before := len(w.Objects(".sst"))

			var b db.Batch
			b.DeleteRange(Between(Key(100), Key(rows-100))) // which every part must repeat
			for i := range rows {
				key := Key(i)
				if 100 <= i && i < rows-100 {
					delete(want, key)
				}
				switch {
				case i%5000 == 1:
					want[key] = Noise(key, 70<<10)
					b.Put([]byte(key), []byte(want[key]))
				case i%4 == 0:
					want[key] += Noise(key, 30)
					b.Merge([]byte(key), []byte(Noise(key, 30)))
				case i%4 == 1:
					delete(want, key)
					b.Delete([]byte(key))
				case i%4 == 2:
					want[key] = Noise(key, 30)
					b.Put([]byte(key), []byte(want[key]))
				}
			}
			_, err := d.Write(w.Ctx, &b, nil)
			w.OK(err)
			d.MustFlush()
			tables[cores] = len(w.Objects(".sst")) - before
			w.Same(w.Scan(d.Reopen(), db.Range{}), want)
			w.Verify()
		})
	}
	if tables[5] == tables[1] {
		t.Errorf("the flush was not divided: tables by the number of cores are %v", tables)
	}
}
