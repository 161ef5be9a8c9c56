package wal

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// wholeFolders lists as S3 Express does, though it filters nothing out.
type wholeFolders struct{ objstore.Store }

func (s wholeFolders) List(ctx context.Context, prefix string, token objstore.PageToken) (objstore.Page, error) {
	folder, _ := path.Split(prefix)
	page, err := s.Store.List(ctx, folder, "")
	slices.SortFunc(page.Objects, func(a, b objstore.Attrs) int { return strings.Compare(a.Name, b.Name) })
	page.Objects = slices.DeleteFunc(page.Objects, func(a objstore.Attrs) bool { return a.Name <= string(token) })
	if len(page.Objects) > 1000 {
		page.Objects, page.Next = page.Objects[:1000], objstore.PageToken(page.Objects[999].Name)
	}
	return page, err
}

func (wholeFolders) Traits() objstore.Traits { return objstore.Traits{ListsWholeFolders: true} }

// retaining returns a stream with n durable slots and then those in tail, on a
// store that lists whole folders, and a count of the requests to it.
func retaining(t *testing.T, n layout.Slot, tail map[layout.Slot]layout.Slot) (Folder, *objstore.Meter) {
	for slot := range n {
		tail[slot] = slot
	}
	f, meter := stream(t, tail), new(objstore.Meter)
	f.Store = objstore.NewClient(wholeFolders{f.Store}, objstore.ClientOptions{Meter: meter})
	return f, meter
}

func TestSealingCostsTheSameHoweverManySlotsAreRetained(t *testing.T) {
	for _, n := range []layout.Slot{20, 2100, 8100} {
		f, meter := retaining(t, n, map[layout.Slot]layout.Slot{n + 1: n, n + 30: n})
		for range 2 { // a second takeover finds the same end
			if end, err := f.Seal(t.Context(), layout.Position{Epoch: 1, Slot: n - 10}); err != nil || end != (End{n, kv.Seq(n)}) {
				t.Fatalf("Seal = %+v, %v", end, err)
			}
		}
		if u := meter.Usage(); u.List.Requests > 4 || u.Get.Requests > 5*margin {
			t.Errorf("two takeovers beside %d slots made %d LISTs and %d GETs", n, u.List.Requests, u.Get.Requests)
		}
	}
}

func TestLostSlotsAreNoticedWithoutAListing(t *testing.T) {
	const n = 2100
	f, _ := retaining(t, n, map[layout.Slot]layout.Slot{n + 200: n + 200})
	if end, err := f.Seal(t.Context(), layout.Position{Epoch: 1, Slot: 1500}); !errors.Is(err, kv.ErrCorrupt) {
		t.Errorf("Seal = %+v, %v", end, err)
	}
}
