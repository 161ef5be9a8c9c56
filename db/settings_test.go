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
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// configured closes a new database whose program has chosen all that can be remembered.
func (e *estate) configured(name string) db.SettingsInfo {
	o := e.options()
	o.CompactionFilter, o.PrefixExtractor, o.NoCompression, o.BlockSize = dropDrafts{}, db.FixedPrefix(2), true, 512
	d := e.openWith(name, o)
	e.put(d, "a=draft: one")
	e.ok(d.Close(e.ctx))
	return e.describe(name).Settings
}

func TestWriterThatKnowsNoSettingsKeepsThem(t *testing.T) {
	inEstate(t, func(e *estate) {
		want := e.configured("p")
		var log bytes.Buffer
		tool := e.keyless()
		tool.MemtableSize, tool.Logger = e.base.MemtableSize, slog.New(slog.NewTextHandler(&log, nil))
		d := e.openWith("p", tool)
		e.put(d, "b=draft: two", "c=final")
		e.ok(d.Compact(e.ctx, nil))
		e.fails(d.Compact(e.ctx, &db.CompactOptions{Full: true}), db.ErrInvalid, "drop-drafts")
		e.ok(d.Close(e.ctx))
		if got := e.describe("p").Settings; got != want || got.BlockSize != 512 || !strings.Contains(log.String(), "drop-drafts") {
			e.Fatalf("got %+v, want %+v, and logged %q", got, want, &log)
		}
		_, err := compactor.RunOnce(e.ctx, e.url("p"), &compactor.Options{Full: true, Stores: e.base.Stores, CompactionFilter: dropDrafts{}})
		e.ok(err)
		e.holds("p", "c=final")
	})
}

func TestWriterWithoutTheFilterLeavesAFullCompactionAlone(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.configured("p")
		e.openWith("p", e.keyless())
		// The merge is listed, and the compactor is slow to join.
		faulty, commits := storetest.NewFaulty(e.store, 0), 0
		faulty.SetHook(func(_ context.Context, event storetest.Event) error {
			if event.Op == storetest.Put && !event.After && strings.HasSuffix(event.Name, "MANIFEST") {
				commits++
				if commits == 2 {
					time.Sleep(20 * time.Second)
				}
			}
			return nil
		})
		_, err := compactor.RunOnce(e.ctx, e.url("p"), &compactor.Options{Full: true, Jobs: 1, Stores: objstore.Use(faulty), CompactionFilter: dropDrafts{}})
		e.ok(err)
		e.holds("p")
	})
}

func TestResetSettingsLeavesOnlyTheWritersOwn(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.configured("p")
		o := e.options()
		o.ResetSettings = true
		e.ok(e.openWith("p", o).Compact(e.ctx, &db.CompactOptions{Full: true}))
		got := e.describe("p").Settings
		if want := (db.SettingsInfo{Compression: true, BlockSize: o.BlockSize, TableSize: got.TableSize}); got != want {
			e.Fatalf("got %+v, want %+v", got, want)
		}
		e.holds("p", "a=draft: one")
	})
}
