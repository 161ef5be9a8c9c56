package db_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/store/wal"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// readOnly returns the options of a process that may not write below prefix.
func readOnly(w *World, prefix string) *db.Options {
	o, faulty := w.Faulty(0)
	faulty.SetFaults(storetest.Faults{Delay: 20 * time.Millisecond})
	faulty.Refuse(func(e storetest.Event) bool { return Changes(Anything)(e) && strings.HasPrefix(e.Name, prefix) }, objstore.ErrDenied)
	return o
}

// damaged checks that Verify blames exactly the objects with these full names.
func damaged(w *World, name string, objects ...string) {
	w.Helper()
	report, err := db.Verify(w.Ctx, w.URLOf(name), w.Admin())
	w.Fails(err, db.ErrCorrupt)
	var got, want []string
	for _, damage := range report.Damage {
		got = append(got, damage.Object)
	}
	for _, object := range objects {
		_, object, _ = strings.Cut(object, "/")
		want = append(want, object)
	}
	w.SameList(got, slices.Sorted(slices.Values(want))...)
}

// everyKind makes the database p, which needs each of its objects, and returns their names.
func everyKind(w *World) []string {
	w.Base.Retention, w.Base.MergeOperator = time.Hour, storedAppend{db.Append()}
	w.Put(w.OpenDB("p"), "a=1")
	d := w.OpenDB("p") // seals the first stream
	w.Flushed(d, "b=1", "c=1")
	w.Put(d, "d=1")
	w.Checkpoint("p", "c")
	w.OK(d.Compact(w.Ctx, &db.CompactOptions{Full: true}))
	w.Put(d, "e=1", "f=1", "g=1")
	time.Sleep(2 * time.Second) // for the writer's pin to move on
	w.Named("p").Collect()
	return append(w.Named("p").Objects(""), w.Named("log").Objects("")...)
}

func TestVerifyNamesAnyDamagedObject(t *testing.T) {
	inEverySetup(t, func(w *World) {
		objects := everyKind(w)
		report, err := db.Verify(w.Ctx, w.URLOf("p"), w.Admin())
		w.OK(err)
		if report.Tables != len(w.Named("p").Objects(".sst")) || report.Slots != 8 || report.Rows == 0 {
			w.Fatalf("got %+v of %v", report, objects)
		}
		for _, name := range objects {
			w.Damage(name)
			damaged(w, "p", name)
			_, object, _ := strings.Cut(name, "/")
			_, err := db.Inspect(w.Ctx, w.URLOf("p"), object, w.Options())
			w.Fails(err, db.ErrCorrupt, object)
			w.Damage(name)
		}
	})
}

func TestVerifyNamesAnyMissingObject(t *testing.T) {
	inEverySetup(t, func(w *World) {
		objects := everyKind(w)
		slots := slices.DeleteFunc(slices.Clone(objects), func(name string) bool { return !strings.Contains(name, Slots) })
		for _, name := range objects {
			if strings.Contains(name, "/pins/") || name == slots[len(slots)-1] {
				continue // their loss cannot be told from a crash
			}
			object, err := w.Store.Get(w.Ctx, name, "")
			w.OK(err)
			w.OK(w.Store.Delete(w.Ctx, []string{name}))
			damaged(w, "p", name)
			_, err = w.Store.Put(w.Ctx, name, object.Data, objstore.Condition{})
			w.OK(err)
		}
	})
}

func TestVerifyListsAllDamageAtOnce(t *testing.T) {
	Story(t, func(w *World) {
		objects := slices.DeleteFunc(everyKind(w), func(name string) bool {
			return strings.HasSuffix(name, "MANIFEST") || strings.Contains(name, "/checkpoints/")
		})
		for _, name := range objects {
			w.Damage(name)
		}
		damaged(w, "p", objects...)
	})
}

func TestSlotThatSkipsAWriteIsDamage(t *testing.T) {
	Story(t, func(w *World) {
		w.Put(w.OpenDB("p"), "a=1", "b=1")
		name := w.Named("p").Objects(Slots)[1]
		object, err := w.Store.Get(w.Ctx, name, "")
		w.OK(err)
		slot, err := wal.Decode(name[2:], object.Data)
		w.OK(err)
		slot.First++
		_, err = binary.Encode(object.Data[frame.HeaderSize:], binary.LittleEndian, slot.Header)
		w.OK(err)
		_, err = w.Store.Put(w.Ctx, name, frame.End(object.Data[:len(object.Data)-frame.TrailerSize]), objstore.Condition{})
		w.OK(err)

		damaged(w, "p", name)
		w.Fails(db.Clone(w.Ctx, w.URLOf("c"), w.Source("p", ""), w.Options()), db.ErrCorrupt, name[2:])
	})
}

func TestIngestThatOvertakesVerifyIsNoGapInTheWAL(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		w.Put(d, "a=1")
		o, faulty := w.Faulty(0)
		faulty.Once(Lists(Slots), func() {
			_, err := d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) { yield(db.Row{Key: []byte("i")}, nil) })
			w.OK(err)
			w.Put(d, "x=1")
		})
		report, err := db.Verify(w.Ctx, w.URLOf("p"), &db.AdminOptions{Options: *o})
		w.OK(err)
		if report.Slots != 2 {
			w.Fatalf("got %+v", report)
		}
	})
}

func TestVerifyNoticesThatAParentHasLetGo(t *testing.T) {
	Story(t, func(w *World) {
		w.Flushed(w.OpenDB("p"), "a=1")
		before, err := w.Store.Get(w.Ctx, "p/MANIFEST", "")
		w.OK(err)
		clone(w, "c", w.Source("p", ""))
		_, err = w.Store.Put(w.Ctx, "p/MANIFEST", before.Data, objstore.Condition{})
		w.OK(err)
		damaged(w, "c", "c/MANIFEST of "+w.URLOf("p"))
	})
}

func TestVerifyBesideABusyWriterFindsNoDamage(t *testing.T) {
	inEverySetup(t, func(w *World) {
		busy := startBusyWriter(w, "p")
		defer busy.stop()
		for seed := range uint64(10) {
			_, err := db.CreateCheckpoint(w.Ctx, w.URLOf("p"), fmt.Sprint(seed), 300*time.Millisecond, w.Options())
			w.OK(err)
			for _, o := range []*db.Options{flaky(w, seed), readOnly(w, "")} {
				_, err := db.Verify(w.Ctx, w.URLOf("p"), &db.AdminOptions{Options: *o})
				w.OK(err)
			}
		}
	})
}

func TestVerifyWithoutAPinGoesOnToWhatReplacedCollectedTables(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		w.Flushed(d, "a=1")
		o := &db.AdminOptions{Options: *readOnly(w, "")}
		var successor string
		o.Progress = func(db.Progress) {
			if successor == "" {
				churn(w, "p", d)
				successor = w.Named("p").Objects(Tables)[0]
				w.Damage(successor)
			}
		}
		report, err := db.Verify(w.Ctx, w.URLOf("p"), o)
		w.Fails(err, db.ErrCorrupt, successor[2:])
		if len(report.Damage) != 1 {
			w.Fatal(report.Damage)
		}
	})
}

func TestDestroyFencesTheWriterAndLeavesOnlyItsSeal(t *testing.T) {
	inEverySetup(t, func(w *World) {
		o, faulty := w.Faulty(0)
		d := w.OpenDBWith("p", o)
		w.Flushed(d, "a=1")
		w.Put(d, "b=1")
		w.Checkpoint("p", "c")
		stranger := "p/" + w.Describe("p").ID + "/tables/notes.txt"
		_, err := w.Store.Put(w.Ctx, stranger, nil, objstore.Condition{})
		w.OK(err)

		careful := w.Keyless()
		careful.RefuseLiveWriter = true
		w.Fails(db.Destroy(w.Ctx, w.URLOf("p"), careful), db.ErrConflict, "live writer")
		w.Put(d, "c=1")

		faulty.Freeze()
		w.OK(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()))
		left := slices.DeleteFunc(append(w.Named("p").Objects(""), w.Named("log").Objects("")...), func(name string) bool { return name == stranger })
		if len(left) != 2 || len(w.Named("p").Objects("notes")) != 1 {
			w.Fatalf("%v are left", left)
		}
		_, err = w.PairsAt("p")
		w.Fails(err, db.ErrNoDatabase, "destroyed")

		w.Put(w.OpenDB("p"), "new=1")
		faulty.Thaw()
		w.Fails(d.Put(w.Ctx, []byte("zombie"), nil), db.ErrFenced)
		w.HoldsAt("p", "new=1")
	})
}

func TestKilledDestroyIsAllOrNothingAndResumes(t *testing.T) {
	AtEveryStep(t, func(w *World, victim *db.Options) {
		w.Flushed(w.OpenDB("p"), "a=1")
		w.Base.WALStore = w.URLOf("log")
		clone(w, "c", w.Source("p", ""))
		c := w.OpenDB("c")
		w.Flushed(c, "b=1")
		w.Put(c, "c=1")
		_ = db.Destroy(w.Ctx, w.URLOf("c"), victim)
		if _, err := w.PairsAt("c"); !errors.Is(err, db.ErrNoDatabase) {
			w.HoldsAt("c", "a=1", "b=1", "c=1")
		}
		w.OK(db.Destroy(w.Ctx, w.URLOf("c"), w.Keyless()))
		w.SameList(append(checkpointNames(w, "p"), w.Named("c").Objects("")...), "c/MANIFEST")
		if left := w.Named("log").Objects(""); len(left) != 1 {
			w.Fatalf("%v are left", left)
		}
	})
}

func TestOpenFinishesAKilledDestroy(t *testing.T) {
	AtEveryStep(t, func(w *World, victim *db.Options) {
		w.Flushed(w.OpenDB("p"), "a=1")
		clone(w, "c", w.Source("p", ""))
		w.Flushed(w.OpenDB("c"), "b=1")
		old := w.Describe("c").ID
		_ = db.Destroy(w.Ctx, w.URLOf("c"), victim)
		w.OpenDB("c")
		if w.Describe("c").ID != old {
			w.SameList(append(checkpointNames(w, "p"), w.Named("c").Objects(old+"/tables/")...))
			w.HoldsAt("c")
		}
	})
}

func TestDestroyCopesWithADamagedWALButNotWithATypo(t *testing.T) {
	Story(t, func(w *World) {
		w.Put(w.OpenDB("p"), "a=1")
		slot := w.Named("p").Objects(Slots)[0]
		w.Damage(slot)
		w.OK(db.Destroy(w.Ctx, w.URLOf("p"), w.Options()))
		w.SameList(w.Named("p").Objects(slot))
		w.Fails(db.Destroy(w.Ctx, w.URLOf("typo"), w.Options()), db.ErrNoDatabase, "typo")
	})
}

func TestDescribeShowsWhoIsThere(t *testing.T) {
	inEverySetup(t, func(w *World) {
		loadRows(w, w.OpenDB("p"), "k", 1000)
		clone(w, "c", w.Source("p", ""))
		o, faulty := w.Faulty(0)
		loadRows(w, w.OpenDBWith("c", o), "k", 500)
		w.Checkpoint("c", "first")
		r, err := db.OpenReader(w.Ctx, w.URLOf("c"), w.Options())
		w.OK(err)
		defer r.Close(w.Ctx)

		info := w.Describe("c")
		if info.Rows != 1500 || len(info.Runs) != 2 || info.SharedBytes != info.Runs[1].Bytes || info.SpaceOverhead < 0.4 || info.SpaceOverhead > 0.6 ||
			!info.Writer.Live || len(info.Readers) != 1 || info.Checkpoints[0].Name != "first" || info.Ancestors[0].URL != w.URLOf("p") ||
			string(info.Runs[0].Keys.Start) != "k0000" {
			w.Fatalf("got %+v", info)
		}
		faulty.Kill()
		time.Sleep(6 * time.Minute)
		info, err = db.Describe(w.Ctx, w.URLOf("c"), w.Keyless())
		w.OK(err)
		if info.Writer.Live || !info.Readers[0].Live || info.Locked != (w.Base.Keyring != nil) || info.Rows != 1500 {
			w.Fatalf("got %+v", info)
		}
	})
}

type inspected struct {
	Name, Kind string
	Size       int64
	Slot       struct{ Batches []struct{ Puts int } }
	State      struct {
		Summary     db.Info
		ReplayStart string `json:"replay_start"`
	}
}

func inspect(w *World, name, object string) (info inspected, text string) {
	w.Helper()
	raw, err := db.Inspect(w.Ctx, w.URLOf(name), object, w.Options())
	w.OK(err)
	w.OK(json.Unmarshal(raw, &info))
	return info, string(raw)
}

func TestInspectDecodesEveryObjectAndShowsNoValue(t *testing.T) {
	inEverySetup(t, func(w *World) {
		objects := everyKind(w)
		w.Put(w.OpenDB("q"), "key=confidential")
		kinds := map[string]bool{}
		for _, name := range objects {
			_, name, _ = strings.Cut(name, "/")
			_, short, _ := strings.Cut(name, "/")
			info, text := inspect(w, "p", map[bool]string{true: name, false: short}[short == ""])
			if info.Name != name || info.Size == 0 {
				w.Fatalf("%s: got %s", name, text)
			}
			kinds[info.Kind] = true
		}
		if len(kinds) < 6 {
			w.Fatalf("only %v", kinds)
		}

		if info, text := inspect(w, "p", "MANIFEST"); !strings.Contains(text, `"keys":{"start":"`) || len(info.State.Summary.Runs) == 0 {
			w.Fatalf("got %s", text)
		}
		info, _ := inspect(w, "q", "MANIFEST")
		if info, text := inspect(w, "q", info.State.ReplayStart); info.Slot.Batches[0].Puts != 1 || strings.Contains(text, "confidential") {
			w.Fatalf("got %s", text)
		}
		for _, name := range []string{"../p/MANIFEST", "", "tables/0000000009-000000.sst"} {
			_, err := db.Inspect(w.Ctx, w.URLOf("q"), name, w.Options())
			w.Fails(err, db.ErrInvalid, "object")
		}
	})
}
