package hotlist

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"testing"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
)

func key(i int) []byte { return fmt.Appendf(nil, "secret%07d", i) }

// evenKeys yields n even keys, last first. One in five has a count of 9, and the rest 1.
func evenKeys(n int) iter.Seq2[[]byte, Count] {
	return func(yield func([]byte, Count) bool) {
		for i := 2 * (n - 1); i >= 0; i -= 2 {
			if !yield(key(i), countOf(i)) {
				return
			}
		}
	}
}

func countOf(i int) Count {
	if i%2 == 1 {
		return 0
	} else if i%10 == 0 {
		return 9
	}
	return 1
}

func (l List) count(key []byte) Count { return l[l.Find(key)].Count(key) }

func TestAListNamesItsKeysAndHidesThemUnderEncryption(t *testing.T) {
	const rows = 20_000
	id, ring := layout.NewID(), &crypt.Keyring{Current: "k", Keys: map[crypt.KeyID][]byte{"k": make([]byte, 32)}}
	for _, name := range []crypt.KeyID{"", "k"} {
		data, err := Build(evenKeys(rows)).Encode(id, ring, name)
		if err != nil || len(data) > 5*rows || bytes.Contains(data, []byte("secret")) != (name == "") {
			t.Fatalf("key %q: %d bytes, %v", name, len(data), err)
		}
		l, err := Decode(id, ring, data)
		if err != nil {
			t.Fatal(err)
		}
		for i := range 2 * rows {
			if got := l.count(key(i)); got != countOf(i) {
				t.Fatalf("row %d has the count %d", i, got)
			}
		}
		if _, err := Decode(layout.NewID(), ring, data); !errors.Is(err, kv.ErrCorrupt) {
			t.Errorf("another database's list: %v", err)
		}
		if _, err := Decode(id, nil, data); (err == nil) != (name == "") {
			t.Errorf("key %q, without the keyring: %v", name, err)
		}
	}
}

func TestAFullListKeepsTheHottestRows(t *testing.T) {
	const rows, spans = 50_000, 128
	l, hottest := build(evenKeys(rows), spans), 0
	for i := 0; i < 2*rows; i += 10 {
		hottest += int(l.count(key(i)) / 9)
	}
	if len(l) > spans || l.Len() > spans*rowsPerSpan*5/4 || hottest != rows/5 {
		t.Errorf("%d spans list %d rows, %d of them among the hottest", len(l), l.Len(), hottest)
	}
}

func FuzzDecode(f *testing.F) {
	var id layout.ID
	for _, rows := range []int{0, 3, 400} {
		data, _ := Build(evenKeys(rows)).Encode(id, nil, "")
		f.Add(data[frame.HeaderSize : len(data)-frame.TrailerSize])
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		l, err := Decode(id, nil, frame.Wrap(frame.HotList, payload))
		if err != nil {
			return
		}
		for _, k := range [][]byte{nil, key(7), payload} {
			if i := l.Find(k); !l.Keys(i, i+1).Contains(k) || l.count(k) > maxCount {
				t.Errorf("%q is not in span %d", k, i)
			}
		}
	})
}
