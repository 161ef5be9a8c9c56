package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
	"github.com/slatekv/slatekv/objstore"
)

func numberedKey(i int) string { return fmt.Sprintf("%08d", i) }

func commit(t *testing.T, o *Object, edit func(*State) error) *State {
	t.Helper()
	s, err := o.Commit(t.Context(), 0, edit)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// withLongRun returns a handle on a manifest whose oldest run has n tables.
func withLongRun(t *testing.T, store objstore.Store, n int) *Object {
	o := Open(store, nil, nil)
	if _, err := o.Create(t.Context(), sample(t)); err != nil {
		t.Fatal(err)
	}
	commit(t, o, func(s *State) error {
		s.Runs[1].Tables = nil
		for i := range n {
			s.Runs[1].Tables = append(s.Runs[1].Tables, newTable(s, 9, layout.TableNumber(i), numberedKey(i), numberedKey(i+1)))
		}
		return nil
	})
	return o
}

func TestACompactionRewritesOnlyThePagesThatItTouches(t *testing.T) {
	store := objstore.NewMemory()
	o := withLongRun(t, store, 30_000)
	before := o.Latest()
	after := commit(t, o, func(s *State) error {
		owner, part := s.AddCompactor(layout.NewID(), false), keys(numberedKey(15_000), numberedKey(15_016))
		s.Compactions = []Compaction{{Runs: 2, Into: s.Runs[1].ID, Parts: []Part{{Range: part, Owner: owner}, {Range: keys("a", "")}}}}
		claim, _ := s.ClaimOf(owner)
		return s.Finish(&Result{Claim: claim, Tables: []TableMeta{newTable(s, owner, 0, string(part.Start), string(part.End))}})
	})
	written := slices.DeleteFunc(after.Pages(), func(id layout.PageID) bool { return slices.Contains(before.Pages(), id) })
	if len(before.Pages()) < 5 || len(written) != 1 || len(after.Superseded) != 1 {
		t.Errorf("of %d pages, %d were written and %d superseded", len(before.Pages()), len(written), len(after.Superseded))
	}
	if len(before.Runs[1].Tables) != 30_000 || len(after.Runs[1].Tables) != 30_000-15 {
		t.Errorf("the run had %d tables, and has %d", len(before.Runs[1].Tables), len(after.Runs[1].Tables))
	}
}

func TestEveryHandleSeesTheListsThatRandomEditsLeave(t *testing.T) {
	usual := PageUnit
	defer func() { PageUnit = usual }()
	PageUnit = func(string) int { return 40 }
	store, dice := objstore.NewMemory(), rand.New(rand.NewPCG(1, 2))
	handles := []*Object{withLongRun(t, store, 200), Open(store, nil, nil), Open(store, nil, nil)}
	for step := range 300 {
		want := commit(t, handles[dice.IntN(2)], func(s *State) error {
			for range dice.IntN(8) {
				s.Checkpoints = append(s.Checkpoints, Checkpoint{ID: layout.NewID(), Name: fmt.Sprint(step)})
			}
			if n := len(s.Checkpoints); n > 0 {
				s.Checkpoints[dice.IntN(n)].Seq++
				i := dice.IntN(n)
				s.Checkpoints = slices.Delete(s.Checkpoints, i, min(n, i+dice.IntN(6)))
			}
			i := dice.IntN(200)
			s.Runs[1].replace(keys(numberedKey(i), numberedKey(i+1+dice.IntN(3))), []TableMeta{newTable(s, 8, layout.TableNumber(step), numberedKey(i), numberedKey(i+1))})
			return nil
		})
		for _, o := range []*Object{handles[2], Open(store, nil, nil)} {
			got, err := o.Read(t.Context())
			if err != nil || !slices.EqualFunc(got.Checkpoints, want.Checkpoints, func(a, b Checkpoint) bool { return reflect.DeepEqual(a, b) }) ||
				!reflect.DeepEqual(got.Runs[1].Tables, want.Runs[1].Tables) {
				t.Fatalf("step %d is read back differently: %v", step, err)
			}
		}
	}
}

func TestShortenedBoundsCoverTheirKeysAndStayApart(t *testing.T) {
	dice, shortened := rand.New(rand.NewPCG(3, 4)), 0
	for range 500 {
		var ends [][]byte
		for range 8 {
			key := bytes.Repeat([]byte{0xff}, 200)
			for range 3 {
				key[dice.IntN(len(key))] = []byte{0, 0xfe}[dice.IntN(2)]
			}
			ends = append(ends, key[:120+dice.IntN(80)])
		}
		slices.SortFunc(ends, bytes.Compare)
		if len(slices.CompactFunc(slices.Clone(ends), bytes.Equal)) < len(ends) {
			continue
		}
		s, room := sample(t), kv.Range{Start: ends[0], End: ends[7]}
		var exact []TableMeta
		for i := 1; i < 7; i += 2 {
			exact = append(exact, newTable(s, 1, layout.TableNumber(i), string(ends[i]), string(ends[i+1])))
		}
		tables, err := s.admit(&s.Writer, exact, room)
		if err := errors.Join(err, disorder(&Run{Tables: tables})); err != nil {
			t.Fatal(err)
		}
		for i, table := range tables {
			if !table.Bounds.Covers(exact[i].Bounds) || !room.Covers(table.Bounds) {
				t.Fatalf("%x became %x, within %x", exact[i].Bounds, table.Bounds, room)
			}
			if len(table.Bounds.End) < len(exact[i].Bounds.End) {
				shortened++
			}
		}
	}
	if shortened == 0 {
		t.Error("no bound was shortened")
	}
}

func samplePage(tb testing.TB, key crypt.KeyID) (*State, layout.PageID, []byte) {
	s := sample(tb)
	s.ID, s.Settings.KeyID = layout.ID{1}, key
	long := string(bytes.Repeat([]byte{'x'}, leastShared))
	tables := []TableMeta{newTable(s, 1, 1, long+"a", long+"b"), newTable(s, 1, 2, long+"c", "z")}
	id, data, err := tableKind.encode(s, keyring, tables, func([]byte) layout.PageID { return layout.PageID{Version: 2, ID: layout.ID{2}} })
	if err == nil {
		err = tableKind.decode(s, keyring, id, data, make([]TableMeta, 2))
	}
	if err != nil {
		tb.Fatal(err)
	}
	return s, id, data
}

func TestEveryFlippedByteOfAPageAndEveryOtherNameIsDamage(t *testing.T) {
	s, id, data := samplePage(t, "k")
	expectDamage := func(id layout.PageID) {
		err := tableKind.decode(s, keyring, id, data, make([]TableMeta, 2))
		if damage, ok := errors.AsType[*kv.CorruptError](err); !ok || damage.Object != s.ID.Page(id) {
			t.Errorf("got %v", err)
		}
	}
	expectDamage(layout.PageID{Version: id.Version + 1, ID: id.ID})
	for i := range data {
		data[i] ^= 0xff
		expectDamage(id)
		data[i] ^= 0xff
	}
}

// FuzzPage tries payloads behind a valid checksum.
func FuzzPage(f *testing.F) {
	s, id, data := samplePage(f, "")
	f.Add(data[frame.HeaderSize:len(data)-frame.TrailerSize], uint8(2))
	f.Fuzz(func(t *testing.T, payload []byte, count uint8) {
		tables := make([]TableMeta, count)
		err := tableKind.decode(s, nil, id, frame.Wrap(frame.Page, payload), tables)
		if errors.Is(err, kv.ErrCorrupt) {
			return
		}
		_, stored, encodeErr := tableKind.encode(s, nil, tables, func([]byte) layout.PageID { return id })
		if err := errors.Join(err, encodeErr, tableKind.decode(s, nil, id, stored, make([]TableMeta, count))); err != nil {
			t.Error(err)
		}
	})
}

func FuzzChapter(f *testing.F) {
	c := &Chapter{Number: 3, Bases: []Base{{Full: true, Version: 4, Pages: []layout.PageID{{Version: 2}}}}, Next: Base{Full: true}, Retired: []Retired{{Size: 1}}}
	name := c.Database.Chapter(c.Number)
	f.Add(record.Encode(nil, c, chapterFields))
	f.Fuzz(func(t *testing.T, payload []byte) {
		c, err := DecodeChapter(name, frame.Wrap(frame.Chapter, payload))
		if errors.Is(err, kv.ErrCorrupt) {
			return
		}
		if _, again := DecodeChapter(name, frame.Wrap(frame.Chapter, record.Encode(nil, c, chapterFields))); err != nil || again != nil {
			t.Error(err, again)
		}
	})
}
