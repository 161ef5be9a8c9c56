// Package storetest holds the conformance suite that every store passes, and a
// store that fails on purpose.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/objstore"
)

// Run checks a store against the contract of [objstore.Store]. For each check,
// open returns an empty store, which Run empties again and closes. Requests go
// through an [objstore.Client], so a real bucket's passing errors do not count.
func Run(t *testing.T, open func(t *testing.T) objstore.Store) {
	for _, check := range []struct {
		name string
		run  func(subject)
	}{
		{"ObjectsComeBackAsWritten", objectsComeBackAsWritten},
		{"MissingObjectsDoNotExist", missingObjectsDoNotExist},
		{"UnchangedObjectsAreNotSentAgain", unchangedObjectsAreNotSentAgain},
		{"RangesAreExactOrShort", rangesAreExactOrShort},
		{"CreateRefusesAnExistingName", createRefusesAnExistingName},
		{"SwapNeedsTheCurrentVersion", swapNeedsTheCurrentVersion},
		{"SwapDoesNotReviveADeletedObject", swapDoesNotReviveADeletedObject},
		{"OneOfManyCreatesWins", oneOfManyCreatesWins},
		{"OneOfManySwapsWins", oneOfManySwapsWins},
		{"ReadersNeverSeeHalfAWrite", readersNeverSeeHalfAWrite},
		{"ListMatchesAnyPrefix", listMatchesAnyPrefix},
		{"LongListsSurviveDeletesBetweenPages", longListsSurviveDeletesBetweenPages},
		{"OddNamesKeepTheirSpelling", oddNamesKeepTheirSpelling},
		{"BadRequestsAreInvalid", badRequestsAreInvalid},
		{"EndedContextsStopRequests", endedContextsStopRequests},
		{"ProbePassesAndLeavesNothing", probePassesAndLeavesNothing},
	} {
		t.Run(check.name, func(t *testing.T) {
			raw := open(t)
			s := subject{t, t.Context(), raw, objstore.NewClient(raw, objstore.ClientOptions{Patience: 20 * time.Second})}
			defer func() { s.is(raw.Close(), nil) }()
			if found := s.names(""); len(found) > 0 {
				t.Fatalf("the store must start empty, but holds %s", found[0])
			}
			defer func() { s.is(s.Delete(s.ctx, s.names("")), nil) }()
			check.run(s)
		})
	}
}

// A subject is a store under test.
type subject struct {
	t   *testing.T
	ctx context.Context
	raw objstore.Store
	*objstore.Client
}

var (
	always = objstore.Condition{}
	absent = objstore.Condition{Absent: true}
)

func (s subject) is(err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Fatalf("got error %v, want %v", err, want)
	}
}

// put writes an object, and fails the test unless the outcome is want.
func (s subject) put(name, content string, cond objstore.Condition, want error) objstore.Version {
	s.t.Helper()
	v, err := s.Put(s.ctx, name, []byte(content), cond)
	s.is(err, want)
	return v
}

func (s subject) holds(name, content string) objstore.Object {
	s.t.Helper()
	o, err := s.Get(s.ctx, name, "")
	s.is(err, nil)
	if string(o.Data) != content {
		s.t.Fatalf("%s holds %d bytes %.40q, want %d bytes %.40q", name, len(o.Data), o.Data, len(content), content)
	}
	return o
}

func (s subject) names(prefix string) (names []string) {
	s.t.Helper()
	all, err := listAll(s.ctx, s.Client, prefix)
	s.is(err, nil)
	for _, a := range all {
		names = append(names, a.Name)
	}
	return names
}

func (s subject) lists(prefix string, want ...string) {
	s.t.Helper()
	if got := s.names(prefix); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.t.Fatalf("prefix %q lists %q, want %q", prefix, got, want)
	}
}

// listAll returns the objects of every page, sorted by name.
func listAll(ctx context.Context, s objstore.Store, prefix string) (all []objstore.Attrs, err error) {
	for page := (objstore.Page{}); ; {
		if page, err = s.List(ctx, prefix, page.Next); err != nil {
			return nil, err
		}
		all = append(all, page.Objects...)
		if page.Next == "" {
			slices.SortFunc(all, func(a, b objstore.Attrs) int { return strings.Compare(a.Name, b.Name) })
			return all, nil
		}
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func objectsComeBackAsWritten(s subject) {
	for _, size := range []int{0, 1, 4096, 17<<20 + 1} {
		name, data := fmt.Sprint("a/b/", size), noise(size)
		want := string(data)
		v, err := s.Put(s.ctx, name, data, absent)
		s.is(err, nil)
		clear(data)
		clear(s.holds(name, want).Data)
		o := s.holds(name, want)
		if v == "" || o.Version != v {
			s.t.Errorf("Put gave version %q, and Get %q", v, o.Version)
		}
		if age := o.Now.Sub(o.Modified); o.Now.IsZero() || age < -2*time.Second || age > 5*time.Minute {
			s.t.Errorf("a new object was modified at %v, and it is now %v", o.Modified, o.Now)
		}
		listed, err := listAll(s.ctx, s.Client, name)
		s.is(err, nil)
		if len(listed) != 1 || listed[0].Size != int64(size) || listed[0].Modified.Sub(o.Modified).Abs() > time.Second {
			s.t.Errorf("listed %v, want %d bytes from %v", listed, size, o.Modified)
		}
	}
}

func missingObjectsDoNotExist(s subject) {
	s.put("folder/file", "x", absent, nil)
	s.put("gone", "x", absent, nil)
	s.is(s.ReadAt(s.ctx, "gone", make([]byte, 1), 0), nil)
	missing := []string{"gone", "never", "no/such/folder", "folder/file/child"}
	s.is(s.Delete(s.ctx, missing), nil)
	s.is(s.raw.Delete(s.ctx, nil), nil)
	for _, name := range missing {
		_, err := s.Get(s.ctx, name, "")
		s.is(err, objstore.ErrNotExist)
		s.is(s.ReadAt(s.ctx, name, make([]byte, 1), 0), objstore.ErrNotExist)
	}
	s.lists("", "folder/file")
}

func unchangedObjectsAreNotSentAgain(s subject) {
	first := s.put("a", "one", absent, nil)
	o, err := s.Get(s.ctx, "a", first)
	s.is(err, objstore.ErrNotModified)
	if o.Now.IsZero() || o.Data != nil {
		s.t.Errorf("got %+v, want the time alone", o)
	}
	second := s.put("a", "two", always, nil)
	o, err = s.Get(s.ctx, "a", first)
	s.is(err, nil)
	if string(o.Data) != "two" || o.Version != second || first == second {
		s.t.Errorf("got %+v after versions %q and %q", o, first, second)
	}
	s.is(s.Delete(s.ctx, []string{"a"}), nil)
	_, err = s.Get(s.ctx, "a", second)
	s.is(err, objstore.ErrNotExist)
}

func rangesAreExactOrShort(s subject) {
	data := noise(100_000)
	s.put("a", string(data), absent, nil)
	for _, r := range [][2]int{{0, 1}, {0, 100_000}, {99_999, 1}, {4097, 70_000}, {7, 0}} {
		dst := make([]byte, r[1])
		s.is(s.ReadAt(s.ctx, "a", dst, int64(r[0])), nil)
		if !bytes.Equal(dst, data[r[0]:][:r[1]]) {
			s.t.Errorf("wrong bytes for %d at %d", r[1], r[0])
		}
	}
	for _, r := range [][2]int{{0, 100_001}, {99_999, 2}, {100_000, 1}, {1 << 30, 1}} {
		s.is(s.ReadAt(s.ctx, "a", make([]byte, r[1]), int64(r[0])), objstore.ErrShort)
	}
	s.put("empty", "", absent, nil)
	s.is(s.ReadAt(s.ctx, "empty", make([]byte, 1), 0), objstore.ErrShort)
}

func createRefusesAnExistingName(s subject) {
	s.put("a", "one", absent, nil)
	s.put("a", "two", absent, objstore.ErrCondition)
	s.put("a", "one", absent, objstore.ErrCondition)
	s.put("a", string(noise(17<<20)), absent, objstore.ErrCondition) // past the size at which SDKs upload in parts
	s.holds("a", "one")
	s.is(s.Delete(s.ctx, []string{"a"}), nil)
	s.put("a", "three", absent, nil)
	s.holds("a", "three")
}

func swapNeedsTheCurrentVersion(s subject) {
	first := s.put("a", "one", absent, nil)
	second := s.put("a", "two", objstore.Condition{Match: first}, nil)
	s.put("a", "stale", objstore.Condition{Match: first}, objstore.ErrCondition)
	s.holds("a", "two")
	s.put("a", "three", objstore.Condition{Match: second}, nil)
	s.holds("a", "three")
}

func swapDoesNotReviveADeletedObject(s subject) {
	v := s.put("pins/a", "one", absent, nil)
	s.is(s.Delete(s.ctx, []string{"pins/a"}), nil)
	s.put("pins/a", "two", objstore.Condition{Match: v}, objstore.ErrCondition)
	s.lists("")
}

// race sends rival writes at once, and returns the version of the only winner.
func (s subject) race(name string, round int, cond objstore.Condition) objstore.Version {
	var wg sync.WaitGroup
	errs := make([]error, 6)
	content := func(i int) string { return fmt.Sprintf("round %d, writer %d", round, i) }
	for i := range errs {
		wg.Go(func() { _, errs[i] = s.Put(s.ctx, name, []byte(content(i)), cond) })
	}
	wg.Wait()
	winner := slices.Index(errs, nil)
	if winner < 0 {
		s.t.Fatalf("no writer won: %v", errs)
	}
	for _, err := range slices.Delete(errs, winner, winner+1) {
		s.is(err, objstore.ErrCondition)
	}
	return s.holds(name, content(winner)).Version
}

// rounds yields 20 numbers, or as few as 2 to a store that makes rivals wait for seconds.
func rounds(yield func(int) bool) {
	began := time.Now()
	for round := range 20 {
		if round >= 2 && time.Since(began) > 8*time.Second || !yield(round) {
			return
		}
	}
}

func oneOfManyCreatesWins(s subject) {
	for round := range rounds {
		s.race(fmt.Sprintf("%d/slot", round), round, absent)
	}
}

func oneOfManySwapsWins(s subject) {
	v := s.put("a", "start", absent, nil)
	for round := range rounds {
		v = s.race("a", round, objstore.Condition{Match: v})
	}
}

func readersNeverSeeHalfAWrite(s subject) {
	version := func(i byte) []byte { return bytes.Repeat([]byte{i}, 10_000*int(i)) }
	s.put("a", string(version(1)), absent, nil)
	var writer errgroup.Group
	writer.Go(func() (err error) {
		for i := byte(2); i <= 10 && err == nil; i++ {
			_, err = s.Put(s.ctx, "a", version(i), always)
		}
		return err
	})
	defer func() { s.is(writer.Wait(), nil) }()
	for last, reads := byte(1), 0; last < 10 && reads < 1000; reads++ {
		o, err := s.Get(s.ctx, "a", "")
		s.is(err, nil)
		if len(o.Data) == 0 || o.Data[0] < last || !bytes.Equal(o.Data, version(o.Data[0])) {
			s.t.Fatalf("after version %d came %d bytes %.10q", last, len(o.Data), o.Data)
		}
		last = o.Data[0]
		s.lists("", "a")
	}
}

func listMatchesAnyPrefix(s subject) {
	all := []string{"top", "wal/1/010", "wal/1/011", "wal/1/020", "wal/10/000", "walrus"}
	for _, name := range all {
		s.put(name, name, absent, nil)
	}
	s.lists("", all...)
	s.lists("wal", all[1:]...)
	s.lists("wal/", all[1:5]...)
	s.lists("wal/1", all[1:5]...)
	s.lists("wal/1/", all[1:4]...)
	s.lists("wal/1/01", all[1:3]...)
	s.lists("top", "top")
	s.lists("top/")
	s.lists("none/")
}

func longListsSurviveDeletesBetweenPages(s subject) {
	var writers errgroup.Group
	writers.SetLimit(16)
	unseen := map[string]bool{}
	for i := range 1010 {
		name := fmt.Sprintf("many/%04d", i)
		unseen[name] = true
		writers.Go(func() error {
			_, err := s.Put(s.ctx, name, []byte{1}, always)
			return err
		})
	}
	s.is(writers.Wait(), nil)
	for a, err := range s.ListAll(s.ctx, "many/") {
		s.is(err, nil)
		if !unseen[a.Name] {
			s.t.Fatalf("%s is listed twice, or was never written", a.Name)
		}
		delete(unseen, a.Name)
		if len(unseen)%100 == 10 {
			s.is(s.Delete(s.ctx, []string{a.Name}), nil)
		}
	}
	if len(unseen) > 0 {
		s.t.Fatalf("%d objects were not listed", len(unseen))
	}
}

func oddNamesKeepTheirSpelling(s subject) {
	names := []string{"a b", "a+b", "a%20b", "a&b=c;d", "a#b", "ünï/códe", ".hidden", "it's", "a__0x2f__b"}
	for _, name := range names {
		s.put(name, name, absent, nil)
	}
	for _, name := range names {
		s.holds(name, name)
	}
	s.lists("", names...)
	s.is(s.Delete(s.ctx, names), nil)
	s.lists("")
}

func badRequestsAreInvalid(s subject) {
	for _, name := range []string{"", "/a", "a/", "a//b", "../a", "a/../b", `a\b`, "a\x00", "a\xff", strings.Repeat("a/", 600) + "a"} {
		_, err := s.Get(s.ctx, name, "")
		s.is(err, objstore.ErrInvalid)
		s.is(s.ReadAt(s.ctx, name, make([]byte, 1), 0), objstore.ErrInvalid)
		s.put(name, "x", always, objstore.ErrInvalid)
		s.is(s.Delete(s.ctx, []string{name}), objstore.ErrInvalid)
	}
	_, err := s.List(s.ctx, "../", "")
	s.is(err, objstore.ErrInvalid)
	v := s.put("a", "x", absent, nil)
	s.put("a", "y", objstore.Condition{Absent: true, Match: v}, objstore.ErrInvalid)
	s.is(s.ReadAt(s.ctx, "a", make([]byte, 1), -1), objstore.ErrInvalid)
	s.is(s.raw.Delete(s.ctx, slices.Repeat([]string{"a"}, objstore.MaxDelete+1)), objstore.ErrInvalid)
	s.lists("", "a")
}

func endedContextsStopRequests(s subject) {
	s.put("a", "x", absent, nil)
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err := s.raw.Get(ctx, "a", "")
	s.is(err, context.Canceled)
	s.is(s.raw.ReadAt(ctx, "a", make([]byte, 1), 0), context.Canceled)
	_, err = s.raw.Put(ctx, "b", nil, always)
	s.is(err, context.Canceled)
	s.is(s.raw.Delete(ctx, []string{"a"}), context.Canceled)
	_, err = s.raw.List(ctx, "", "")
	s.is(err, context.Canceled)
	s.lists("", "a")
}

func probePassesAndLeavesNothing(s subject) {
	s.is(objstore.Probe(s.ctx, s.Client, "probe"), nil)
	s.lists("")
}
