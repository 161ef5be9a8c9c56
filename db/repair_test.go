package db_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func (e *estate) repair(name, from string, giveUp bool, o *db.Options) (db.RepairReport, error) {
	terms := &db.RepairOptions{AdminOptions: db.AdminOptions{Options: *o}, GiveUp: giveUp}
	if from != "" {
		terms.From = e.url(from)
	}
	return db.Repair(e.ctx, e.url(name), terms)
}

// spoil changes the bytes of an object, or deletes it if change returns none.
func (e *estate) spoil(name string, change func([]byte) []byte) {
	e.Helper()
	object, err := e.store.Get(e.ctx, name, "")
	e.ok(err)
	if data := change(object.Data); data == nil {
		err = e.store.Delete(e.ctx, []string{name})
	} else {
		_, err = e.store.Put(e.ctx, name, data, objstore.Condition{})
	}
	e.ok(err)
}

// layer flushes one table that sets every nth of 200 keys to value and, if asked to,
// deletes some others. It returns the table's name.
func (e *estate) layer(name string, d *db.DB, every int, value string, deletes bool) string {
	e.Helper()
	var b db.Batch
	if deletes {
		b.DeleteRange(db.Range{Start: []byte("k050"), End: []byte("k060")})
		b.Delete([]byte("k101"))
	}
	for i := 0; i < 200; i += every {
		b.Put(fmt.Appendf(nil, "k%03d", i), []byte(value))
	}
	_, err := d.Write(e.ctx, &b, nil)
	e.ok(err)
	e.ok(d.Flush(e.ctx))
	tables := e.objects(name, "/tables/")
	return tables[len(tables)-1]
}

// lostOnly checks that got is want without some rows, all in ranges that the report names.
func (e *estate) lostOnly(report db.RepairReport, got, want []string) (lost []string) {
	e.Helper()
	for _, row := range got {
		if !slices.Contains(want, row) {
			e.Fatalf("%s has come back", row)
		}
	}
	lost = slices.DeleteFunc(slices.Clone(want), func(row string) bool { return slices.Contains(got, row) })
	for _, row := range lost {
		key, _, _ := strings.Cut(row, "=")
		if !slices.ContainsFunc(report.Tables, func(t db.DamagedTable) bool {
			return slices.ContainsFunc(t.Unreadable, func(r db.Range) bool { return string(r.Start) <= key && key < string(r.End) })
		}) {
			e.Fatalf("%s was lost in silence: %+v", row, report)
		}
	}
	return lost
}

func TestRepairWithoutOptionsOnlyReports(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		d := e.open("p")
		e.layer("p", d, 1, "old", false)
		e.checkpoint("p", "before")
		table := e.layer("p", d, 2, "new", false)
		e.checkpoint("p", "after")
		e.clone("c", e.source("p", ""))
		e.ok(d.Close(e.ctx))
		e.flip(table)
		objects, version := e.objects("p", ""), e.describe("p").Version

		report, err := e.repair("p", "", false, e.options())
		e.fails(err, db.ErrCorrupt, "give it up")
		e.same(e.objects("p", ""), objects...)
		got := report.Tables[0]
		if e.describe("p").Version != version || got.Rows != 100 || string(got.Keys.Start) != "k000" || !got.InUse || got.GivenUp ||
			len(got.Unreadable) != 1 || got.SavedRows < 50 || got.SavedRows+got.HiddenRows != 100 ||
			len(got.Holders) != 2 || got.Holders[0].Name != "after" || !got.Holders[1].Clone {
			e.Fatalf("got %+v", got)
		}
		readOnly, err := e.repair("p", "", false, e.readOnly("p/"))
		e.fails(err, db.ErrCorrupt, "give it up")
		e.same([]string{fmt.Sprint(readOnly)}, fmt.Sprint(report))
	})
}

func TestRepairPutsATableBackUnderRunningHandles(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		d := e.open("p")
		old, table := e.layer("p", d, 1, "old", false), e.layer("p", d, 2, "new", true)
		want := e.scan(d)
		e.clone("c", e.source("p", ""))
		e.backup("b", e.source("p", ""))
		e.flip(table)
		e.spoil(old, func([]byte) []byte { return nil })
		r, err := db.OpenReader(e.ctx, e.url("p"), e.options())
		e.ok(err)
		defer r.Close(e.ctx)
		var failure error
		for _, failure = range r.Scan(e.ctx, db.Range{}, nil) {
			continue
		}
		e.fails(failure, db.ErrCorrupt, "")

		_, err = e.repair("c", "b", false, e.options()) // the tables are its parent's
		e.ok(err)
		e.same(e.scan(r), want...)
		e.holds("p", want...)
	})
}

func TestRepairTakesNothingButASoundCopy(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		table := e.layer("p", d, 1, "v", false)
		e.backup("b", e.source("p", ""))
		e.flip(e.objects("b", "/tables/")[0])
		e.spoil(table, func([]byte) []byte { return nil })
		_, err := e.repair("p", "b", false, e.options())
		e.fails(err, db.ErrCorrupt, "backup")
		_, err = e.repair("p", "typo", true, e.options())
		e.fails(err, db.ErrNoDatabase, "typo")
		e.same(e.objects("p", "/tables/"))
	})
}

func TestGivingUpNeverBringsAnOlderValueBack(t *testing.T) {
	for seed := range uint64(60) {
		inEstate(t, func(e *estate) {
			random := rand.New(rand.NewPCG(seed, 0))
			if seed%2 == 0 {
				e.base.Keyring = &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": make([]byte, 32)}}
			}
			d := e.open("p")
			tables := []string{e.layer("p", d, 1, "oldest", false), e.layer("p", d, 2, "older", seed%3 == 0), e.layer("p", d, 3, "old", seed%5 < 2)}
			e.layer("p", d, 7, "new", false)
			want := e.scan(d) // which also fills the writer's caches
			for range 1 + random.IntN(3) {
				i := random.IntN(len(tables))
				e.spoil(tables[i], func(data []byte) []byte {
					switch at := random.IntN(len(data)); random.IntN(6) {
					case 0:
						return nil
					case 1:
						return data[:at]
					case 2:
						data[len(data)-1-at%100] ^= 1
					default:
						data[at] ^= 1
					}
					return data
				})
				tables = slices.Delete(tables, i, i+1)
			}
			for _, row := range want {
				_, _ = d.Get(e.ctx, []byte(row[:4]))
			}
			report, err := e.repair("p", "", true, e.options())
			e.ok(err)
			got, err := e.read("p")
			e.ok(err)
			for _, row := range e.lostOnly(report, got, want) {
				e.ok(d.Sync(e.ctx))
				time.Sleep(10 * time.Second)
				if _, err := d.Get(e.ctx, []byte(row[:4])); !errors.Is(err, db.ErrNotFound) || strings.HasSuffix(row, "=new") {
					e.Fatalf("seed %d: %s is lost, and the writer gets %v", seed, row, err)
				}
			}
			e.churn("p", d)
			e.holds("p", got...)
		})
	}
}

func TestGivingUpLosesNoMoreThanItMust(t *testing.T) {
	for name, c := range map[string]struct {
		change   func([]byte) []byte
		lost     func(n int) bool
		filtered bool
	}{
		"a block":    {func(b []byte) []byte { b[300] ^= 1; return b }, func(n int) bool { return n > 0 && n < 30 }, true},
		"the footer": {func(b []byte) []byte { b[len(b)-1] ^= 1; return b }, func(n int) bool { return n == 0 }, true},
		"the tail":   {func(b []byte) []byte { return b[:len(b)/2] }, func(n int) bool { return n > 0 && n < 150 }, false},
		"everything": {func([]byte) []byte { return nil }, func(n int) bool { return n == 199 }, false},
	} {
		t.Run(name, func(t *testing.T) {
			inEstate(t, func(e *estate) {
				e.base.NoCompression = true
				d := e.open("p")
				e.layer("p", d, 1, "old", false)
				table := e.layer("p", d, 2, "new", false)
				want := e.scan(d)
				e.spoil(table, c.change)
				report, err := e.repair("p", "", true, e.options())
				e.ok(err)
				got, err := e.read("p")
				e.ok(err)
				lost := e.lostOnly(report, got, want)
				bystanders := slices.ContainsFunc(lost, func(row string) bool { return strings.HasSuffix(row, "=old") })
				if !c.lost(len(lost)) || bystanders == c.filtered || report.Tables[0].HiddenRows != int64(len(lost)) {
					e.Fatalf("%v are lost by %+v", lost, report)
				}
			})
		})
	}
}

func TestGivingUpMendsEachPartOfASplitTableButNoCheckpoint(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		e.layer("p", d, 1, "old", false)
		table := e.layer("p", d, 2, "new", true)
		e.clone("c", e.part("p", "", "k055"), e.part("p", "k120", ""))
		e.checkpoint("c", "monday")
		want, err := e.read("c")
		e.ok(err)
		e.spoil(table, func(b []byte) []byte { return b[:len(b)-1] })
		report, err := e.repair("c", "", true, e.options())
		e.ok(err)
		got, err := e.read("c")
		e.ok(err)
		e.lostOnly(report, got, want)
		if !slices.Contains(got, "k198=new") || report.Tables[0].Holders[0].Name != "monday" {
			e.Fatalf("got %v by %+v", got, report)
		}
		_, err = e.repair("c", "", true, e.options())
		e.fails(err, db.ErrCorrupt, "delete the checkpoints")
		e.ok(db.DeleteCheckpoint(e.ctx, e.url("c"), "monday", e.options()))
		e.holds("c", got...)
	})
}

func TestKilledRepairChangesAllOrNothingAndResumes(t *testing.T) {
	atEveryStep(t, func(e *estate, victim *db.Options) {
		d := e.open("p")
		e.flushed(d, "a=old", "z=old")
		e.backup("b", e.source("p", ""))
		e.flushed(d, "a=new")
		for _, table := range e.objects("p", "/tables/") {
			e.spoil(table, func([]byte) []byte { return nil })
		}
		e.ok(d.Close(e.ctx))
		_, _ = e.repair("p", "b", true, victim)
		r, err := db.OpenReader(e.ctx, e.url("p"), e.options())
		e.ok(err)
		if value, err := r.Get(e.ctx, []byte("a")); err == nil {
			e.Fatalf("a is %s", value)
		}
		e.ok(r.Close(e.ctx))
		time.Sleep(10 * time.Minute)
		e.collect("p")
		_, err = e.repair("p", "b", true, e.options())
		e.ok(err)
		e.holds("p", "z=old")
		e.collect("p")
		if info := e.describe("p"); len(info.Compactors) > 0 || len(e.objects("p", "/tables/")) != info.Tables {
			e.Fatalf("%v are left by %+v", e.objects("p", ""), info)
		}
	})
}

func TestSlowRepairFreesCompactionBesideABusyWriter(t *testing.T) {
	for seed := range uint64(4) {
		inEstate(t, func(e *estate) {
			d := e.open("p")
			e.layer("p", d, 1, "old", false)
			table := e.layer("p", d, 2, "new", true)
			want := e.scan(d)
			e.ok(d.Close(e.ctx))
			e.flip(table)
			o := e.options()
			o.NoUpkeep = false
			d = e.openWith("p", o)
			writing, stop := context.WithCancel(e.ctx)
			stopped := make(chan struct{})
			go func() {
				defer close(stopped)
				for ; writing.Err() == nil; time.Sleep(time.Second) {
					_ = errors.Join(d.Put(writing, []byte("k000"), []byte("new")), d.Put(writing, []byte("k198"), []byte("new")), d.Flush(writing))
				}
			}()
			time.Sleep(time.Minute)

			slow, faulty := e.process(seed)
			faulty.SetFaults(storetest.Faults{Delay: 20 * time.Millisecond, LostReply: 0.02})
			faulty.SetHook(func(_ context.Context, event storetest.Event) error {
				if strings.Contains(event.Name, "/tables/") && event.After {
					time.Sleep(2500 * time.Millisecond)
				}
				return nil
			})
			report, err := e.repair("p", "", true, slow)
			stop()
			<-stopped
			e.ok(err)
			time.Sleep(5 * time.Minute)
			if runs := len(e.describe("p").Runs); runs > 2 {
				e.Fatalf("there are still %d runs", runs)
			}
			got := e.scan(d)
			e.lostOnly(report, got, want)
			e.holds("p", got...)
		})
	}
}

func TestGivingUpYieldsToACompactionThatDropsTheTable(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		e.flip(e.layer("p", d, 1, "old", false))
		o, faulty := e.process(0)
		e.once(faulty, storetest.Put, "/tables/", func() {
			e.ok(d.DeleteRange(e.ctx, db.Prefix([]byte("k"))))
			e.put(d, "z=1")
			e.ok(d.Compact(e.ctx, &db.CompactOptions{Full: true}))
		})
		_, err := e.repair("p", "", true, o)
		e.ok(err)
		e.holds("p", "z=1")
	})
}

// A writer that is short of compaction removes any compactor that is silent for 5 seconds.
func TestSlowRepairKeepsItsRoleAlive(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		e.layer("p", d, 1, "old", false)
		e.flip(e.layer("p", d, 2, "new", false))
		store, err := e.base.Stores(e.ctx, e.url("p"))
		e.ok(err)
		object := manifest.Open(store, nil, nil)
		role := func() manifest.Role {
			state, err := object.Read(e.ctx)
			e.ok(err)
			return state.Compactors[0]
		}
		o, faulty := e.process(0)
		e.once(faulty, storetest.Put, "/tables/", func() {
			before := role()
			time.Sleep(4 * time.Second)
			if role().Commit == before.Commit {
				e.Error("the role has gone silent")
			}
		})
		_, err = e.repair("p", "", true, o)
		e.ok(err)
	})
}
