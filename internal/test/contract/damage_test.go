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
)

var flips = flag.Int("flips", 12, "how many bytes of each object TestNoWrongBytes flips; 0 for every one")

// blames demands an ErrCorrupt that names the object.
func (w *world) blames(err error, object string) {
	w.Helper()
	w.fails(err, db.ErrCorrupt, object)
	damage, ok := errors.AsType[*db.CorruptError](err)
	w.expect(ok && damage.Object == object, "%v does not blame %s", err, object)
}

func TestNoWrongBytes(t *testing.T) {
	variants(t, map[string]*db.Keyring{"in clear": nil, "encrypted": keyring("one")}, func(w *world, keys *db.Keyring) {
		o := db.Options{BlockSize: 128, NoUpkeep: true, Keyring: keys, PrefixExtractor: db.FixedPrefix(2), MergeOperator: db.Append()}
		// The store holds tables, a checkpoint, a sealed stream, an open one, and pins.
		d, want := w.open(o), numbered(12, strings.Repeat("packs well ", 4), 8)
		d.load(want)
		w.ok(d.DeleteRange(w.ctx, between(key(3), key(5))))
		d.merge(key(0), "+")
		d.flush()
		delete(want, key(3))
		delete(want, key(4))
		want[key(0)] += "+"
		w.ok(failure(d.Checkpoint(w.ctx, "mark", 0)))
		marked := maps.Clone(want)
		d.put("sealed", "1")
		d.kill()
		d = w.process(o).holding(puts(tables)).open()
		d.put("open1", "1")
		d.put("open2", "1")
		d.kill()
		want = want.with(rows{"sealed": "1", "open1": "1", "open2": "1"})
		intact := w.contents()
		for _, kind := range []string{manifest, tables, slots, pins, "/checkpoints/"} {
			w.expect(len(w.objects(kind)) > 0, "there is no object of the kind %s", kind)
		}

		draw, tried, noticed := rand.New(rand.NewPCG(1, 2)), 0, 0
		for _, name := range slices.Sorted(maps.Keys(intact)) {
			offsets := draw.Perm(len(intact[name]))
			if *flips > 0 {
				offsets = offsets[:min(len(offsets), scaled(*flips))]
			}
			for _, at := range offsets {
				w := w.copied(intact)
				w.flip(name, at)
				errs := w.readByEveryRoute(o, want, marked)
				for _, err := range errs {
					w.blames(err, name)
				}
				tried, noticed = tried+1, noticed+min(len(errs), 1)
			}
		}
		w.Logf("%d flips in %d objects; %d gave an error, and the rest the right answer", tried, len(intact), noticed)
	})
}

// readByEveryRoute demands the right rows from every route that does not fail, and
// returns the errors of those that do.
func (w *world) readByEveryRoute(o db.Options, want, marked rows) (errs []error) {
	p := w.process(o)
	note := func(err error) bool {
		if err != nil {
			errs = append(errs, err)
		}
		return err == nil
	}
	read := func(r db.Readable, want rows) {
		for _, reverse := range []bool{false, true} {
			got, err := tryScan(w.ctx, r, all, reverse)
			w.same(want.with(got), want)
			if note(err) {
				w.same(got, want)
			}
		}
		for k, v := range want {
			if got, err := r.Get(w.ctx, []byte(k)); note(err) {
				w.expect(string(got) == v, "%s is %q, want %q", k, got, v)
			}
		}
	}
	note(failure(p.tryVerify()))
	if r, err := db.OpenCheckpoint(w.ctx, w.url, "mark", &p.Options); note(err) {
		read(r, marked)
		w.ok(r.Close(w.ctx))
	}
	if r, err := db.OpenReader(w.ctx, w.url, &p.Options); note(err) {
		read(r, want)
		w.ok(r.Close(w.ctx))
	}
	note(failure(p.tryCollect()))
	if d, err := db.Open(w.ctx, w.url, &p.Options); note(err) {
		read(d, want)
		// Compaction must not give damaged bytes a fresh checksum.
		note(d.Compact(w.ctx, full))
		read(d, want)
		note(d.Close(w.ctx))
	}
	return errs
}

func TestDamageInTheMiddleOfTheWALIsNamed(t *testing.T) {
	harms := maps.Clone(damages)
	harms["replaced by its neighbour"] = func(w *world, name string) { w.overwrite(name, w.read(w.objects(slots)[0])) }
	for stream, sealed := range map[string]bool{"in an open stream": false, "in an ended stream": true} {
		t.Run(stream, func(t *testing.T) {
			variants(t, harms, func(w *world, harm func(*world, string)) {
				d, want := w.open(tiny), rows{"a": "1", "b": "2", "c": "3"}
				for _, k := range want.keys() {
					d.put(k, want[k])
				}
				d.kill()
				if sealed {
					w.process(tiny).holding(puts(tables)).open().kill()
				}
				middle := w.objects(slots)[1]
				saved := w.read(middle)
				harm(w, middle)

				for range 2 {
					w.blames(failure(w.process(tiny).tryFollow()), middle)
					w.blames(failure(w.process(tiny).tryOpen()), middle)
					w.blames(failure(w.process(tiny).tryVerify()), middle)
					pass(pinsMove)
					w.collect()
				}
				w.overwrite(middle, saved)
				w.holds(w.open(tiny), want)
			})
		})
	}
}

func TestBrokenManifestIsNotAnEmptyDatabase(t *testing.T) {
	variants(t, damages, func(w *world, harm func(*world, string)) {
		d, want := w.open(tiny), numbered(100, "v", 10)
		d.load(want)
		d.close()
		saved := w.read(manifest)
		harm(w, manifest)
		broken := w.contents()

		p := w.process(tiny)
		w.blames(failure(p.tryOpen()), manifest)
		w.blames(failure(p.tryFollow()), manifest)
		w.blames(failure(p.tryCollect()), manifest)
		w.blames(p.compactOnce(), manifest)
		w.blames(failure(p.tryVerify()), manifest)
		w.expect(maps.Equal(w.contents(), broken), "the store was changed")

		w.overwrite(manifest, saved)
		w.holds(w.open(tiny), want)
	})
}

func TestDamagedTableIsNamedAndSparesTheOthers(t *testing.T) {
	harms := maps.Clone(damages)
	harms["replaced by its neighbour"] = func(w *world, name string) { w.overwrite(name, w.read(w.objects(tables)[1])) }
	variants(t, harms, func(w *world, harm func(*world, string)) {
		d, want := w.open(tiny), numbered(300, "v", 200)
		w.ok(failure(d.Ingest(w.ctx, want.sorted())))
		first := w.objects(tables)[0]
		saved := w.read(first)
		d.close()
		harm(w, first)

		d = w.open(tiny)
		for _, r := range []db.Readable{d, w.follow(tiny)} {
			w.blames(failure(tryScan(w.ctx, r, all, false)), first)
			w.expect(w.get(r, key(299)) == want[key(299)], "a row of another table is wrong")
		}
		w.blames(d.Compact(w.ctx, full), first)
		w.blames(failure(d.tryVerify()), first)
		d.put("later", "1")

		w.overwrite(first, saved)
		w.holds(d, want.with(rows{"later": "1"}))
		d.compact(full)
		w.verify()
	})
}

func TestWriterDoesNotTakeAnothersSlotForItsOwn(t *testing.T) {
	story(t, func(w *world) {
		w.open(tiny).close()
		older := w.read(manifest)
		d := w.open(tiny)
		d.put("a", "1")
		d.kill()
		w.overwrite(manifest, older) // so the next writer is given the same stream
		w.blames(w.open(tiny).tryPut("b", "2"), w.objects(slots)[0])
	})
}
