package db_test

import (
	"context"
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
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// readOnly returns the options of a process that may not write below prefix.
func (e *estate) readOnly(prefix string) *db.Options {
	o, faulty := e.process(0)
	faulty.SetFaults(storetest.Faults{Delay: 20 * time.Millisecond})
	faulty.SetHook(func(_ context.Context, event storetest.Event) error {
		if (event.Op == storetest.Put || event.Op == storetest.Delete) && strings.HasPrefix(event.Name, prefix) {
			return objstore.ErrDenied
		}
		return nil
	})
	return o
}

// damaged checks that Verify blames exactly the objects with these full names.
func (e *estate) damaged(name string, objects ...string) {
	e.Helper()
	report, err := db.Verify(e.ctx, e.url(name), e.admin())
	e.fails(err, db.ErrCorrupt, "")
	var got, want []string
	for _, damage := range report.Damage {
		got = append(got, damage.Object)
	}
	for _, object := range objects {
		_, object, _ = strings.Cut(object, "/")
		want = append(want, object)
	}
	e.same(got, slices.Sorted(slices.Values(want))...)
}

// everyKind makes the database p, which needs each of its objects, and returns their names.
func (e *estate) everyKind() []string {
	e.base.Retention, e.base.MergeOperator = time.Hour, storedAppend{db.Append()}
	e.put(e.open("p"), "a=1")
	d := e.open("p") // seals the first stream
	e.flushed(d, "b=1", "c=1")
	e.put(d, "d=1")
	e.checkpoint("p", "c")
	e.ok(d.Compact(e.ctx, &db.CompactOptions{Full: true}))
	e.put(d, "e=1", "f=1", "g=1")
	time.Sleep(2 * time.Second) // for the writer's pin to move on
	e.collect("p")
	return append(e.objects("p", ""), e.objects("log", "")...)
}

func TestVerifyNamesAnyDamagedObject(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		objects := e.everyKind()
		report, err := db.Verify(e.ctx, e.url("p"), e.admin())
		e.ok(err)
		if report.Tables != len(e.objects("p", "/tables/")) || report.Slots != 8 || report.Rows == 0 {
			e.Fatalf("got %+v of %v", report, objects)
		}
		for _, name := range objects {
			e.flip(name)
			e.damaged("p", name)
			_, object, _ := strings.Cut(name, "/")
			_, err := db.Inspect(e.ctx, e.url("p"), object, e.options())
			e.fails(err, db.ErrCorrupt, object)
			e.flip(name)
		}
	})
}

func TestVerifyNamesAnyMissingObject(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		objects := e.everyKind()
		slots := slices.DeleteFunc(slices.Clone(objects), func(name string) bool { return !strings.Contains(name, "/wal/") })
		for _, name := range objects {
			if strings.Contains(name, "/pins/") || name == slots[len(slots)-1] {
				continue // their loss cannot be told from a crash
			}
			object, err := e.store.Get(e.ctx, name, "")
			e.ok(err)
			e.ok(e.store.Delete(e.ctx, []string{name}))
			e.damaged("p", name)
			_, err = e.store.Put(e.ctx, name, object.Data, objstore.Condition{})
			e.ok(err)
		}
	})
}

func TestVerifyListsAllDamageAtOnce(t *testing.T) {
	inEstate(t, func(e *estate) {
		objects := slices.DeleteFunc(e.everyKind(), func(name string) bool {
			return strings.HasSuffix(name, "MANIFEST") || strings.Contains(name, "/checkpoints/")
		})
		for _, name := range objects {
			e.flip(name)
		}
		e.damaged("p", objects...)
	})
}

func TestSlotThatSkipsAWriteIsDamage(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.put(e.open("p"), "a=1", "b=1")
		name := e.objects("p", "/wal/")[1]
		object, err := e.store.Get(e.ctx, name, "")
		e.ok(err)
		slot, err := wal.Decode(name[2:], object.Data)
		e.ok(err)
		slot.First++
		_, err = binary.Encode(object.Data[frame.HeaderSize:], binary.LittleEndian, slot.Header)
		e.ok(err)
		_, err = e.store.Put(e.ctx, name, frame.End(object.Data[:len(object.Data)-frame.TrailerSize]), objstore.Condition{})
		e.ok(err)

		e.damaged("p", name)
		e.fails(db.Clone(e.ctx, e.url("c"), e.source("p", ""), e.options()), db.ErrCorrupt, name[2:])
	})
}

func TestIngestThatOvertakesVerifyIsNoGapInTheWAL(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		e.put(d, "a=1")
		o, faulty := e.process(0)
		e.once(faulty, storetest.List, "/wal/", func() {
			_, err := d.Ingest(e.ctx, func(yield func(db.Row, error) bool) { yield(db.Row{Key: []byte("i")}, nil) })
			e.ok(err)
			e.put(d, "x=1")
		})
		report, err := db.Verify(e.ctx, e.url("p"), &db.AdminOptions{Options: *o})
		e.ok(err)
		if report.Slots != 2 {
			e.Fatalf("got %+v", report)
		}
	})
}

func TestVerifyNoticesThatAParentHasLetGo(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.flushed(e.open("p"), "a=1")
		before, err := e.store.Get(e.ctx, "p/MANIFEST", "")
		e.ok(err)
		e.clone("c", e.source("p", ""))
		_, err = e.store.Put(e.ctx, "p/MANIFEST", before.Data, objstore.Condition{})
		e.ok(err)
		e.damaged("c", "c/MANIFEST of "+e.url("p"))
	})
}

func TestVerifyBesideABusyWriterFindsNoDamage(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		w := e.busyWriter("p")
		defer w.stop()
		for seed := range uint64(10) {
			_, err := db.CreateCheckpoint(e.ctx, e.url("p"), fmt.Sprint(seed), 300*time.Millisecond, e.options())
			e.ok(err)
			for _, o := range []*db.Options{e.flaky(seed), e.readOnly("")} {
				_, err := db.Verify(e.ctx, e.url("p"), &db.AdminOptions{Options: *o})
				e.ok(err)
			}
		}
	})
}

func TestVerifyWithoutAPinGoesOnToWhatReplacedCollectedTables(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		e.flushed(d, "a=1")
		o := &db.AdminOptions{Options: *e.readOnly("")}
		var successor string
		o.Progress = func(db.Progress) {
			if successor == "" {
				e.churn("p", d)
				successor = e.objects("p", "/tables/")[0]
				e.flip(successor)
			}
		}
		report, err := db.Verify(e.ctx, e.url("p"), o)
		e.fails(err, db.ErrCorrupt, successor[2:])
		if len(report.Damage) != 1 {
			e.Fatal(report.Damage)
		}
	})
}

func TestDestroyFencesTheWriterAndLeavesOnlyItsSeal(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		o, faulty := e.process(0)
		d := e.openWith("p", o)
		e.flushed(d, "a=1")
		e.put(d, "b=1")
		e.checkpoint("p", "c")
		stranger := "p/" + e.describe("p").ID + "/tables/notes.txt"
		_, err := e.store.Put(e.ctx, stranger, nil, objstore.Condition{})
		e.ok(err)

		careful := e.keyless()
		careful.RefuseLiveWriter = true
		e.fails(db.Destroy(e.ctx, e.url("p"), careful), db.ErrConflict, "live writer")
		e.put(d, "c=1")

		faulty.Freeze()
		e.ok(db.Destroy(e.ctx, e.url("p"), e.keyless()))
		left := slices.DeleteFunc(append(e.objects("p", ""), e.objects("log", "")...), func(name string) bool { return name == stranger })
		if len(left) != 2 || len(e.objects("p", "notes")) != 1 {
			e.Fatalf("%v are left", left)
		}
		_, err = e.read("p")
		e.fails(err, db.ErrNoDatabase, "destroyed")

		e.put(e.open("p"), "new=1")
		faulty.Thaw()
		e.fails(d.Put(e.ctx, []byte("zombie"), nil), db.ErrFenced, "")
		e.holds("p", "new=1")
	})
}

func TestKilledDestroyIsAllOrNothingAndResumes(t *testing.T) {
	atEveryStep(t, func(e *estate, victim *db.Options) {
		e.flushed(e.open("p"), "a=1")
		e.base.WALStore = e.url("log")
		e.clone("c", e.source("p", ""))
		c := e.open("c")
		e.flushed(c, "b=1")
		e.put(c, "c=1")
		_ = db.Destroy(e.ctx, e.url("c"), victim)
		if _, err := e.read("c"); !errors.Is(err, db.ErrNoDatabase) {
			e.holds("c", "a=1", "b=1", "c=1")
		}
		e.ok(db.Destroy(e.ctx, e.url("c"), e.keyless()))
		e.same(append(e.checkpoints("p"), e.objects("c", "")...), "c/MANIFEST")
		if left := e.objects("log", ""); len(left) != 1 {
			e.Fatalf("%v are left", left)
		}
	})
}

func TestOpenFinishesAKilledDestroy(t *testing.T) {
	atEveryStep(t, func(e *estate, victim *db.Options) {
		e.flushed(e.open("p"), "a=1")
		e.clone("c", e.source("p", ""))
		e.flushed(e.open("c"), "b=1")
		old := e.describe("c").ID
		_ = db.Destroy(e.ctx, e.url("c"), victim)
		e.open("c")
		if e.describe("c").ID != old {
			e.same(append(e.checkpoints("p"), e.objects("c", old+"/tables/")...))
			e.holds("c")
		}
	})
}

func TestDestroyCopesWithADamagedWALButNotWithATypo(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.put(e.open("p"), "a=1")
		slot := e.objects("p", "/wal/")[0]
		e.flip(slot)
		e.ok(db.Destroy(e.ctx, e.url("p"), e.options()))
		e.same(e.objects("p", slot))
		e.fails(db.Destroy(e.ctx, e.url("typo"), e.options()), db.ErrNoDatabase, "typo")
	})
}

func TestDescribeShowsWhoIsThere(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		e.load(e.open("p"), "k", 1000)
		e.clone("c", e.source("p", ""))
		o, faulty := e.process(0)
		e.load(e.openWith("c", o), "k", 500)
		e.checkpoint("c", "first")
		r, err := db.OpenReader(e.ctx, e.url("c"), e.options())
		e.ok(err)
		defer r.Close(e.ctx)

		info := e.describe("c")
		if info.Rows != 1500 || len(info.Runs) != 2 || info.SharedBytes != info.Runs[1].Bytes || info.SpaceOverhead < 0.4 || info.SpaceOverhead > 0.6 ||
			!info.Writer.Live || len(info.Readers) != 1 || info.Checkpoints[0].Name != "first" || info.Ancestors[0].URL != e.url("p") ||
			string(info.Runs[0].Keys.Start) != "k0000" {
			e.Fatalf("got %+v", info)
		}
		faulty.Kill()
		time.Sleep(6 * time.Minute)
		info, err = db.Describe(e.ctx, e.url("c"), e.keyless())
		e.ok(err)
		if info.Writer.Live || !info.Readers[0].Live || info.Locked != (e.base.Keyring != nil) || info.Rows != 1500 {
			e.Fatalf("got %+v", info)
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

func (e *estate) inspect(name, object string) (info inspected, text string) {
	e.Helper()
	raw, err := db.Inspect(e.ctx, e.url(name), object, e.options())
	e.ok(err)
	e.ok(json.Unmarshal(raw, &info))
	return info, string(raw)
}

func TestInspectDecodesEveryObjectAndShowsNoValue(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		objects := e.everyKind()
		e.put(e.open("q"), "key=confidential")
		kinds := map[string]bool{}
		for _, name := range objects {
			_, name, _ = strings.Cut(name, "/")
			_, short, _ := strings.Cut(name, "/")
			info, text := e.inspect("p", map[bool]string{true: name, false: short}[short == ""])
			if info.Name != name || info.Size == 0 {
				e.Fatalf("%s: got %s", name, text)
			}
			kinds[info.Kind] = true
		}
		if len(kinds) < 6 {
			e.Fatalf("only %v", kinds)
		}

		if info, text := e.inspect("p", "MANIFEST"); !strings.Contains(text, `"keys":{"start":"`) || len(info.State.Summary.Runs) == 0 {
			e.Fatalf("got %s", text)
		}
		info, _ := e.inspect("q", "MANIFEST")
		if info, text := e.inspect("q", info.State.ReplayStart); info.Slot.Batches[0].Puts != 1 || strings.Contains(text, "confidential") {
			e.Fatalf("got %s", text)
		}
		for _, name := range []string{"../p/MANIFEST", "", "tables/0000000009-000000.sst"} {
			_, err := db.Inspect(e.ctx, e.url("q"), name, e.options())
			e.fails(err, db.ErrInvalid, "object")
		}
	})
}
