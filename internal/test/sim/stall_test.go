//go:build unix

package sim

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
)

// MinIO keeps a name locked for 30 seconds after its writer has fallen silent.
func TestOthersGetPastAWriterFrozenInMidRequest(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs a server")
	}
	root, ctx := testserver.MinIO(t), t.Context()
	abandoned := func(name string) *store.Conn {
		url, err := objstore.Join(root, name)
		must(t, err)
		d, err := db.Open(ctx, url, &db.Options{NoUpkeep: true})
		must(t, err)
		t.Cleanup(func() { _ = d.Close(context.Background()) }) // it has been replaced
		var b db.Batch
		b.Put([]byte("key"), []byte("value"))
		_, err = d.Write(ctx, &b, nil)
		must(t, err)
		conn, err := store.Open(ctx, url, store.Config{})
		must(t, err)
		t.Cleanup(func() { must(t, conn.Close()) })
		state, err := conn.Load(ctx)
		must(t, err)
		must(t, conn.Attach(ctx, state))
		return conn
	}
	inSlot, inManifest := abandoned("slot"), abandoned("manifest")

	state := inSlot.Manifest.Latest()
	end, err := inSlot.WAL().Survey(ctx, state.StreamStart(state.Writer.Epoch))
	must(t, err)
	testserver.StallPut(t, "slot/"+state.ID.Slot(layout.Position{Epoch: state.Writer.Epoch, Slot: end.Slot}), "")
	stored, err := inManifest.Store.Get(ctx, layout.Manifest, "")
	must(t, err)
	testserver.StallPut(t, "manifest/"+layout.Manifest, string(stored.Version))

	check := func(r db.Readable, closer func(context.Context) error) error {
		if value, err := r.Get(ctx, []byte("key")); err != nil || string(value) != "value" {
			t.Errorf("read %q, %v", value, err)
		}
		return closer(ctx)
	}
	var group, upkeep errgroup.Group
	running, stop := context.WithCancel(ctx)
	defer stop()
	for _, url := range []string{inSlot.URL(), inManifest.URL()} {
		group.Go(func() error {
			d, err := db.Open(ctx, url, nil)
			if err != nil {
				return err
			}
			return check(d, d.Close)
		})
		group.Go(func() error {
			r, err := db.OpenReader(ctx, url, nil)
			if err != nil {
				return err
			}
			return check(r, r.Close)
		})
		upkeep.Go(func() error { return compactForEver(running, url) })
		group.Go(func() error { _, err := gc.RunOnce(ctx, url, nil); return err })
		group.Go(func() error { _, err := db.Verify(ctx, url, nil); return err })
	}
	err = group.Wait()
	stop()
	if err := upkeep.Wait(); !errors.Is(err, context.Canceled) {
		must(t, err)
	}
	must(t, err)
}
