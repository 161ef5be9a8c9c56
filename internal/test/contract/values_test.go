package contract

import (
	"bytes"
	"io"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

const document = 100 << 10

// manual leaves upkeep to the test, and puts about ten documents in each value object.
var manual = db.Options{MemtableSize: 4 << 20, NoUpkeep: true}

// fetched returns the requests that a reader makes for tables and values while f runs, and
// the bytes that all its requests bring.
func fetched(r *Reader, f func()) (gets int, bytes int64) {
	count, before := r.Link.Count(Gets(Tables)), r.Stats().Requests
	f()
	return count(), r.Stats().Requests.Sub(before).Get.Bytes
}

// ingested opens a writer, and stores rows that go straight to tables and value objects.
func ingested(w *World, o db.Options, rows Rows) *Writer {
	d := w.Open(o)
	w.OK(Failure(d.Ingest(w.Ctx, rows.Sorted())))
	return d
}

func TestReadsThatNeedNoValueFetchNone(t *testing.T) {
	Story(t, func(w *World) {
		want := Numbered(40, "v", 256<<10)
		ingested(w, defaults, want)
		r := w.Follow(defaults)
		values := r.Link.Count(Gets(Values))
		_, bytes := fetched(r, func() {
			var listed []string
			for row, err := range r.Scan(w.Ctx, all, &db.ScanOptions{KeysOnly: true}) {
				w.OK(err)
				w.Expect(row.Value == nil && row.Size == len(want[string(row.Key)]), "%s has size %d", row.Key, row.Size)
				listed = append(listed, string(row.Key))
			}
			w.SameList(listed, want.Keys()...)
			has, err := r.Has(w.Ctx, []byte(Key(3)))
			w.Expect(has && err == nil, "Has gives %v, %v", has, err)
			v, err := r.OpenValue(w.Ctx, []byte(Key(4)), nil)
			w.OK(err)
			w.Expect(v.Size() == int64(len(want[Key(4)])), "the size is %d", v.Size())
			w.OK(v.Close())
		})
		w.Logf("listing %d bytes of values read %d", w.Stored(Values), bytes)
		w.Expect(values() == 0 && bytes < w.Stored(Values)/100, "%d requests for values, and %d bytes", values(), bytes)
	})
}

func TestLargeValueCostsOneRequestMoreThanASmallRow(t *testing.T) {
	Story(t, func(w *World) {
		want := Numbered(4000, "v", 100).With(Rows{Key(1000): Noise("a", document), Key(2000): Noise("b", 5<<20)})
		ingested(w, defaults, want)
		r := w.Follow(defaults)
		w.Get(r, Key(0)) // brings the index in
		for k, most := range map[string]int{Key(1000): 2, Key(2000): 2, Key(3000): 1} {
			for _, most := range []int{most, 0} { // and then it is cached
				gets, _ := fetched(r, func() { w.Expect(w.Get(r, k) == want[k], "%s is wrong", k) })
				w.Expect(gets == most, "%s took %d requests, want %d", k, gets, most)
			}
		}
	})
}

func TestPartOfAValueIsFetchedAlone(t *testing.T) {
	Story(t, func(w *World) {
		want := Noise("film", 8<<20)
		d := ingested(w, defaults, Rows{"film": want})
		r := w.Follow(defaults)
		v, err := r.OpenValue(w.Ctx, []byte("film"), nil)
		w.OK(err)
		part := make([]byte, 1000)
		gets, bytes := fetched(r, func() { w.OK(Failure(v.ReadAt(part, 5<<20))) })
		w.Expect(string(part) == want[5<<20:][:1000] && gets == 1 && bytes < 70<<10, "%d requests for %d bytes", gets, bytes)

		d.MustPut("film", "replaced")
		d.MustCompact(full)
		Pass(time.Minute)
		w.Collect()
		var whole strings.Builder
		gets, _ = fetched(r, func() { w.OK(Failure(io.Copy(&whole, v))) })
		w.Expect(whole.String() == want && gets <= 6, "reading it in order took %d requests", gets)
		w.OK(v.Close())
		w.Fails(Failure(v.ReadAt(part, 0)), db.ErrClosed)
	})
}

func TestLargeValuesAreFetchedTogether(t *testing.T) {
	Story(t, func(w *World) {
		want := Numbered(200, "v", document)
		ingested(w, manual, want)
		for _, reverse := range []bool{false, true} {
			r := w.Process(defaults).Slowed(RoundTrip).Follow()
			gets, _ := fetched(r, func() {
				w.TakesAtMost(12*RoundTrip, func() {
					got, err := TryScan(w.Ctx, r, all, reverse)
					w.Expect(err == nil && maps.Equal(got, want), "the scan is wrong: %v", err)
				})
			})
			w.Expect(gets < 40, "a scan made %d requests", gets)
		}
		r := w.Process(defaults).Slowed(RoundTrip).Follow()
		var keys [][]byte
		for i := range 40 {
			keys = append(keys, []byte(Key(5*i)))
		}
		w.TakesAtMost(3*RoundTrip, func() {
			values, err := r.GetMany(w.Ctx, keys, nil)
			w.Expect(err == nil && string(values[39]) == want[Key(195)], "GetMany is wrong: %v", err)
		})
	})
}

func TestCompactionRewritesAValueOnlyForAReason(t *testing.T) {
	Story(t, func(w *World) {
		o := manual
		o.Keyring, o.MergeOperator = keyring("one"), db.Append()
		want := Numbered(30, "v", document)
		d := ingested(w, o, want)
		written := d.Link.Count(Puts(Values))
		d.MustCompact(full)
		w.Expect(written() == 0, "a full compaction wrote %d value objects", written())

		d.MustMerge(Key(0), "+")
		want[Key(0)] += "+"
		w.Expect(w.Get(d, Key(0)) == want[Key(0)], "the operand was not merged")
		d.MustCompact(full)
		w.Expect(written() == 1, "one merge wrote %d value objects", written())
		d.MustClose()

		o.Keyring = keyring("one", "two")
		o.Keyring.Current = "two"
		d = w.Open(o)
		d.MustCompact(full)
		d.MustClose()
		delete(o.Keyring.Keys, "one")
		w.Holds(w.Follow(o), want)
	})
}

// editor changes one row, and drops another.
type editor struct{}

func (editor) Name() string { return "editor" }

func (editor) Filter(key, value []byte) ([]byte, bool, error) {
	if string(key) == Key(1) {
		value = bytes.Repeat(value[:1], len(value))
	}
	return value, string(key) != Key(2), nil
}

func TestFilterSeesLargeValuesAndMovesOnlyThoseItChanges(t *testing.T) {
	Story(t, func(w *World) {
		o := manual
		o.CompactionFilter = editor{}
		want := Numbered(30, "v", document)
		d := ingested(w, o, want)
		before := w.Stored(Values)
		d.MustCompact(full)
		want[Key(1)] = strings.Repeat("v", len(want[Key(1)]))
		delete(want, Key(2))
		w.Holds(d, want)
		w.Expect(w.Stored(Values)-before < document, "%d bytes of values were written", w.Stored(Values)-before)
	})
}

func TestDeadValuesGiveTheirSpaceBack(t *testing.T) {
	Variants(t, map[string]func(d *Writer, k string){
		"deleted":     func(d *Writer, k string) { d.World.OK(d.Delete(d.World.Ctx, []byte(k))) },
		"overwritten": func(d *Writer, k string) { d.MustPut(k, "") },
	}, func(w *World, kill func(*Writer, string)) {
		rows, want := Numbered(60, "v", document), Rows{}
		d := ingested(w, db.Options{MemtableSize: 4 << 20}, rows)
		for i, k := range rows.Keys() {
			if i%2 == 0 {
				kill(d, k)
			} else {
				want[k] = rows[k]
			}
		}
		d.MustCompact(full)
		Pass(10 * time.Minute)
		got := w.Scan(d, all)
		maps.DeleteFunc(got, func(_, v string) bool { return v == "" })
		w.Same(got, want)
		w.Expect(w.Stored(Anything) < 33*document, "%d bytes are stored for 30 documents", w.Stored(Anything))
		w.Verify()
	})
}

func TestDamagedValueObjectIsNamedAndCanBeMended(t *testing.T) {
	Variants(t, damages, func(w *World, harm func(*World, string)) {
		p, want := w.Named("p"), Numbered(30, "v", document).With(Rows{"small": "row"})
		ingested(p, manual, want).MustClose()
		w.OK(Failure(db.Backup(w.Ctx, w.URLOf("b"), w.Source("p", ""), w.Admin())))
		name := p.Objects(Values)[1]
		harm(p, name)
		name = strings.TrimPrefix(name, "p/")
		blames(w, Failure(p.Process(manual).TryVerify()), name)
		w.OK(Failure(db.Repair(w.Ctx, p.URL, &db.RepairOptions{AdminOptions: *w.Admin(), From: w.URLOf("b")})))
		p.Holds(p.Follow(manual), want)

		harm(p, "p/"+name)
		r, lost := p.Follow(manual), 0
		for k := range want {
			if _, err := r.Get(w.Ctx, []byte(k)); err != nil {
				blames(w, err, name)
				delete(want, k)
				lost++
			}
		}
		report, err := db.Repair(w.Ctx, p.URL, &db.RepairOptions{AdminOptions: *w.Admin(), GiveUp: true})
		w.OK(err)
		w.Expect(lost <= 10 && len(report.Tables[0].Unreadable) == lost, "%d rows were unreadable, and the report is %+v", lost, report)
		p.Holds(p.Follow(manual), want)
		p.Verify()
	})
}

func TestCopiesKeepTheirLargeValues(t *testing.T) {
	Story(t, func(w *World) {
		p, want := w.Named("p"), Numbered(30, "v", document)
		d := ingested(p, manual, want)
		want["logged"] = Noise("logged", document)
		d.MustPut("logged", want["logged"])
		w.OK(db.Clone(w.Ctx, w.URLOf("low"), w.Part("p", "", Key(15)), w.Options()))
		w.OK(db.Clone(w.Ctx, w.URLOf("high"), w.Part("p", Key(15), ""), w.Options()))
		w.OK(db.Union(w.Ctx, w.URLOf("u"), []db.Source{w.Source("low", ""), w.Source("high", "")}, w.Options()))
		u := w.Named("u")
		w.Expect(u.Stored(Values) == 0 && w.Describe("u").SharedBytes > 20*document, "the union copied values")
		w.OK(d.DeleteRange(w.Ctx, db.Everything()))
		d.MustCompact(full)
		d.MustClose()
		p.Collect()

		for _, copies := range []bool{true, false} {
			report, err := db.Backup(w.Ctx, w.URLOf("b"), w.Source("u", ""), w.Admin())
			w.Expect(err == nil && report.CopiedBytes > 30*document == copies, "the backup gives %+v, %v", report, err)
		}
		w.OK(db.Detach(w.Ctx, u.URL, w.Options()))
		for _, name := range []string{"low", "high", "p"} {
			w.OK(db.Destroy(w.Ctx, w.URLOf(name), w.Options()))
		}
		w.SameList(p.Objects(Values))
		for _, each := range []*World{u, w.Named("b")} {
			each.Collect()
			each.Verify()
			each.Holds(each.Follow(manual), want)
		}
	})
}

func TestPreloadBringsLargeValuesToTheDisk(t *testing.T) {
	Story(t, func(w *World) {
		want := Numbered(30, "v", document)
		ingested(w, manual, want)
		r := w.Follow(db.Options{CacheRAM: 1 << 20, CacheDir: w.TempDir()})
		w.OK(r.Preload(w.Ctx, all))
		gets, _ := fetched(r, func() { w.Holds(r, want) })
		w.Expect(gets == 0, "%d requests after a preload", gets)
	})
}
