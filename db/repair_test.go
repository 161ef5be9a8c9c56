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
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func repair(w *World, name, from string, giveUp bool, o *db.Options) (db.RepairReport, error) {
	terms := &db.RepairOptions{AdminOptions: db.AdminOptions{Options: *o}, GiveUp: giveUp}
	if from != "" {
		terms.From = w.URLOf(from)
	}
	return db.Repair(w.Ctx, w.URLOf(name), terms)
}

// spoil changes the bytes of an object, or deletes it if change returns none.
func spoil(w *World, name string, change func([]byte) []byte) {
	w.Helper()
	object, err := w.Store.Get(w.Ctx, name, "")
	w.OK(err)
	if data := change(object.Data); data == nil {
		err = w.Store.Delete(w.Ctx, []string{name})
	} else {
		_, err = w.Store.Put(w.Ctx, name, data, objstore.Condition{})
	}
	w.OK(err)
}

// layer flushes one table that sets every nth of 200 keys to value and, if asked to,
// deletes some others. It returns the table's name.
func layer(w *World, name string, d *db.DB, every int, value string, deletes bool) string {
	w.Helper()
	var b db.Batch
	if deletes {
		b.DeleteRange(db.Range{Start: []byte("k050"), End: []byte("k060")})
		b.Delete([]byte("k101"))
	}
	for i := 0; i < 200; i += every {
		b.Put(fmt.Appendf(nil, "k%03d", i), []byte(value))
	}
	_, err := d.Write(w.Ctx, &b, nil)
	w.OK(err)
	w.OK(d.Flush(w.Ctx))
	tables := w.Named(name).Objects(Tables)
	return tables[len(tables)-1]
}

// lostOnly checks that got is want without some rows, all in ranges that the report names.
func lostOnly(w *World, report db.RepairReport, got, want []string) (lost []string) {
	w.Helper()
	for _, row := range got {
		if !slices.Contains(want, row) {
			w.Fatalf("%s has come back", row)
		}
	}
	lost = slices.DeleteFunc(slices.Clone(want), func(row string) bool { return slices.Contains(got, row) })
	for _, row := range lost {
		key, _, _ := strings.Cut(row, "=")
		if !slices.ContainsFunc(report.Tables, func(t db.DamagedTable) bool {
			return slices.ContainsFunc(t.Unreadable, func(r db.Range) bool { return string(r.Start) <= key && key < string(r.End) })
		}) {
			w.Fatalf("%s was lost in silence: %+v", row, report)
		}
	}
	return lost
}

func TestRepairWithoutOptionsOnlyReports(t *testing.T) {
	inEverySetup(t, func(w *World) {
		d := w.OpenDB("p")
		layer(w, "p", d, 1, "old", false)
		w.Checkpoint("p", "before")
		table := layer(w, "p", d, 2, "new", false)
		w.Checkpoint("p", "after")
		clone(w, "c", w.Source("p", ""))
		w.OK(d.Close(w.Ctx))
		w.Damage(table)
		objects, version := w.Named("p").Objects(""), w.Describe("p").Version

		report, err := repair(w, "p", "", false, w.Options())
		w.Fails(err, db.ErrCorrupt, "give it up")
		w.SameList(w.Named("p").Objects(""), objects...)
		got := report.Tables[0]
		if w.Describe("p").Version != version || got.Rows != 100 || string(got.Keys.Start) != "k000" || !got.InUse || got.GivenUp ||
			len(got.Unreadable) != 1 || got.SavedRows < 50 || got.SavedRows+got.HiddenRows != 100 ||
			len(got.Holders) != 2 || got.Holders[0].Name != "after" || !got.Holders[1].Clone {
			w.Fatalf("got %+v", got)
		}
		readOnly, err := repair(w, "p", "", false, readOnly(w, "p/"))
		w.Fails(err, db.ErrCorrupt, "give it up")
		w.SameList([]string{fmt.Sprint(readOnly)}, fmt.Sprint(report))
	})
}

func TestRepairPutsATableBackUnderRunningHandles(t *testing.T) {
	inEverySetup(t, func(w *World) {
		d := w.OpenDB("p")
		old, table := layer(w, "p", d, 1, "old", false), layer(w, "p", d, 2, "new", true)
		want := w.Pairs(d)
		clone(w, "c", w.Source("p", ""))
		backup(w, "b", w.Source("p", ""))
		w.Damage(table)
		spoil(w, old, func([]byte) []byte { return nil })
		r, err := db.OpenReader(w.Ctx, w.URLOf("p"), w.Options())
		w.OK(err)
		defer r.Close(w.Ctx)
		var failure error
		for _, failure = range r.Scan(w.Ctx, db.Range{}, nil) {
			continue
		}
		w.Fails(failure, db.ErrCorrupt)

		_, err = repair(w, "c", "b", false, w.Options()) // the tables are its parent's
		w.OK(err)
		w.SameList(w.Pairs(r), want...)
		w.HoldsAt("p", want...)
	})
}

func TestRepairTakesNothingButASoundCopy(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		table := layer(w, "p", d, 1, "v", false)
		backup(w, "b", w.Source("p", ""))
		w.Damage(w.Named("b").Objects(Tables)[0])
		spoil(w, table, func([]byte) []byte { return nil })
		_, err := repair(w, "p", "b", false, w.Options())
		w.Fails(err, db.ErrCorrupt, "backup")
		_, err = repair(w, "p", "typo", true, w.Options())
		w.Fails(err, db.ErrNoDatabase, "typo")
		w.SameList(w.Named("p").Objects(Tables))
	})
}

func TestGivingUpNeverBringsAnOlderValueBack(t *testing.T) {
	for seed := range uint64(60) {
		Story(t, func(w *World) {
			random := rand.New(rand.NewPCG(seed, 0))
			if seed%2 == 0 {
				w.Base.Keyring = &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": make([]byte, 32)}}
			}
			d := w.OpenDB("p")
			tables := []string{layer(w, "p", d, 1, "oldest", false), layer(w, "p", d, 2, "older", seed%3 == 0), layer(w, "p", d, 3, "old", seed%5 < 2)}
			layer(w, "p", d, 7, "new", false)
			want := w.Pairs(d) // which also fills the writer's caches
			for range 1 + random.IntN(3) {
				i := random.IntN(len(tables))
				spoil(w, tables[i], func(data []byte) []byte {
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
				_, _ = d.Get(w.Ctx, []byte(row[:4]))
			}
			report, err := repair(w, "p", "", true, w.Options())
			w.OK(err)
			got, err := w.PairsAt("p")
			w.OK(err)
			for _, row := range lostOnly(w, report, got, want) {
				w.OK(d.Sync(w.Ctx))
				time.Sleep(10 * time.Second)
				if _, err := d.Get(w.Ctx, []byte(row[:4])); !errors.Is(err, db.ErrNotFound) || strings.HasSuffix(row, "=new") {
					w.Fatalf("seed %d: %s is lost, and the writer gets %v", seed, row, err)
				}
			}
			churn(w, "p", d)
			w.HoldsAt("p", got...)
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
			Story(t, func(w *World) {
				w.Base.NoCompression = true
				d := w.OpenDB("p")
				layer(w, "p", d, 1, "old", false)
				table := layer(w, "p", d, 2, "new", false)
				want := w.Pairs(d)
				spoil(w, table, c.change)
				report, err := repair(w, "p", "", true, w.Options())
				w.OK(err)
				got, err := w.PairsAt("p")
				w.OK(err)
				lost := lostOnly(w, report, got, want)
				bystanders := slices.ContainsFunc(lost, func(row string) bool { return strings.HasSuffix(row, "=old") })
				if !c.lost(len(lost)) || bystanders == c.filtered || report.Tables[0].HiddenRows != int64(len(lost)) {
					w.Fatalf("%v are lost by %+v", lost, report)
				}
			})
		})
	}
}

func TestGivingUpMendsEachPartOfASplitTableButNoCheckpoint(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		layer(w, "p", d, 1, "old", false)
		table := layer(w, "p", d, 2, "new", true)
		clone(w, "c", w.Part("p", "", "k055"), w.Part("p", "k120", ""))
		w.Checkpoint("c", "monday")
		want, err := w.PairsAt("c")
		w.OK(err)
		spoil(w, table, func(b []byte) []byte { return b[:len(b)-1] })
		report, err := repair(w, "c", "", true, w.Options())
		w.OK(err)
		got, err := w.PairsAt("c")
		w.OK(err)
		lostOnly(w, report, got, want)
		if !slices.Contains(got, "k198=new") || report.Tables[0].Holders[0].Name != "monday" {
			w.Fatalf("got %v by %+v", got, report)
		}
		_, err = repair(w, "c", "", true, w.Options())
		w.Fails(err, db.ErrCorrupt, "delete the checkpoints")
		w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("c"), "monday", w.Options()))
		w.HoldsAt("c", got...)
	})
}

func TestKilledRepairChangesAllOrNothingAndResumes(t *testing.T) {
	AtEveryStep(t, func(w *World, victim *db.Options) {
		d := w.OpenDB("p")
		w.Flushed(d, "a=old", "z=old")
		backup(w, "b", w.Source("p", ""))
		w.Flushed(d, "a=new")
		for _, table := range w.Named("p").Objects(Tables) {
			spoil(w, table, func([]byte) []byte { return nil })
		}
		w.OK(d.Close(w.Ctx))
		_, _ = repair(w, "p", "b", true, victim)
		r, err := db.OpenReader(w.Ctx, w.URLOf("p"), w.Options())
		w.OK(err)
		if value, err := r.Get(w.Ctx, []byte("a")); err == nil {
			w.Fatalf("a is %s", value)
		}
		w.OK(r.Close(w.Ctx))
		time.Sleep(10 * time.Minute)
		w.Named("p").Collect()
		_, err = repair(w, "p", "b", true, w.Options())
		w.OK(err)
		w.HoldsAt("p", "z=old")
		w.Named("p").Collect()
		if info := w.Describe("p"); len(info.Compactors) > 0 || len(w.Named("p").Objects(Tables)) != info.Tables {
			w.Fatalf("%v are left by %+v", w.Named("p").Objects(""), info)
		}
	})
}

func TestSlowRepairFreesCompactionBesideABusyWriter(t *testing.T) {
	for seed := range uint64(4) {
		Story(t, func(w *World) {
			d := w.OpenDB("p")
			layer(w, "p", d, 1, "old", false)
			table := layer(w, "p", d, 2, "new", true)
			want := w.Pairs(d)
			w.OK(d.Close(w.Ctx))
			w.Damage(table)
			o := w.Options()
			o.NoUpkeep = false
			d = w.OpenDBWith("p", o)
			writing, stop := context.WithCancel(w.Ctx)
			stopped := make(chan struct{})
			go func() {
				defer close(stopped)
				for ; writing.Err() == nil; time.Sleep(time.Second) {
					_ = errors.Join(d.Put(writing, []byte("k000"), []byte("new")), d.Put(writing, []byte("k198"), []byte("new")), d.Flush(writing))
				}
			}()
			time.Sleep(time.Minute)

			slow, faulty := w.Faulty(seed)
			faulty.SetFaults(storetest.Faults{Delay: 20 * time.Millisecond, LostReply: 0.02})
			faulty.SetHook(func(_ context.Context, event storetest.Event) error {
				if strings.Contains(event.Name, "/tables/") && event.After {
					time.Sleep(2500 * time.Millisecond)
				}
				return nil
			})
			report, err := repair(w, "p", "", true, slow)
			stop()
			<-stopped
			w.OK(err)
			time.Sleep(5 * time.Minute)
			if runs := len(w.Describe("p").Runs); runs > 2 {
				w.Fatalf("there are still %d runs", runs)
			}
			got := w.Pairs(d)
			lostOnly(w, report, got, want)
			w.HoldsAt("p", got...)
		})
	}
}

func TestGivingUpYieldsToACompactionThatDropsTheTable(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		w.Damage(layer(w, "p", d, 1, "old", false))
		o, faulty := w.Faulty(0)
		faulty.Once(Asks(Tables, storetest.Put), func() {
			w.OK(d.DeleteRange(w.Ctx, db.Prefix([]byte("k"))))
			w.Put(d, "z=1")
			w.OK(d.Compact(w.Ctx, &db.CompactOptions{Full: true}))
		})
		_, err := repair(w, "p", "", true, o)
		w.OK(err)
		w.HoldsAt("p", "z=1")
	})
}

// A writer that is short of compaction removes any compactor that is silent for 5 seconds.
func TestSlowRepairKeepsItsRoleAlive(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		layer(w, "p", d, 1, "old", false)
		w.Damage(layer(w, "p", d, 2, "new", false))
		store, err := w.Base.Stores(w.Ctx, w.URLOf("p"))
		w.OK(err)
		object := manifest.Open(store, nil, nil)
		role := func() manifest.Role {
			state, err := object.Read(w.Ctx)
			w.OK(err)
			return state.Compactors[0]
		}
		o, faulty := w.Faulty(0)
		faulty.Once(Asks(Tables, storetest.Put), func() {
			before := role()
			time.Sleep(4 * time.Second)
			if role().Commit == before.Commit {
				w.Error("the role has gone silent")
			}
		})
		_, err = repair(w, "p", "", true, o)
		w.OK(err)
	})
}
