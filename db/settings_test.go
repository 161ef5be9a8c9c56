package db_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// configured closes a new database whose program has chosen all that can be remembered.
func configured(w *World, name string) db.SettingsInfo {
	o := w.Options()
	o.CompactionFilter, o.PrefixExtractor, o.NoCompression, o.BlockSize = dropDrafts{}, db.FixedPrefix(2), true, 512
	d := w.OpenDBWith(name, o)
	w.Put(d, "a=draft: one")
	w.OK(d.Close(w.Ctx))
	return w.Describe(name).Settings
}

func TestWriterThatKnowsNoSettingsKeepsThem(t *testing.T) {
	Story(t, func(w *World) {
		want := configured(w, "p")
		var log bytes.Buffer
		tool := w.Keyless()
		tool.MemtableSize, tool.Logger = w.Base.MemtableSize, slog.New(slog.NewTextHandler(&log, nil))
		d := w.OpenDBWith("p", tool)
		w.Put(d, "b=draft: two", "c=final")
		w.OK(d.Compact(w.Ctx, nil))
		w.Fails(d.Compact(w.Ctx, &db.CompactOptions{Full: true}), db.ErrInvalid, "drop-drafts")
		w.OK(d.Close(w.Ctx))
		if got := w.Describe("p").Settings; got != want || got.BlockSize != 512 || !strings.Contains(log.String(), "drop-drafts") {
			w.Fatalf("got %+v, want %+v, and logged %q", got, want, &log)
		}
		_, err := compactor.RunOnce(w.Ctx, w.URLOf("p"), &compactor.Options{Full: true, Stores: w.Base.Stores, CompactionFilter: dropDrafts{}})
		w.OK(err)
		w.HoldsAt("p", "c=final")
	})
}

func TestWriterWithoutTheFilterLeavesAFullCompactionAlone(t *testing.T) {
	Story(t, func(w *World) {
		configured(w, "p")
		w.OpenDBWith("p", w.Keyless())
		// The merge is listed, and the compactor is slow to join.
		faulty, commits := storetest.NewFaulty(w.Store, 0), 0
		faulty.SetHook(func(_ context.Context, event storetest.Event) error {
			if event.Op == storetest.Put && !event.After && strings.HasSuffix(event.Name, "MANIFEST") {
				commits++
				if commits == 2 {
					time.Sleep(20 * time.Second)
				}
			}
			return nil
		})
		_, err := compactor.RunOnce(w.Ctx, w.URLOf("p"), &compactor.Options{Full: true, Jobs: 1, Stores: objstore.Use(faulty), CompactionFilter: dropDrafts{}})
		w.OK(err)
		w.HoldsAt("p")
	})
}

func TestResetSettingsLeavesOnlyTheWritersOwn(t *testing.T) {
	Story(t, func(w *World) {
		configured(w, "p")
		o := w.Options()
		o.ResetSettings = true
		w.OK(w.OpenDBWith("p", o).Compact(w.Ctx, &db.CompactOptions{Full: true}))
		got := w.Describe("p").Settings
		if want := (db.SettingsInfo{Compression: true, BlockSize: o.BlockSize, TableSize: got.TableSize}); got != want {
			w.Fatalf("got %+v, want %+v", got, want)
		}
		w.HoldsAt("p", "a=draft: one")
	})
}
