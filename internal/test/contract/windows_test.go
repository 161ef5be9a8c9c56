package contract

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// compose is an operator that is associative and no more: an operand is a function
// ax + b, and merging applies them in order. It counts the parts that it is given.
type compose struct{ parts *atomic.Int64 }

func (compose) Name() string { return "compose" }

func (c compose) Merge(dst, _ []byte, parts [][]byte) ([]byte, error) {
	c.parts.Add(int64(len(parts)))
	a, b := uint32(1), uint32(0)
	for _, part := range parts {
		times, plus := binary.BigEndian.Uint32(part), binary.BigEndian.Uint32(part[4:])
		a, b = a*times, b*times+plus
	}
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(dst, a), b), nil
}

// A part is a value or an operand, as a test remembers it.
type part struct {
	value   []byte
	expires time.Time
}

func randomPart(r *rand.Rand, lifetime time.Duration) part {
	return part{binary.BigEndian.AppendUint64(nil, r.Uint64()|1<<32), time.Now().Add(lifetime).Truncate(time.Millisecond)}
}

// foldsTo checks every way of reading the key "k" against the parts that are live at now.
func foldsTo(w *World, r db.Readable, op db.MergeOperator, parts []part, now time.Time) {
	w.Helper()
	var live [][]byte
	var last time.Time
	for _, each := range parts {
		if each.expires.After(now) {
			live = append(live, each.value)
		}
		if each.expires.After(last) {
			last = each.expires
		}
	}
	if len(live) == 0 {
		w.Lacks(r, "k")
		w.Same(w.Scan(r, db.Range{}), Rows{})
		return
	}
	want, _ := op.Merge(nil, nil, live)
	row, err := r.GetRow(w.Ctx, []byte("k"), nil)
	many, manyErr := r.GetMany(w.Ctx, [][]byte{[]byte("k")}, nil)
	w.OK(errors.Join(err, manyErr))
	w.Expect(string(row.Value) == string(want) && string(many[0]) == string(want), "the value is not that of the %d live parts", len(live))
	w.Expect(row.Expires.Equal(last), "the row expires at %v, not %v", row.Expires, last)
	w.Same(w.Scan(r, db.Range{}), Rows{"k": string(want)})
}

func TestEachOfManyOperandsStopsCountingAtItsOwnExpiry(t *testing.T) {
	Variants(t, map[string]db.MergeOperator{
		"a counter": db.Int64Add(), "a list": db.Append(), "the program's operator": compose{new(atomic.Int64)},
	}, func(w *World, op db.MergeOperator) {
		d, r, k := w.Open(db.Options{MergeOperator: op}), rand.New(rand.NewPCG(1, 2)), []byte("k")
		var parts []part
		var earlier []func()
		for step := range Scaled(600) {
			var b db.Batch
			switch r.IntN(60) {
			case 0:
				parts = []part{randomPart(r, 200*time.Millisecond)}
				b.PutExpiring(k, parts[0].value, db.At(parts[0].expires))
			case 1:
				parts = nil
				b.DeleteRange(db.Prefix(k))
			case 2, 3, 4:
				d.MustFlush()
			case 5:
				d.MustCompact(nil)
			case 6, 7, 8, 9:
				snapshot, parts, now := d.MustSnapshot(), parts, time.Now()
				earlier = append(earlier, func() { foldsTo(w, snapshot, op, parts, now) })
			}
			spread := []int{1, 20, 900}[step/50%3]
			for range r.IntN(100) {
				next := randomPart(r, time.Duration(100+r.IntN(spread))*time.Millisecond)
				parts = append(parts, next)
				b.MergeExpiring(k, next.value, db.At(next.expires))
			}
			w.OK(Failure(d.Write(w.Ctx, &b, noWait)))
			time.Sleep(time.Duration(r.IntN(8)) * time.Millisecond)
			if r.IntN(3) > 0 {
				foldsTo(w, d, op, parts, time.Now())
			}
			if len(earlier) > 0 {
				earlier[r.IntN(len(earlier))]()
			}
		}
		for range 12 {
			Pass(100 * time.Millisecond)
			foldsTo(w, d, op, parts, time.Now())
		}
	})
}

func TestReadOfExpiringOperandsMergesOnlyAFew(t *testing.T) {
	Variants(t, map[string]func(d *Writer){
		"in the memtable": func(*Writer) {},
		"in tables":       (*Writer).MustFlush,
		"compacted":       func(d *Writer) { d.MustCompact(full) },
	}, func(w *World, settle func(d *Writer)) {
		const operands, perRead = 40_000, 300
		op, r := compose{new(atomic.Int64)}, rand.New(rand.NewPCG(1, 2))
		d := w.Open(db.Options{MergeOperator: op, DefaultTTL: 4 * time.Second})
		var b db.Batch
		for i := range operands {
			next := randomPart(r, time.Duration(i+1)*time.Millisecond)
			b.MergeExpiring([]byte("k"), next.value, db.At(next.expires))
			if b.Len() == operands/4 {
				w.OK(Failure(d.Write(w.Ctx, &b, noWait)))
				b.Reset()
				settle(d)
			}
		}
		Pass(2 * time.Second) // any compaction ends, since a new table costs one whole read
		readings := []func(){
			func() { w.Get(d, "k") },
			func() { w.OK(Failure(d.GetMany(w.Ctx, [][]byte{[]byte("k")}, nil))) },
			func() { w.Scan(d, db.Range{}) },
		}
		for i, read := range readings {
			read()
			merged, fetched := op.parts.Load(), d.Link.Count(Gets(Tables))
			// Each millisecond, one operand arrives and one expires.
			for range 100 {
				b.Reset()
				b.Merge([]byte("k"), randomPart(r, 0).value)
				w.OK(Failure(d.Write(w.Ctx, &b, noWait)))
				time.Sleep(time.Millisecond)
				read()
			}
			each := (op.parts.Load() - merged) / 100
			w.Expect(each <= perRead, "a read of kind %d merged %d parts", i, each)
			w.Expect(i == 2 || fetched() == 0, "reads of kind %d made %d requests", i, fetched())
		}
	})
}

// newest is an operator whose value is only as large as one operand.
type newest struct{}

func (newest) Name() string { return "newest" }

func (newest) Merge(dst, _ []byte, parts [][]byte) ([]byte, error) {
	return append(dst, parts[len(parts)-1]...), nil
}

func TestRowTakesOnlySoManyOperandsThatCannotBeMerged(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes 130 MiB")
	}
	Story(t, func(w *World) {
		const piece = 8 << 20
		d, start := w.Open(db.Options{MergeOperator: newest{}, NoUpkeep: true}), time.Now()
		merge := func(key string, size, minutes int) error {
			var b db.Batch
			b.MergeExpiring([]byte(key), make([]byte, size), db.At(start.Add(time.Duration(minutes)*time.Minute)))
			return Failure(d.Write(w.Ctx, &b, nil))
		}
		taken := 0
		for ; taken < 17 && merge("k", piece, taken+1) == nil; taken++ {
			if taken%4 == 3 {
				d.MustFlush()
			}
		}
		w.Expect(taken*piece >= 80<<20 && taken*piece <= 128<<20, "the row took %d operands", taken)
		w.Fails(merge("k", piece, 60), db.ErrInvalid, "round the expiries")
		w.OK(merge("other", piece, 60))
		Pass(8 * time.Minute)
		w.OK(merge("k", 5, 60))
		w.Expect(len(w.Get(d, "k")) == 5, "the last merge is lost")
	})
}

func TestOperandCountsAsDeadSoonAfterItExpires(t *testing.T) {
	Story(t, func(w *World) {
		d, r := w.Open(db.Options{MergeOperator: db.Int64Add(), NoUpkeep: true, NoCompression: true}), rand.New(rand.NewPCG(1, 2))
		var b db.Batch
		for i := range 1000 {
			next := randomPart(r, time.Duration(i+1)*time.Second)
			b.MergeExpiring([]byte("k"), next.value, db.At(next.expires))
		}
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))
		d.MustFlush()
		for expired := 0.2; expired < 0.7; expired += 0.2 {
			Pass(200 * time.Second)
			info, err := db.Describe(w.Ctx, w.URL, &w.Process(db.Options{}).Options)
			w.OK(err)
			dead := float64(info.DeadBytes) / float64(info.Bytes)
			w.Expect(expired-0.1 < dead && dead < expired+0.01, "%.2f of the operands have expired, and %.2f of the bytes count as dead", expired, dead)
		}
	})
}

func TestExpiredOperandsAreFetchedOnlyOnce(t *testing.T) {
	Story(t, func(w *World) {
		d, k := w.Open(db.Options{MergeOperator: db.Int64Add(), NoUpkeep: true}), []byte("k")
		var b db.Batch
		b.MergeExpiring(k, db.EncodeInt64(1), db.TTL(time.Minute))
		b.MergeExpiring(k, db.EncodeInt64(2), db.TTL(2*time.Minute))
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))
		d.MustFlush()
		Pass(time.Second)
		before := d.MustSnapshot()
		Pass(3 * time.Minute)
		w.Lacks(d, "k")
		hits := d.Stats().Cache.Rows.Hits
		w.Lacks(d, "k")
		w.Expect(d.Stats().Cache.Rows.Hits > hits, "the second read went to the tables")
		w.Expect(w.Get(before, "k") == string(db.EncodeInt64(3)), "an earlier snapshot has lost the row")
	})
}

func TestExpiringOperandsAreRewrittenOnlyAFewTimes(t *testing.T) {
	Story(t, func(w *World) {
		const operands = 30_000
		d, r := w.Open(db.Options{MergeOperator: db.Int64Add()}), rand.New(rand.NewPCG(1, 2))
		var b db.Batch
		for i := range operands {
			next := randomPart(r, time.Duration(i+1)*100*time.Millisecond)
			b.MergeExpiring([]byte("k"), next.value, db.At(next.expires))
		}
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))
		d.MustFlush()
		Pass(operands*100*time.Millisecond + time.Hour)
		stats := d.Stats()
		w.Expect(stats.CompactedBytes <= 12*stats.FlushedBytes, "%d bytes of operands cost %d of compaction", stats.FlushedBytes, stats.CompactedBytes)
		w.Expect(stats.TableBytes < stats.FlushedBytes/10, "%d of %d bytes are left", stats.TableBytes, stats.FlushedBytes)
	})
}
