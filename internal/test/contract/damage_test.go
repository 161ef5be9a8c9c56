package contract

import (
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

var flips = flag.Int("flips", 12, "how many bytes of each object TestNoWrongBytes flips; 0 for every one")

// damages are the ways in which a store spoils an object.
var damages = map[string]func(w *World, name string){
	"a flipped byte": func(w *World, name string) { w.Flip(name, len(w.Read(name))/2) },
	"cut in half":    func(w *World, name string) { w.Overwrite(name, w.Read(name)[:len(w.Read(name))/2]) },
	"emptied":        func(w *World, name string) { w.Overwrite(name, nil) },
	"deleted":        func(w *World, name string) { w.Remove(name) },
}

// blames demands an ErrCorrupt that names the object.
func blames(w *World, err error, object string) {
	w.Helper()
	w.Fails(err, db.ErrCorrupt, object)
	damage, ok := errors.AsType[*db.CorruptError](err)
	w.Expect(ok && damage.Object == object, "%v does not blame %s", err, object)
}

func TestNoWrongBytes(t *testing.T) {
	Variants(t, map[string]*db.Keyring{"in clear": nil, "encrypted": keyring("one")}, func(w *World, keys *db.Keyring) {
		o := db.Options{BlockSize: 128, NoUpkeep: true, Keyring: keys, PrefixExtractor: db.FixedPrefix(2), MergeOperator: db.Append()}
		UsePages(w, w.URL, 4)
		// The store holds tables, pages, a checkpoint, a sealed stream, an open one, and pins.
		d, want := w.Open(o), Numbered(12, strings.Repeat("packs well ", 4), 8)
		d.MustLoad(want)
		w.OK(d.DeleteRange(w.Ctx, Between(Key(3), Key(5))))
		d.MustMerge(Key(0), "+")
		d.MustFlush()
		delete(want, Key(3))
		delete(want, Key(4))
		want[Key(0)] += "+"
		w.OK(Failure(d.Checkpoint(w.Ctx, "mark", 0)))
		marked := maps.Clone(want)
		d.MustPut("sealed", "1")
		d.Kill()
		d = w.Process(o).Holding(Puts(".sst")).Open()
		d.MustPut("open1", "1")
		d.MustPut("open2", "1")
		d.Kill()
		want = want.With(Rows{"sealed": "1", "open1": "1", "open2": "1"})
		intact := w.Contents()
		for _, kind := range []string{Manifest, Pages, Tables, Values, Slots, Pins, "/checkpoints/"} {
			w.Expect(len(w.Objects(kind)) > 0, "there is no object of the kind %s", kind)
		}

		draw, tried, noticed := rand.New(rand.NewPCG(1, 2)), 0, 0
		for _, name := range slices.Sorted(maps.Keys(intact)) {
			offsets := draw.Perm(len(intact[name]))
			if *flips > 0 {
				offsets = offsets[:min(len(offsets), Scaled(*flips))]
			}
			for _, at := range offsets {
				w := w.Copied(intact)
				w.Flip(name, at)
				errs := readByEveryRoute(w, o, want, marked)
				for _, err := range errs {
					blames(w, err, name)
				}
				tried, noticed = tried+1, noticed+min(len(errs), 1)
			}
		}
		w.Logf("%d flips in %d objects; %d gave an error, and the rest the right answer", tried, len(intact), noticed)
	})
}

// readByEveryRoute demands the right rows from every route that does not fail, and
// returns the errors of those that do.
func readByEveryRoute(w *World, o db.Options, want, marked Rows) (errs []error) {
	p := w.Process(o)
	note := func(err error) bool {
		if err != nil {
			errs = append(errs, err)
		}
		return err == nil
	}
	read := func(r db.Readable, want Rows) {
		for _, reverse := range []bool{false, true} {
			got, err := TryScan(w.Ctx, r, all, reverse)
			w.Same(want.With(got), want)
			if note(err) {
				w.Same(got, want)
			}
		}
		for k, v := range want {
			if got, err := r.Get(w.Ctx, []byte(k)); note(err) {
				w.Expect(string(got) == v, "%s is %q, want %q", k, got, v)
			}
		}
	}
	note(Failure(p.TryVerify()))
	if r, err := db.OpenCheckpoint(w.Ctx, w.URL, "mark", &p.Options); note(err) {
		read(r, marked)
		w.OK(r.Close(w.Ctx))
	}
	if r, err := db.OpenReader(w.Ctx, w.URL, &p.Options); note(err) {
		read(r, want)
		w.OK(r.Close(w.Ctx))
	}
	note(Failure(p.TryCollect()))
	if d, err := db.Open(w.Ctx, w.URL, &p.Options); note(err) {
		read(d, want)
		// Compaction must not give damaged bytes a fresh checksum.
		note(d.Compact(w.Ctx, full))
		read(d, want)
		note(d.Close(w.Ctx))
	}
	return errs
}

func TestDamageInTheMiddleOfTheWALIsNamed(t *testing.T) {
	harms := maps.Clone(damages)
	harms["replaced by its neighbour"] = func(w *World, name string) { w.Overwrite(name, w.Read(w.Objects(Slots)[0])) }
	for stream, sealed := range map[string]bool{"in an open stream": false, "in an ended stream": true} {
		t.Run(stream, func(t *testing.T) {
			Variants(t, harms, func(w *World, harm func(*World, string)) {
				d, want := w.Open(tiny), Rows{"a": "1", "b": "2", "c": "3"}
				for _, k := range want.Keys() {
					d.MustPut(k, want[k])
				}
				d.Kill()
				if sealed {
					w.Process(tiny).Holding(Puts(Tables)).Open().Kill()
				}
				middle := w.Objects(Slots)[1]
				saved := w.Read(middle)
				harm(w, middle)

				for range 2 {
					blames(w, Failure(w.Process(tiny).TryFollow()), middle)
					blames(w, Failure(w.Process(tiny).TryOpen()), middle)
					blames(w, Failure(w.Process(tiny).TryVerify()), middle)
					Pass(pinsMove)
					w.Collect()
				}
				w.Overwrite(middle, saved)
				w.Holds(w.Open(tiny), want)
			})
		})
	}
}

func TestBrokenManifestIsNotAnEmptyDatabase(t *testing.T) {
	Variants(t, damages, func(w *World, harm func(*World, string)) {
		d, want := w.Open(tiny), Numbered(100, "v", 10)
		d.MustLoad(want)
		d.MustClose()
		saved := w.Read(Manifest)
		harm(w, Manifest)
		broken := w.Contents()

		p := w.Process(tiny)
		blames(w, Failure(p.TryOpen()), Manifest)
		blames(w, Failure(p.TryFollow()), Manifest)
		blames(w, Failure(p.TryCollect()), Manifest)
		blames(w, p.CompactOnce(), Manifest)
		blames(w, Failure(p.TryVerify()), Manifest)
		w.Expect(maps.Equal(w.Contents(), broken), "the store was changed")

		w.Overwrite(Manifest, saved)
		w.Holds(w.Open(tiny), want)
	})
}

func TestDamagedTableIsNamedAndSparesTheOthers(t *testing.T) {
	harms := maps.Clone(damages)
	harms["replaced by its neighbour"] = func(w *World, name string) { w.Overwrite(name, w.Read(w.Objects(Tables)[1])) }
	Variants(t, harms, func(w *World, harm func(*World, string)) {
		d, want := w.Open(tiny), Numbered(300, "v", 200)
		w.OK(Failure(d.Ingest(w.Ctx, want.Sorted())))
		first := w.Objects(Tables)[0]
		saved := w.Read(first)
		d.MustClose()
		harm(w, first)

		d = w.Open(tiny)
		for _, r := range []db.Readable{d, w.Follow(tiny)} {
			blames(w, Failure(TryScan(w.Ctx, r, all, false)), first)
			w.Expect(w.Get(r, Key(299)) == want[Key(299)], "a row of another table is wrong")
		}
		blames(w, d.Compact(w.Ctx, full), first)
		blames(w, Failure(d.TryVerify()), first)
		d.MustPut("later", "1")

		w.Overwrite(first, saved)
		w.Holds(d, want.With(Rows{"later": "1"}))
		d.MustCompact(full)
		w.Verify()
	})
}

func TestWriterDoesNotTakeAnothersSlotForItsOwn(t *testing.T) {
	Story(t, func(w *World) {
		w.Open(tiny).MustClose()
		older := w.Read(Manifest)
		d := w.Open(tiny)
		d.MustPut("a", "1")
		d.Kill()
		w.Overwrite(Manifest, older) // so the next writer is given the same stream
		blames(w, w.Open(tiny).TryPut("b", "2"), w.Objects(Slots)[0])
	})
}
