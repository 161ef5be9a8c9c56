package compat

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func expectFormat(t *testing.T, name string, want uint64) {
	t.Helper()
	if got := must(db.Describe(t.Context(), root+name, nil)).Format; got != want {
		t.Fatalf("%s has format %d, want %d", name, got, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestOnlyAWriterOrAnUpgradeRaisesTheFormat(t *testing.T) {
	load(t, "testdata/v1")
	ctx, url := t.Context(), root+"plain"
	for name, err := range map[string]error{
		"compact":           errorOf(compactor.RunOnce(ctx, url, &compactor.Options{Full: true})),
		"gc":                errorOf(gc.RunOnce(ctx, url, nil)),
		"checkpoint":        errorOf(db.CreateCheckpoint(ctx, url, "new", 0, nil)),
		"delete checkpoint": db.DeleteCheckpoint(ctx, url, "middle", nil),
		"clone":             db.Clone(ctx, root+"new-clone", db.Source{URL: url}, nil),
		"backup":            errorOf(db.Backup(ctx, url+"-backup", db.Source{URL: url}, nil)),
	} {
		if !errors.Is(err, db.ErrInvalid) || !strings.Contains(err.Error(), "slatekv upgrade "+url) {
			t.Errorf("%s: %v", name, err)
		}
	}
	must(db.Backup(ctx, root+"new-backup", db.Source{URL: url}, nil))
	exercise(t, root+"new-backup", &db.Options{}, rows(true))
	expectFormat(t, "plain", 1)

	check(t, db.Upgrade(ctx, url+"-backup", nil))
	must(db.Backup(ctx, url+"-backup", db.Source{URL: url}, nil))
	versions := must(db.Checkpoints(ctx, url+"-backup", nil))
	must(db.Backup(ctx, root+"restored", db.Source{URL: url + "-backup", Checkpoint: versions[0].Name}, nil))
	exercise(t, root+"restored", &db.Options{}, rows(false)) // what the first release had backed up
	exercise(t, url+"-backup", &db.Options{}, rows(true))

	d := must(db.Open(ctx, url, nil))
	expectFormat(t, "plain", 2)
	check(t, db.Upgrade(ctx, url, nil))
	check(t, d.Put(ctx, []byte("the writer is not disturbed"), nil))
	check(t, d.Close(ctx))
}

func TestNewReadersPinHasTheEnvelopeThatAnOldWriterReads(t *testing.T) {
	load(t, "testdata/v1")
	r := must(db.OpenReader(t.Context(), root+"plain", nil))
	store, pins := samples(t), 0
	for object, err := range store.ListAll(t.Context(), "plain/") {
		check(t, err)
		if strings.Contains(object.Name, "/pins/") {
			pins++
			if header := must(store.Get(t.Context(), object.Name, "")).Data[:6]; string(header) != "SKVP\x01\x00" {
				t.Errorf("%s begins with %q", object.Name, header)
			}
		}
	}
	if pins < 2 {
		t.Errorf("found %d pins", pins)
	}
	check(t, r.Close(t.Context()))
}

func TestCloneIsUpgradedApartFromItsParent(t *testing.T) {
	load(t, "testdata/v1")
	ctx, url := t.Context(), root+"plain-clone"
	split := rows(false)
	maps.DeleteFunc(split, func(key, _ string) bool { return key < "row/0050" })
	check(t, db.Upgrade(ctx, url, nil))
	check(t, db.Clone(ctx, root+"grandchild", db.Source{URL: url}, nil))
	exercise(t, root+"grandchild", &db.Options{}, split)
	check(t, db.Destroy(ctx, root+"grandchild", nil))
	exercise(t, url, &db.Options{}, split)
	check(t, db.Detach(ctx, url, nil)) // or its history would go on needing the parent
	must(gc.RunOnce(ctx, url, nil))
	if left := must(db.Describe(ctx, root+"plain", nil)).Checkpoints; len(left) != 1 {
		t.Errorf("the parent still keeps %v", left)
	}
	expectFormat(t, "plain", 1)
}

func TestUpgradeSurvivesAKillAtAnyRequest(t *testing.T) {
	for name, upgrade := range map[string]func(context.Context, string, *db.Options) error{
		"upgrade": db.Upgrade,
		"open": func(ctx context.Context, url string, o *db.Options) error {
			d, err := db.Open(ctx, url, o)
			if err != nil {
				return err
			}
			return d.Close(ctx)
		},
	} {
		for step, finished := int64(1), false; !finished && !t.Failed(); step++ {
			t.Run(fmt.Sprint(name, step), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					time.Sleep(time.Until(farFuture.AddDate(-100, 0, 0))) // simulated time starts before the samples were made
					load(t, "testdata/v1")
					ctx, url := t.Context(), root+"plain"
					faulty := storetest.NewFaulty(must(objstore.Open(ctx, url)), 1)
					var events atomic.Int64
					faulty.SetHook(func(context.Context, storetest.Event) error {
						if events.Add(1) == step {
							faulty.Kill()
						}
						return nil
					})
					err := upgrade(ctx, url, &db.Options{Stores: objstore.Use(faulty), NoUpkeep: true})
					if finished = events.Load() < step; finished {
						check(t, err)
						expectFormat(t, "plain", 2)
					}
					check(t, db.Upgrade(ctx, url, nil))
					expectFormat(t, "plain", 2)
					r := must(db.OpenCheckpoint(ctx, url, "middle", nil))
					expect(t, r, rows(false))
					check(t, r.Close(ctx))
					exercise(t, url, &db.Options{}, rows(true))
				})
			})
		}
	}
}

func TestUpgradeNeedsNoKeyAndRefusesALiveWriterIfAsked(t *testing.T) {
	load(t, "testdata/v1") // which stores the pin of the crashed writer afresh
	ctx, url := t.Context(), root+"encrypted"
	if err := db.Upgrade(ctx, url, &db.Options{RefuseLiveWriter: true}); !errors.Is(err, db.ErrConflict) {
		t.Errorf("got %v", err)
	}
	expectFormat(t, "encrypted", 1)
	r := must(db.OpenReader(ctx, url, &db.Options{Keyring: keyring}))
	check(t, db.Upgrade(ctx, url, nil))
	expectFormat(t, "encrypted", 2)
	check(t, r.Sync(ctx))
	expect(t, r, rows(true))
	check(t, r.Close(ctx))
	exercise(t, url, &db.Options{Keyring: keyring}, rows(true))
}
