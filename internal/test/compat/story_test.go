package compat

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/hotlist"
	"github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// forAges is a retention that outlasts every test of the samples.
const forAges = 200 * 365 * 24 * time.Hour

// A story is a sample with what format 2 added. It is made in simulated time, a step an hour.
var (
	stories    = map[string]*db.Keyring{"story": nil, "encrypted-story": keyring}
	storyBegan = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
)

// The steps of a story.
const (
	loaded    = iota // with a large value, and keys too long for the manifest
	merged           // operands with three expiries
	ingested         // twice, and backed up
	emptied          // by mistake
	restored         // and a checkpoint and a clone were made of earlier moments
	unlogged         // an operand expired, and a writer without a WAL overwrote the large value; backed up
	damaged          // a new table was lost
	repaired         // by giving that up
	forwarded        // a reader listed a hot row, and one node wrote through another
)

// after returns a time between a step and the next.
func after(step int) time.Time { return storyBegan.Add(time.Duration(step+1) * time.Hour) }

// large returns a value that is stored apart, as one piece that is packed and one that is not.
func large(label string) string { return strings.Repeat(label, 64<<10)[:64<<10] + "the end" }

// storyRows returns what a story holds after a step.
func storyRows(step int) map[string]string {
	if step == emptied {
		return nil
	}
	long := strings.Repeat("long ", 40)
	want := map[string]string{"a " + long: "first", "large": large("first"), "z " + long: "last"}
	for i := range 20 {
		want[string(rowKey(i))] = rowValue(i)
	}
	if step >= merged {
		want["window"] = "abc"
	}
	if step >= ingested {
		want["ingested"], want["ingested too"] = large("ingested"), "with a base that is not full"
	}
	if step >= unlogged {
		want["window"], want["large"] = "ac", large("second")
	}
	if step >= forwarded {
		want["window"], want["sent/ingest"], want["sent/large"] = "acd", "1", large("logged")
	}
	return want
}

// aged returns what a checkpoint or a copy of a step holds today.
func aged(step int) map[string]string {
	want := storyRows(step)
	want["window"] = "ac"
	return want
}

// eachStory runs a test on a fresh copy of every story, in simulated time.
func eachStory(t *testing.T, test func(t *testing.T, url string, o *db.Options)) {
	since(t, 2, func(t *testing.T, dir string) {
		for name, keys := range stories {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					time.Sleep(time.Until(storyBegan.AddDate(1, 0, 0)))
					load(t, dir)
					test(t, root+name, &db.Options{MustExist: true, Keyring: keys, Logger: harness.Quiet})
				})
			})
		}
	})
}

// TestStoriesHoldWhatFormatTwoAdded guards the other tests against samples that show too little.
func TestStoriesHoldWhatFormatTwoAdded(t *testing.T) {
	eachStory(t, func(t *testing.T, url string, o *db.Options) {
		s := must(manifest.Open(must(objstore.Open(t.Context(), url)), o.Keyring, nil).Read(t.Context()))
		for what, present := range map[string]bool{
			"pages":                len(s.Pages()) > 0,
			"archived chapters":    s.History.First < s.History.End,
			"a restore":            s.History.Restored != 0,
			"a table given up":     len(s.History.GivenUp) > 0,
			"an unfinished job":    len(s.Compactions) > 0,
			"nodes":                len(s.Group.Nodes) == 2,
			"an open stream":       s.OpenStream() != nil,
			"a forwarded ingest":   slices.ContainsFunc(s.Skips, func(k manifest.Skip) bool { return k.Origin != batch.Origin{} }),
			"a span of versions":   slices.ContainsFunc(s.Checkpoints, func(c manifest.Checkpoint) bool { return c.Through > c.Version }),
			"large values":         slices.ContainsFunc(slices.Collect(s.Tables()), func(t *manifest.TableMeta) bool { return len(t.Values) > 0 }),
			"operands with expiry": slices.ContainsFunc(slices.Collect(s.Tables()), func(t *manifest.TableMeta) bool { return t.Operands > 0 }),
			"remembered settings":  s.Settings.DefaultTTL == forAges && s.Settings.EraseWithin == 24*time.Hour,
		} {
			if !present {
				t.Errorf("the sample lacks %s", what)
			}
		}
	})
}

func TestEveryMomentOfAStoryCanBeReadAndRestored(t *testing.T) {
	eachStory(t, func(t *testing.T, url string, o *db.Options) {
		ctx := t.Context()
		must(gc.RunOnce(ctx, url, nil))
		for _, step := range []int{loaded, merged, ingested, emptied, restored, unlogged, repaired, forwarded} {
			r := must(db.OpenAt(ctx, url, db.AtTime(after(step)), o))
			expect(t, r, storyRows(step))
			check(t, r.Close(ctx))
		}
		var bypasses []string
		var seqs []db.Seq
		for c, err := range db.Commits(ctx, url, db.AtTime(after(loaded)), db.Everything(), o) {
			check(t, err)
			bypasses, seqs = append(bypasses, c.Bypass), append(seqs, c.Seq)
		}
		if want := []string{"", "ingest", "ingest", "", "restore", "no-wal", "ingest", "ingest", "", ""}; !slices.Equal(bypasses, want) {
			t.Fatalf("the commits went %q, want %q", bypasses, want)
		}

		d := must(db.Open(ctx, url, o))
		const lost = 6 // the ingest whose table was lost
		if _, err := d.Restore(ctx, db.AtSeq(seqs[lost]), db.Everything()); !errors.Is(err, db.ErrCorrupt) {
			t.Errorf("a restore of the lost table: %v", err)
		}
		must(d.Restore(ctx, db.AtTime(after(merged)), db.Everything()))
		check(t, d.Close(ctx))
		exercise(t, url, o, aged(merged))
	})
}

func TestStoryAndItsCopiesOpenWhole(t *testing.T) {
	eachStory(t, func(t *testing.T, url string, o *db.Options) {
		ctx := t.Context()
		atCheckpoint := func(url, name string, want map[string]string) {
			r := must(db.OpenCheckpoint(ctx, url, name, o))
			expect(t, r, want)
			check(t, r.Close(ctx))
		}
		exercise(t, url, o, storyRows(forwarded))
		must(gc.RunOnce(ctx, url, nil))
		atCheckpoint(url, "past", aged(ingested))
		exercise(t, url+"-clone", o, aged(merged))

		versions := must(db.Checkpoints(ctx, url+"-backup", o))
		if len(versions) != 2 {
			t.Fatalf("the backup has the versions %v", versions)
		}
		atCheckpoint(url+"-backup", versions[0].Name, aged(ingested))
		exercise(t, url+"-backup", o, storyRows(unlogged))
	})
}

func TestHotListOfAStoryNamesItsRow(t *testing.T) {
	eachStory(t, func(t *testing.T, url string, o *db.Options) {
		store := must(objstore.Open(t.Context(), url))
		id := must(manifest.Open(store, nil, nil).Read(t.Context())).ID
		list := must(hotlist.Decode(id, o.Keyring, must(store.Get(t.Context(), id.HotList(), "")).Data))
		if hot := rowKey(1); list.Len() != 1 || list[list.Find(hot)].Count(hot) == 0 {
			t.Errorf("the list has %d rows, and should have only %s", list.Len(), hot)
		}
	})
}

func TestNodeTakesOverFromTheNodesOfAStory(t *testing.T) {
	eachStory(t, func(t *testing.T, url string, o *db.Options) {
		w := harness.NewWorld(t, must(objstore.Open(t.Context(), url)))
		n := w.Leader(w.Join(harness.NewNetwork(), "c", *o))
		expect(t, n, storyRows(forwarded))
	})
}
